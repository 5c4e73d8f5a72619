#!/usr/bin/env bash
# Builds, generates click logs, trains on them, and prints the AUC beside the best possible. Arguments go to
# `tessera train`, as in: tools/demo.sh --device cpu
set -euo pipefail
cd "$(dirname "$0")/.."

tools/build.sh
demo=build/demo
mkdir -p $demo

show_and_run() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}
json_number() { sed -nE "s/.*\"$1\": ?([0-9.]+).*/\1/p"; }

show_and_run build/bin/tessera generate criteo --rows 1000000 --seed 1 --out $demo/train.tsv
best=$(show_and_run build/bin/tessera generate criteo --rows 100000 --seed 2 --out $demo/test.tsv | json_number best_auc)
show_and_run build/bin/tessera train --train-files $demo/train.tsv --eval-files $demo/test.tsv \
  --hash-buckets 100000 --train-batch-size 1024 --job-dir $demo/job --restart "$@"
LC_ALL=C printf '\nAUC %.4f; the best possible on these rows is %.4f\n' "$(json_number auc <$demo/job/summary.json)" "$best"
