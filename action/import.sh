#!/usr/bin/env bash
# Takes in the run that the campaign's last job left, before any agent runs.
source "$(dirname "$0")/common.sh"

if [[ ! -f $CAMPAIGN/run.tar ]]; then
    # If the cache has lost the run, a new one would pay again, under a new cap.
    [[ $GITHUB_EVENT_NAME != schedule ]] ||
        fail "This campaign has no saved run. Start the workflow by hand to begin it."
    output is-ready true
    exit 0
fi
run=$(orch import "$CAMPAIGN/run.tar")
output run-id "$run"
output is-ready true

[[ $INPUT_PUBLISH == branches ]] || exit 0
where_to_read ""
# One from the job's `env` would win over the action's `token`.
unset GH_TOKEN
file=$(mktemp "$RUNNER_TEMP/orch/notes.XXXXXX")
if orch notes "$run" ${flags[@]+"${flags[@]}"} >"$file"; then
    output notes "$file"
else
    annotate warning "The comments on the campaign's requests could not be read, so they wait for the next job."
fi
