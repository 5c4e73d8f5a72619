#!/usr/bin/env bash
# criteo-small through the Python package, from its text and from frames of the same rows: the rate of the whole call, and
# how far the process grows during it.
#
#   benchmarks/frames.sh [ROWS [RUNS]]    2,000,000 and the median of 5 by default
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

tools/build.sh tessera_library >/dev/null
python=$(tools/python.sh)
rows=$(generate criteo-small "${1:-2000000}" 1)
forms=(text pandas pandas-categories polars pyarrow duckdb)
results=$(for ((run = 0; run < ${2:-5}; ++run)); do
  for form in "${forms[@]}"; do PYTHONPATH=build/python "$python" -B benchmarks/harness/frames.py "$rows" "$form"; done
done)
print_row "form;rows/s;frame MiB;growth MiB;scored/s"
for form in "${forms[@]}"; do
  print_row "$(jq -rs --arg form "$form" "$helpers"'map(select(.form == $form)) |
    [$form, (map(.rate) | median | round), (.[0].frame | mib), (map(.growth) | median | mib), (map(.scored) | median | round)] |
    join(";")' <<<"$results")"
done
