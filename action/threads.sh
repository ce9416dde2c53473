#!/usr/bin/env bash
# Reads the request's earlier findings and dismissals, before any agent runs.
source "$(dirname "$0")/common.sh"

where_to_read "key|"

# One from the job's `env` would win over the action's `token`.
unset GH_TOKEN
file=$(mktemp "$RUNNER_TEMP/orch/threads.XXXXXX")
if orch threads --pr "$PULL_REQUEST" ${flags[@]+"${flags[@]}"} >"$file"; then
    output file "$file"
else
    annotate warning "The request's threads could not be read, so no dismissal on it counts in this run."
fi
