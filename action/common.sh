# shellcheck shell=bash
# What the action's steps share.
set -euo pipefail

# Escaped, so that no part of the message is read as another command to the runner.
annotate() {
    local level=$1 message=${2//%/%25}
    message=${message//$'\r'/%0D}
    echo "::$level title=orch::${message//$'\n'/%0A}"
}

fail() {
    annotate error "$1"
    exit 2
}

output() {
    echo "$1=$2" >>"$GITHUB_OUTPUT"
}

sha256() {
    if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d ' ' -f 1
}

# Adds each line that is not blank to the array `arguments`, after a prefix.
add() {
    local line
    while read -r line; do
        [[ -z $line ]] || arguments+=("$1$line")
    done <<<"$2"
}

# Sets the array `flags` to those of `publish-args` that say where the forge is, or that $1 names.
where_to_read() {
    local argument takes_value=false
    arguments=() flags=()
    add "" "$INPUT_PUBLISH_ARGS"
    for argument in ${arguments[@]+"${arguments[@]}"}; do
        if $takes_value || [[ $argument =~ ^--(${1}forge|api-url|repo|max-wait)(=|$) ]]; then
            flags+=("$argument")
            if $takes_value || [[ $argument == *=* ]]; then takes_value=false; else takes_value=true; fi
        fi
    done
}
