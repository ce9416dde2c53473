#!/usr/bin/env bash
# Reads the request's earlier findings and dismissals, before any agent runs.
source "$(dirname "$0")/common.sh"

arguments=()
add "" "$INPUT_PUBLISH_ARGS"
# Only some flags of `orch publish` say where to read.
flags=() takes_value=false
for argument in ${arguments[@]+"${arguments[@]}"}; do
    if $takes_value || [[ $argument =~ ^--(key|forge|api-url|repo|max-wait)(=|$) ]]; then
        flags+=("$argument")
        if $takes_value || [[ $argument == *=* ]]; then takes_value=false; else takes_value=true; fi
    fi
done

# One from the job's `env` would win over the action's `token`.
unset GH_TOKEN
file=$(mktemp "$RUNNER_TEMP/orch/threads.XXXXXX")
if orch threads --pr "$PULL_REQUEST" ${flags[@]+"${flags[@]}"} >"$file"; then
    output file "$file"
else
    annotate warning "The request's threads could not be read, so no dismissal on it counts in this run."
fi
