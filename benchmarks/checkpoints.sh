#!/usr/bin/env bash
# What saves cost on the CPU: increments against the table's size, memory over 200 saves, and a table near the limit.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"
trap 'rm -rf $data/job' EXIT

train() { # WORKLOAD FILE [FLAG...]
  build/bin/tessera train "benchmarks/jobs/$1.txtpb" --train-files "$2" --device cpu --job-dir $data/job --json \
    --verbosity error "${@:3}"
}

# Touches most rows, and then goes on with a save after every step or every eight.
file=$(generate criteo-small 400000 1 --cover-all-rows)
print_row "table rows;save;steps;MiB;seconds"
for buckets in 100000 400000; do
  flags=(--hash-buckets "$buckets" --train-batch-size 512)
  train criteo-small "$file" "${flags[@]}" --restart --train-steps 800 >/dev/null
  train criteo-small "$file" "${flags[@]}" --train-steps 808 --checkpoint-steps 1 >/dev/null
  train criteo-small "$file" "${flags[@]}" --train-steps 848 --checkpoint-steps 8 >/dev/null
  jq -rs --arg rows "26 x $buckets" "$helpers"'map(select(."checkpoint/bytes")) |
    ["full", "-", .[:1]], ["increment", 1, .[1:9]], ["increment", 8, .[9:]] |
    [$rows, .[0], .[1], (.[2] | (map(."checkpoint/bytes") | median | mib),
     (map(."checkpoint/seconds") | median * 1000 | round / 1000))] | join(";")' $data/job/metrics.jsonl |
    while read -r row; do print_row "$row"; done
done

# Memory grows in the first epoch, of 391 steps, as table rows are touched and parsed rows are kept.
train criteo-small "$file" --restart --hash-buckets 10000 --train-batch-size 1024 --train-steps 1400 --checkpoint-steps 5 >/dev/null
jq -rs "$helpers"'map(select(.step >= 400) | ."memory/resident_bytes" // empty) |
  "over 200 saves, resident memory is from \(min | mib) to \(max | mib) MiB"' $data/job/metrics.jsonl

for run in "saving --restart --train-steps 1500" "loading --train-steps 1510"; do
  read -ra flags <<<"$run"
  train criteo-small "$file" --hash-buckets 118000 --train-batch-size 1024 --spill-dir none --host-memory 512MiB "${flags[@]:1}" |
    jq -r --arg doing "${flags[0]}" "$helpers"'.memory.host |
      "\($doing) tables of \([.items[] | select(.name | startswith("tables")).bytes] | add | mib) MiB: a peak of " +
      "\(.peak | mib) MiB, planned \(.planned | mib), limit \(.limit | mib)"'
done
