#!/usr/bin/env bash
# MPI ranks beside one, on the CPU: the speed of two, and the memory of four.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"
install_packages iproute2

# Prints the summary of a run that saves nothing.
summarize() { # RANKS WORKLOAD FILE [FLAG...]
  local launcher=()
  (($1 == 1)) || launcher=(tests/cli/launch.sh one-host -n "$1")
  "${launcher[@]}" build/bin/tessera train "benchmarks/jobs/$2.txtpb" --train-files "$3" --device cpu \
    --checkpoint-steps 0 --json --verbosity warning "${@:4}"
}

# Runs alternate, since the machine's speed drifts.
file=$(generate criteo 200000 1)
for _ in 1 2 3 4 5; do
  summarize 1 criteo "$file" --threads 1
  summarize 2 criteo "$file" --threads 1
done | jq -rs "$helpers"'group_by(.ranks) | map(map(.rows_per_second | round) | median) |
  "criteo, a thread a rank: \(.[0]) rows/s on one rank, \(.[1]) on two: \(.[1] / .[0] * 100 | round / 100) times"'

file=$(generate criteo-small 1000000 1 --cover-all-rows)
for ranks in 1 4; do summarize $ranks criteo-small "$file"; done | jq -rs "$helpers"'map(.memory.host) |
  "criteo-small, every row: \(.[0].peak | mib) MiB on one rank, \(.[1].peak | mib) MiB " +
  "(planned \(.[1].planned | mib)) on the fullest of four: \(.[1].peak / .[0].peak * 1000 | round / 10)%"'
