#!/usr/bin/env bash
# Trains the generated workloads on the CPU, and prints speed, AUC and memory. Fails if a peak is above its plan, or if
# a run that touches every row was planned more than 15% + 32 MiB above its peak.
#
#   benchmarks/run.sh speed     each workload three times; the run of median speed
#   benchmarks/run.sh memory    long files and files that reach every table row
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

[[ ${1:-} == speed || ${1:-} == memory ]] || { echo "usage: $0 speed|memory" >&2 && exit 2; }
failed=0

measure() { # WORKLOAD ROWS RUNS [--cover-all-rows]
  local train eval row
  train=$(generate "$1" "$2" 1 "${@:4}")
  eval=$(generate "$1" $(($2 < 500000 ? $2 / 5 : 100000)) 2)
  row=$(
    for ((run = 0; run < $3; ++run)); do
      build/bin/tessera train "benchmarks/jobs/$1.txtpb" --train-files "$train" --eval-files "$eval" --device cpu \
        --job-dir $data/job --restart --json --verbosity warning
    done | jq -rs --arg name "$1${4:+, every row}" --arg covers "${4:-}" "$helpers"'
      sort_by(.rows_per_second)[length / 2 | floor] | .memory.host as $m |
      [$name, .train_rows, (.rows_per_second | round), (.eval.auc * 1e4 | round / 1e4), ($m.peak | mib), ($m.planned | mib),
       if $m.peak > $m.planned or ($covers != "" and $m.planned > 1.15 * $m.peak + 33554432) then "FAILED" else "" end] |
      join(";")'
  )
  rm -r $data/job
  [[ $row != *FAILED ]] || failed=1
  print_row "$row"
}

print_row "workload;rows;rows/s;AUC;peak MiB;planned MiB"
if [[ $1 == speed ]]; then
  for workload in criteo criteo-small criteo-wide; do measure $workload 500000 3; done
  measure clicks1400 50000 3
  measure onehot4000 520000 3
  measure multihot 100000 3
  measure ip-octets 1000000 3
else
  measure onehot4000 520000 1 --cover-all-rows
  measure onehot4000 5200000 1 --cover-all-rows
  measure clicks1400 50000 1 --cover-all-rows
  measure criteo-small 1000000 1 --cover-all-rows
  measure criteo-wide 650000 1 --cover-all-rows
  measure multihot 60000 1 --cover-all-rows
fi
exit $failed
