#!/usr/bin/env bash
# Checks the action's own inputs before anything is spent, and names its folders and cache keys.
source "$(dirname "$0")/common.sh"

one_of() {
    local name=$1 value=$2 choice
    shift 2
    for choice; do
        [[ $value != "$choice" ]] || return 0
    done
    fail "The input '$name' is '$value'; use one of: $*."
}

sources() {
    cd "$GITHUB_ACTION_PATH"
    find Cargo.* base agents workflows worker orchestrator -type f | LC_ALL=C sort |
        git hash-object --no-filters --stdin-paths
}

[[ $RUNNER_OS != Windows ]] || fail "Orch does not run on Windows; use a Linux runner."
one_of cache "$INPUT_CACHE" true false
one_of publish "$INPUT_PUBLISH" findings branches none
one_of install "$INPUT_INSTALL" auto source skip

# Ubuntu forbids user namespaces, without which a sandboxed test cannot open a server on loopback.
# A hosted runner is thrown away after the job. Any other is not the action's to change.
restriction=kernel.apparmor_restrict_unprivileged_userns
if [[ $(sysctl -n "$restriction" 2>/dev/null) == 1 ]]; then
    if [[ ${RUNNER_ENVIRONMENT:-} == github-hosted ]] && sudo -n sysctl -q "$restriction=0"; then
        echo "Allowed user namespaces on this runner, for orch's sandbox."
    else
        annotate notice "Tests in orch's sandbox cannot open a server on loopback. To allow that, run 'sudo sysctl $restriction=0' on the runner."
    fi
fi

# Outside the checkout, where a pull request could plant files.
home=$RUNNER_TEMP/orch
state=${ORCH_STATE_DIR:-$home/state}
mkdir -p "$home" "$state/cache"
echo "ORCH_STATE_DIR=$state" >>"$GITHUB_ENV"
output reports "$(mktemp -d "$home/reports.XXXXXX")"

if [[ $INPUT_INSTALL == skip ]]; then
    command -v orch >/dev/null || fail "With 'install: skip', an earlier step must put orch on PATH."
else
    build=$( (sources) | sha256)
    output tools "$home/$build"
    output build-key "orch-build-$RUNNER_OS-$RUNNER_ARCH-${ImageOS:-own}-$build"
    echo "$home/$build/bin" >>"$GITHUB_PATH"
fi

# A cache entry cannot be replaced, so each job saves a new one and restores the newest.
prefix=orch-results-$(echo "$GITHUB_JOB $MATRIX $INPUT_WORKFLOW" | sha256)-
output results "$state/cache"
output results-prefix "$prefix"
output results-key "$prefix$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT-$RANDOM"

prefix=orch-campaign-$(echo "$INPUT_CAMPAIGN" | sha256)-
mkdir -p "$home/campaign"
output campaign "$home/campaign"
output campaign-prefix "$prefix"
output campaign-key "$prefix$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT-$RANDOM"

# These may work on a fork's code, yet save where every branch restores from.
case $GITHUB_EVENT_NAME in
pull_request_target | workflow_run | issue_comment)
    [[ -z $INPUT_CAMPAIGN ]] || fail "A campaign cannot be kept on $GITHUB_EVENT_NAME; use schedule and workflow_dispatch."
    echo "Nothing is saved to the cache on $GITHUB_EVENT_NAME."
    ;;
*) output may-save true ;;
esac
