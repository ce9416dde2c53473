#!/usr/bin/env bash
# Becomes `orch run`, or in a campaign `orch retry`, so that the runner's signals reach it when the job is cancelled.
source "$(dirname "$0")/common.sh"

arguments=(
    --html "$REPORTS/report.html" --markdown "$REPORTS/summary.md"
    --sarif "$REPORTS/orch.sarif" --junit "$REPORTS/junit.xml"
)

add --input= "$INPUT_INPUTS"
add --model= "$INPUT_MODEL"
add --engine= "$INPUT_ENGINE"
add --budget-usd= "$INPUT_BUDGET_USD"
add --nightly-usd= "$INPUT_NIGHTLY_USD"
add --config-from= "$INPUT_CONFIG_FROM"

if git config --name-only --get-regexp '^http\..*\.extraheader$' >/dev/null; then
    annotate warning "The checkout left its token where git finds it. Set 'persist-credentials: false'."
fi
# A job's `env` reaches every step.
unset GITHUB_TOKEN GH_TOKEN
if [[ -n $EARLIER_RUN ]]; then
    add --notes= "$NOTES"
    exec orch retry "$EARLIER_RUN" --onto HEAD --keep-failed --no-sample "${arguments[@]}"
fi
add --fail-on= "$INPUT_FAIL_ON"
add --max-tier= "$INPUT_MAX_TIER"
add --threads= "$THREADS"
add "" "$INPUT_ARGS"
exec orch run "${arguments[@]}" -- "$INPUT_WORKFLOW"
