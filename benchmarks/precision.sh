#!/usr/bin/env bash
# Trains over ten seeds with a reduced precision and with fp32, and fails if any seed's AUCs differ by over 0.002.
#   benchmarks/precision.sh --row-precision fp16 cpu
#   benchmarks/precision.sh --precision bf16 cuda
# adult is read from TESSERA_DATA_DIR, and left out without it. For rows, it also measures the tables' memory.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

if (($# != 3)); then
  echo "usage: $0 FLAG VALUE DEVICE" >&2
  exit 2
fi
flag=$1 reduced=$2 device=$3

train() { # PRECISION ARGUMENTS...
  build/bin/tessera train "${@:2}" "$flag" "$1" --device "$device" --checkpoint-steps 0 --json --verbosity error
}

# A run that diverges fails, and that ends the script.
compare() { # NAME ARGUMENTS...
  local seed precision aucs=()
  for seed in {1..10}; do
    for precision in fp32 "$reduced"; do
      aucs+=("$(train "$precision" "${@:2}" --seed "$seed" | jq -e .eval.auc)")
    done
  done
  printf '%s\n' "${aucs[@]}" | jq -rs --arg name "$1" --arg reduced "$reduced" '
    def mean: add / length * 1e5 | round / 1e5;
    [range(0; length; 2) as $i | .[$i:$i + 2]] | (map(.[1] - .[0] | fabs) | max) as $most |
    "\($name): mean AUC \(map(.[0]) | mean) with fp32 and \(map(.[1]) | mean) with \($reduced); " +
    "a seed differs by at most \($most * 1e6 | round / 1e6)" | if $most <= 0.002 then . else error end'
}

if [[ -n ${TESSERA_DATA_DIR:-} ]]; then
  compare adult benchmarks/jobs/adult.txtpb --train-files "$TESSERA_DATA_DIR/adult/adult.data" \
    --eval-files "$TESSERA_DATA_DIR/adult/adult.test"
else
  echo "adult: left out, since TESSERA_DATA_DIR is not set"
fi
compare criteo-small benchmarks/jobs/criteo-small.txtpb --train-files "$(generate criteo-small 100000 1)" \
  --eval-files "$(generate criteo-small 30000 2)" --train-batch-size 512

[[ $flag == --row-precision ]] || exit 0
# These ids are too few for a million buckets, as the generator warns, but touch nearly all of 20,000. What a run
# with one bucket holds is not the tables'.
file=$(generate criteo-small 100000 1 --cover-all-rows)
space=$([[ $device == cpu ]] && echo host || echo device)
for optimizer in sgd rowwise-adagrad; do
  for precision in fp32 "$reduced"; do
    for buckets in 1 20000; do
      train "$precision" benchmarks/jobs/criteo-small.txtpb --train-files "$file" --optimizer $optimizer \
        --embedding-dim 128 --hash-buckets $buckets --train-batch-size 256
    done
  done | jq -rs --arg optimizer $optimizer --arg reduced "$reduced" --arg space "$space" "$helpers"'
    map(.memory[$space]) | def tables(f): map(f) | [.[1] - .[0], .[3] - .[2]] |
      "\(.[0] | mib) MiB with fp32 and \(.[1] | mib) MiB with \($reduced), \(.[1] / .[0] * 1000 | round / 10)%";
    "tables under \($optimizer): planned \(tables(.planned)); measured \(tables(.peak))"'
done
