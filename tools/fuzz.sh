#!/usr/bin/env bash
# Runs libFuzzer targets under AddressSanitizer and UBSan, one after another.
#
#   tools/fuzz.sh [SECONDS [TARGET...]]   Ten minutes each of address, cells, ranges, checkpoint and text by default
#
# Each target's log, corpus and findings go to build/fuzz/TARGET/. `build/fuzz/bin/fuzz_TARGET FILE` repeats a finding.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(address cells ranges checkpoint text)

install_packages clang-22 libclang-rt-22-dev llvm-22 zstd
cmake --preset fuzz >/dev/null
cmake --build build/fuzz --target "${targets[@]/#/fuzz_}"

# The targets write files for every input, which a disk would slow down.
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
export UBSAN_OPTIONS=print_stacktrace=1
failed=0
for target in "${targets[@]}"; do
  out=build/fuzz/$target
  mkdir -p "$out/corpus"
  if tests/fuzz/with_seeds.sh "build/fuzz/bin/fuzz_$target" -max_total_time="$seconds" -timeout=60 -max_len=16384 \
    -artifact_prefix="$out/" "$out/corpus" 2>"$out/log"; then
    echo "$target: clean. $(grep '^Done' "$out/log")"
  else
    echo "$target: a finding. The end of $out/log:"
    grep -v -e '^#[0-9]' -e NEW_FUNC "$out/log" | tail -n 60
    failed=1
  fi
done
exit $failed
