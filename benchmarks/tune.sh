#!/usr/bin/env bash
# How well `tessera tune` searches. Fails if a part misses its mark.
#
#   tune.sh functions             the default search against random search on test functions, over 10 seeds
#   tune.sh adult DIR             the same on UCI Adult, whose adult.data and adult.test are in DIR
#   tune.sh clicks1400 [YAML]     a search over the layers of clicks1400
# ROWS sets the rows of clicks1400, and TRIALS the trials of a search on Adult.
given=$(realpath "${2:-$(dirname "$0")/tune_clicks1400.yaml}")
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"
trap 'rm -rf $data/search $data/search.yaml' EXIT

tune() { # JOB [FLAG...]
  build/bin/tessera tune "benchmarks/jobs/$1.txtpb" --job-dir $data/search --restart --device cpu "${@:2}"
}

# Prints the best AUC of each seed. One trial at a time, and none stops early, so that the figures repeat.
search_adult() { # ALGORITHM
  cat >$data/search.yaml <<END
hyperparameters:
  {hyperparameterMetricTag: auc, maxTrials: ${TRIALS:-16}, algorithm: $1, enableTrialEarlyStopping: false, params: [
    {parameterName: learning-rate, type: DOUBLE, minValue: 1e-4, maxValue: 1, scaleType: UNIT_LOG_SCALE},
    {parameterName: optimizer, type: CATEGORICAL, categoricalValues: [sgd, adagrad, adam]},
    {parameterName: numeric-bins, type: DISCRETE, discreteValues: [0, 4, 16, 64, 256]},
    {parameterName: train-batch-size, type: INTEGER, minValue: 64, maxValue: 4096, scaleType: UNIT_LOG_SCALE},
    {parameterName: first-layer-size, type: INTEGER, minValue: 8, maxValue: 128, scaleType: UNIT_LOG_SCALE}]}
END
  for seed in {0..9}; do
    tune adult --config $data/search.yaml --train-files "$given/adult.data" --eval-files "$given/adult.test" --epochs 1 \
      --checkpoint-steps 0 --threads 1 --seed "$seed" --json --verbosity error | jq .best.metric
  done
}

case ${1:-} in
functions)
  tools/build.sh tune_functions >/dev/null
  build/bin/tune_functions
  ;;
adult)
  model=$(search_adult ALGORITHM_UNSPECIFIED | jq -s sort)
  random=$(search_adult RANDOM_SEARCH | jq -s sort)
  jq -nr --argjson model "$model" --argjson random "$random" 'def middle: (.[4] + .[5]) / 2; def short: . * 1e4 | round / 1e4;
    def show: "median AUC \(middle | short), from \(.[0] | short) to \(.[9] | short)";
    "default: \($model | show)", "random:  \($random | show)",
    if ($model | middle) > ($random | middle) then empty else error("the default search is no better") end'
  ;;
clicks1400)
  tune clicks1400 --config "$given" --train-files "$(generate clicks1400 "${ROWS:-50000}" 1)" \
    --eval-files "$(generate clicks1400 $((${ROWS:-50000} / 5)) 2)" --epochs 1 --host-memory 1GiB
  jq -r "$helpers"'"the coordinator peaked at \(.memory.coordinator.peak | mib) MiB, " +
    "and the largest trial at \([.trials[].memory.host.peak] | max | mib) MiB"' $data/search/summary.json
  ;;
*)
  echo "usage: $0 functions | adult DIR | clicks1400 [YAML]" >&2
  exit 2
  ;;
esac
