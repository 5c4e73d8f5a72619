#!/usr/bin/env bash
# Trains on each public data set with only its label named, and prints the test AUC over the seeds. Fails if one is more
# than 0.005 below the set's reference: the better of a tuned logistic regression in scikit-learn and a tuned
# wide-and-deep model in PyTorch, both on features prepared for that set. docs/benchmarks.md lists the files.
#
#   benchmarks/defaults.sh DATA_DIR [SEEDS]
[[ -d ${1:-} ]] || { echo "usage: $0 DATA_DIR [SEEDS]" >&2 && exit 2; }
sets=$(realpath "$1")
seeds=${2:-5}
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

failed=0

measure() { # SET TRAIN TEST REFERENCE [FLAG...]
  local row
  row=$(
    for ((seed = 0; seed < seeds; ++seed)); do
      build/bin/tessera train --train-files "$sets/$1/$2" --eval-files "$sets/$1/$3" "${@:5}" --seed $seed \
        --device cpu --job-dir $data/job --restart --json --verbosity error || exit
    done | jq -rs --arg name "$1" --argjson reference "$4" "$helpers"'
      map(.eval.auc * 1e4 | round / 1e4) as $aucs |
      [$name, $reference, ($aucs | median), ($aucs | min), ($aucs | max), (map(.early_stopping.best_epochs) | median),
       if (map(.eval.auc) | min) < $reference - 0.005 then "FAILED" else "" end] | join(";")'
  )
  rm -r $data/job
  [[ $row != *FAILED ]] || failed=1
  print_row "$row"
}

print_row "data;reference;median AUC;least;most;epochs"
measure adult adult.data adult.test 0.9241 --label income \
  --column-names age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,capital-gain,capital-loss,hours-per-week,native-country,income \
  --positive-label '>50K' --positive-label '>50K.' --negative-label '<=50K' --negative-label '<=50K.'
measure criteo_attribution train.tsv.gz test.tsv.gz 0.6536 --label click
measure amazon_access train.csv test.csv 0.8675 --label ACTION
measure a9a a9a a9a.t 0.9037
measure a9a_ffm train.ffm test.ffm 0.9071
measure ip_reputation train.csv test.csv 0.8087
exit $failed
