#!/usr/bin/env bash
# Keeps the run for the campaign's next job. A run that was killed has given no id.
source "$(dirname "$0")/common.sh"

[[ $(orch runs --json) != "[]" ]] || exit 0
run=${EARLIER_RUN:-$RUN_ID}
orch export ${run:+"$run"} --output "$CAMPAIGN/run.tar"
output exported true
cp "$CAMPAIGN/run.tar" "$REPORTS/"
