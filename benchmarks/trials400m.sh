#!/usr/bin/env bash
# Three trials of four ranks and 416 million parameters each, with frequent saves: first at once, with one of them
# killed, and then in memory for two. Fails if a mark is missed. It needs 13 GiB of memory and 40 GiB of disk;
# BUCKETS=100000 makes the tables a tenth the size. PARTS=together or PARTS=two runs one half.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"
search=$data/trials400m
coordinator=
trap '[[ -z $coordinator ]] || { kill -KILL $coordinator; sleep 4; }; rm -rf $search $search.*' EXIT

# One pass touches every row. The 20 saves that are measured come after it.
buckets=${BUCKETS:-1000000}
batch=4096
pass=$(((${ROWS:-$buckets} + batch - 1) / batch))
every=$(((pass + 49) / 50))
job=(benchmarks/jobs/criteo-small.txtpb --hash-buckets "$buckets" --ranks 4 --device cpu --spill-dir none
  --train-files "$(generate criteo-small $((pass * batch)) 1 --cover-all-rows)" --eval-files "$(generate criteo-small 10000 2)")
cat >$search.yaml <<END
hyperparameters:
  {maxTrials: 3, maxParallelTrials: 3, params: [{parameterName: learning-rate, type: DISCRETE, discreteValues: [0.01, 0.02, 0.04]}]}
END

# Leaves in $search.most the most that the search's processes held together, in bytes.
run_search() { # VICTIM FLAG...
  local most=0 sum beat=$search/trials/$1/heartbeats/rank0.json
  rm -rf $search
  build/bin/tessera tune "${job[@]}" --config $search.yaml --job-dir $search "${@:2}" &
  coordinator=$!
  while [[ -d /proc/$coordinator ]]; do
    sum=$(ps -e -o pid=,ppid=,rss= | awk -v top=$coordinator '{parent[$1] = $2; size[$1] = $3}
      END {for (p in size) if (p == top || parent[p] == top || parent[parent[p]] == top) sum += size[p]; print sum + 0}')
    ((sum < most)) || most=$sum
    if [[ -f $beat ]] && (($(jq .step "$beat") > pass)); then
      kill -KILL "$(jq .pid "$beat")"
      beat=
    fi
    sleep 0.5
  done
  wait $coordinator
  coordinator=
  echo $((most * 1024)) >$search.most
}

check() { # FILTER [JQ ARGUMENT...]; the filter yields pairs of a sentence and whether it is as it should be.
  jq -r "${@:2}" "$helpers$1"' | if .[1] then .[0] else error("missed: " + .[0]) end'
}

if [[ ${PARTS:-together} == together ]]; then
  run_search 0003 --train-steps $((pass + 21 * every)) --checkpoint-steps "$every"
  check '(.memory.coordinator.peak | ["the coordinator peaked at \(mib) MiB", . < 64 * 1048576]),
    ["all three ran at once", ([.trials[].started] | max) < ([.trials[].ended] | min)],
    (.trials[2] | ["trial 3, \(.status): \(.explanation)", .status == "killed"])' <$search/summary.json
  check '["a trial has \(.parameters.embedding) embedding parameters on \(.ranks) ranks", .ranks == 4]' <$search/best/summary.json
  for rank in 0 1 2 3; do compgen -G "$search/best/model-*.rank$rank.bin" >/dev/null; done
  for trial in 0001 0002; do
    # shellcheck disable=SC2016
    check 'map(select(.step > $pass)) | (map(select(."checkpoint/bytes")) | length) as $saves | map(."memory/resident_bytes" // empty) |
      ["over its last \($saves) saves, a trial held from \(min | mib) to \(max | mib) MiB", $saves >= 20 and max < 1.01 * min]' \
      -s --argjson pass "$pass" <$search/trials/$trial/metrics.jsonl
  done
fi

if [[ ${PARTS:-two} == two ]]; then
  limit=$(build/bin/tessera plan "${job[@]}" --train-steps "$pass" --json --verbosity error | jq '.memory.host.planned * 2.25 | floor')
  run_search none --train-steps "$pass" --host-memory "$limit"
  # shellcheck disable=SC2016
  check '.trials as $all | ["trial 3 waited \($all[2].seconds_waited | round) s", $all[2].started >= ([$all[:2][].ended] | min)],
    ["the first two ran at once", $all[1].started < $all[0].ended],
    (.memory.coordinator.peak + ([$all[].memory.host.peak] | sort | .[1] + .[2]) |
      ["the two largest peaks and the coordinator make \(mib) MiB of \($limit | mib)", . <= $limit]),
    ["all processes together were seen to hold \($most | mib) MiB", $most <= $limit]' \
    --argjson limit "$limit" --argjson most "$(<$search.most)" <$search/summary.json
fi
