#!/usr/bin/env bash
# Builds, generates click logs, trains on them, and prints the AUC beside the best possible. Arguments go to
# `tessera train`, as in: tools/demo.sh --device cpu
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

demo=build/demo
mkdir -p $demo
if [[ -x build/bin/tessera ]]; then
  tools/build.sh
  tessera=build/bin/tessera
else
  install_packages "${program_packages[@]}"
  gpus=$(gpu_generations | sort -u | sed 's/$/-real/' | paste -sd ';')
  cuda=(-DTESSERA_CUDA=OFF)
  [[ -z $gpus ]] || cuda=(-DTESSERA_CUDA=AUTO -DCMAKE_CUDA_ARCHITECTURES="$gpus")
  cmake --preset demo "${cuda[@]}" >/dev/null
  cmake --build --preset demo --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  tessera=$demo/bin/tessera
  echo "$tessera is a quick build, for this machine only. tools/build.sh makes the faster and complete one." >&2
fi

show_and_run() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}
json_number() { sed -nE "s/.*\"$1\": ?([0-9.]+).*/\1/p"; }

show_and_run $tessera generate criteo --rows 1000000 --seed 1 --out $demo/train.tsv
best=$(show_and_run $tessera generate criteo --rows 100000 --seed 2 --out $demo/test.tsv | json_number best_auc)
show_and_run $tessera train --train-files $demo/train.tsv --eval-files $demo/test.tsv \
  --hash-buckets 100000 --train-batch-size 1024 --job-dir $demo/job --restart "$@"
LC_ALL=C printf '\nAUC %.4f; the best possible on these rows is %.4f\n' "$(json_number auc <$demo/job/summary.json)" "$best"
