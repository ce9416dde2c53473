#!/usr/bin/env bash
# Fuzzes one parser with libFuzzer. Needs a C++ compiler.
#
#   scripts/fuzz.sh TARGET [SECONDS]
#
# The targets are the folders in tests/fuzz, which hold their first inputs.
set -euo pipefail

# Cargo calls this script for orch's own crates, so that only they count as coverage.
if [[ ${1:-} == *rustc ]]; then
    exec "$@" -C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=3 \
        -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
        -C llvm-args=-sanitizer-coverage-pc-table -C llvm-args=-sanitizer-coverage-trace-compares
fi

cd "$(dirname "$0")/.."
target=${1:-} seconds=${2:-60}
if [[ -z $target || ! -d tests/fuzz/$target ]]; then
    echo "Name a target: $(cd tests/fuzz && echo *)" >&2
    exit 2
fi
corpus=$PWD/target/fuzz/corpus/$target
mkdir -p "$corpus"
cp "tests/fuzz/$target"/* "$corpus"
[[ $target != streams ]] || cp agents/providers/tests/fixtures/llama-cpp/*.txt "$corpus"

export RUSTFLAGS="--cfg fuzzing --cfg fuzzing_libfuzzer" RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/fuzz.sh
export BOLERO_LIBFUZZER_ARGS="$corpus -max_total_time=$seconds -max_len=4096 -timeout=10 -artifact_prefix=$corpus-"
cargo test --target-dir target/fuzz --lib -p orch-process -p orch-providers -p orch-tools \
    -p orch-workflows "fuzz_$target" -- --nocapture
