#!/usr/bin/env bash
# criteo on the CPU, all in memory and with a cache of a quarter of the rows that it touches. The spill file bypasses
# the page cache.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

file=$(generate criteo 500000 1)
summarize() {
  build/bin/tessera train benchmarks/jobs/criteo.txtpb --train-files "$file" --device cpu --checkpoint-steps 0 --json \
    --verbosity warning "$@"
}

touched=$(summarize --spill-dir $data --set machine.host_cache=1 | jq .tiers.rows_created)
row_bytes=136
# Runs alternate, since the machine's speed drifts.
for _ in 1 2 3; do
  summarize --spill-dir none
  summarize --spill-dir $data --set machine.host_cache=$((row_bytes * touched / 4))
done | jq -rs "$helpers"'.[1].tiers as $t | group_by(.tiers != null) | map(map(.rows_per_second | round) | median) |
  "in memory: \(.[0]) rows/s",
  "a cache of \($t.host.slots) of the \($t.rows_created) rows touched: \(.[1]) rows/s, \(.[1] / .[0] * 100 | round)%",
  "hits: \($t.host.hit_rate * 1000 | round / 10)% of \($t.lookups) lookups",
  "disk: \($t.disk.reads) reads of \($t.disk.bytes_read | mib) MiB; \($t.disk.bytes_written | mib) MiB written, " +
  "to a file of \($t.disk.file_bytes | mib) MiB"'
