#!/usr/bin/env bash
# Trains the generated workloads on the CPU, and prints speed, AUC and memory. Fails if a peak is above its plan, or if
# a run that touches every row was planned more than 15% + 32 MiB above its peak.
#
#   benchmarks/run.sh speed     each workload three times; the run of median speed
#   benchmarks/run.sh memory    long files and files that reach every table row
#   benchmarks/run.sh ranks     MPI ranks beside one: the speed of two, and the memory of four
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

[[ ${1:-} =~ ^(speed|memory|ranks)$ ]] || { echo "usage: $0 speed|memory|ranks" >&2 && exit 2; }
install_packages jq iproute2
tools/build.sh >/dev/null
data=build/benchmarks
mkdir -p $data
failed=0

# Prints the path of the file, which is kept for the next time.
generate() { # WORKLOAD ROWS SEED [FLAG]
  local path=$data/$1-$2-$3${4:-}.txt
  [[ -f $path ]] || build/bin/tessera generate "$1" --rows "$2" --seed "$3" --out "$path" "${@:4}" >/dev/null
  echo "$path"
}

measure() { # WORKLOAD ROWS RUNS [--cover-all-rows]
  local train eval row
  train=$(generate "$1" "$2" 1 "${@:4}")
  eval=$(generate "$1" $(($2 < 500000 ? $2 / 5 : 100000)) 2)
  row=$(
    for ((run = 0; run < $3; ++run)); do
      build/bin/tessera train "benchmarks/jobs/$1.txtpb" --train-files "$train" --eval-files "$eval" --device cpu \
        --job-dir $data/job --restart --json --verbosity warning
    done | jq -rs --arg name "$1${4:+, every row}" --arg covers "${4:-}" '
      def mib: . / 104857.6 | round / 10;
      sort_by(.rows_per_second)[length / 2 | floor] | .memory.host as $m |
      [$name, .train_rows, (.rows_per_second | round), (.eval.auc * 1e4 | round / 1e4), ($m.peak | mib), ($m.planned | mib),
       if $m.peak > $m.planned or ($covers != "" and $m.planned > 1.15 * $m.peak + 33554432) then "FAILED" else "" end] |
      join(";")'
  )
  rm -r $data/job
  [[ $row != *FAILED ]] || failed=1
  print_row "$row"
}

print_row() {
  local cells
  IFS=';' read -ra cells <<<"$1"
  printf '%-24s %9s %9s %7s %9s %12s %s\n' "${cells[@]}"
}

# Prints the summary of a run that saves nothing.
summarize() { # RANKS WORKLOAD FILE [FLAG...]
  local launcher=()
  (($1 == 1)) || launcher=(tests/cli/launch.sh one-host -n "$1")
  "${launcher[@]}" build/bin/tessera train "benchmarks/jobs/$2.txtpb" --train-files "$3" --device cpu \
    --checkpoint-steps 0 --json --verbosity warning "${@:4}"
}

# Runs alternate, since the machine's speed drifts.
compare_ranks() {
  local file run
  file=$(generate criteo 200000 1)
  for ((run = 0; run < 5; ++run)); do
    summarize 1 criteo "$file" --threads 1
    summarize 2 criteo "$file" --threads 1
  done | jq -rs 'group_by(.ranks) | map(map(.rows_per_second | round) | sort | .[length / 2 | floor]) |
    "criteo, a thread a rank: \(.[0]) rows/s on one rank, \(.[1]) on two: \(.[1] / .[0] * 100 | round / 100) times"'
  file=$(generate criteo-small 1000000 1 --cover-all-rows)
  for run in 1 4; do summarize $run criteo-small "$file"; done | jq -rs 'def mib: . / 104857.6 | round / 10;
    map(.memory.host) | "criteo-small, every row: \(.[0].peak | mib) MiB on one rank, \(.[1].peak | mib) MiB " +
    "(planned \(.[1].planned | mib)) on the fullest of four: \(.[1].peak / .[0].peak * 1000 | round / 10)%"'
}

[[ $1 == ranks ]] || print_row "workload;rows;rows/s;AUC;peak MiB;planned MiB"
case $1 in
speed)
  for workload in criteo criteo-small criteo-wide; do measure $workload 500000 3; done
  measure clicks1400 50000 3
  measure onehot4000 520000 3
  measure multihot 100000 3
  ;;
memory)
  measure onehot4000 520000 1 --cover-all-rows
  measure onehot4000 5200000 1 --cover-all-rows
  measure clicks1400 50000 1 --cover-all-rows
  measure criteo-small 1000000 1 --cover-all-rows
  measure criteo-wide 650000 1 --cover-all-rows
  measure multihot 60000 1 --cover-all-rows
  ;;
ranks) compare_ranks ;;
esac
exit $failed
