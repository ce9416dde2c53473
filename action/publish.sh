#!/usr/bin/env bash
# It has the write token. Every agent has ended by now.
source "$(dirname "$0")/common.sh"

if [[ $INPUT_PUBLISH == branches ]]; then
    arguments=(--branches)
elif [[ -n $PULL_REQUEST ]]; then
    arguments=(--pr "$PULL_REQUEST")
else
    echo "This job has no pull request, so the findings are only in its summary and reports."
    exit 0
fi
add "" "$INPUT_PUBLISH_ARGS"

# One from the job's `env` would win over the action's `token`.
unset GH_TOKEN
exec orch publish "$RUN_ID" "${arguments[@]}"
