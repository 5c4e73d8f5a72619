#!/usr/bin/env bash
# Planned and peak memory on the CPU, with files that reach every table row. Fails if a peak is above its plan, or a
# plan more than 15% + 32 MiB above its peak.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"
trap 'rm -rf $data/job' EXIT

failed=0
measure() { # WORKLOAD ROWS
  local train eval row
  train=$(generate "$1" "$2" 1 --cover-all-rows)
  eval=$(generate "$1" $(($2 < 500000 ? $2 / 5 : 100000)) 2)
  row=$(
    build/bin/tessera train "benchmarks/jobs/$1.txtpb" --train-files "$train" --eval-files "$eval" --device cpu \
      --epochs 1 --job-dir $data/job --restart --json --verbosity warning |
      jq -r --arg name "$1" "$helpers"'.memory.host as $m | [$name, .train_rows, ($m.planned | mib), ($m.peak | mib),
        if $m.peak > $m.planned or $m.planned > 1.15 * $m.peak + 33554432 then "FAILED" else "" end] | join(";")'
  )
  [[ $row != *FAILED ]] || failed=1
  print_row "$row"
}

print_row "workload;rows;planned;peak MiB"
measure onehot4000 520000
measure onehot4000 5200000
measure clicks1400 50000
measure criteo-small 1000000
measure criteo-wide 650000
measure multihot 60000
exit $failed
