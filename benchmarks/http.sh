#!/usr/bin/env bash
# `tessera serve` under wrk, with an int8 export of a criteo-small model of 2 million rows: the rate and latency of each
# route, and then 100 swaps under load. Fails if a request does, or if memory grows. The rows were not trained on.
#
#   benchmarks/http.sh [SECONDS]    of each measurement; 10 by default
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

install_packages wrk curl python3
seconds=${1:-10}
work=$data/http
mkdir -p $work
# Two models, which differ in their step.
for rows in 2000000 1900000; do
  build/bin/tessera train benchmarks/jobs/criteo-small.txtpb --train-files "$(generate criteo-small 2000000 1)" --device cpu \
    --job-dir $work/job --restart --train-steps $((rows / 4096)) --verbosity error >/dev/null
  build/bin/tessera export --model $work/job --out $work/model-$rows --precision int8 >/dev/null
done
rows=$(generate criteo-small 200000 2)
point_at() { ln -sfn "model-$1" $work/next && mv -T $work/next $work/current; }
point_at 2000000

coproc service { exec build/bin/tessera serve --model $work/current --port 0 --watch --verbosity warning; }
# shellcheck disable=SC2154
trap 'kill $service_PID && wait' EXIT
read -r _ _ url <&"${service[0]}"
metric() { curl --silent --fail --noproxy '*' "$url/metrics" | awk -v name="$1" '$1 == name { print $2 }'; }

write_requests() { python3 benchmarks/harness/http_requests.py "$rows" "$1" "$2" >$work/requests; }
load() { exec wrk --threads 1 --connections "$1" --duration "$2" --timeout 10 --script benchmarks/harness/http_requests.lua "$url" -- $work/requests; }
# Of wrk's output: requests, failures, microseconds in all, and the median and 99th percentile.
show() { # TITLE EXAMPLES FILE
  local requests failed time median slow
  read -r requests failed time median slow < <(tail -1 "$3")
  print_row "$1;$((requests * 1000000 / time));$(($2 * requests * 1000000 / time));$median;$slow;$failed"
  ((requests > 0 && failed == 0))
}
measure() { # FORM EXAMPLES CONNECTIONS
  write_requests "$1" "$2"
  (load "$3" "$seconds") >$work/wrk
  show "$1, $2 on $3" "$2" $work/wrk
}

print_row "form, examples on connections;requests/s;examples/s;median us;99% us;failed"
measure score 1 1
for form in score infer-json infer-binary; do
  measure $form 1 32
  measure $form 256 8
done

write_requests score 1
load 32 1h >$work/wrk &
wrk=$!
trap 'kill $wrk $service_PID && wait' EXIT
resident=()
for swap in {1..100}; do
  point_at $((swap % 2 == 0 ? 2000000 : 1900000))
  for ((tries = 0; $(metric 'tessera_reloads_total{result="ok"}') < swap; ++tries)); do
    ((tries < 600)) || { echo "swap $swap did not happen" >&2 && exit 1; }
    sleep 0.1
  done
  resident[swap]=$(($(metric process_resident_memory_bytes) >> 20))
done
kill -INT $wrk
wait $wrk
trap 'kill $service_PID && wait' EXIT
show "score, 1 on 32, 100 swaps" 1 $work/wrk
echo "$(tail -1 $work/wrk | cut -d' ' -f1) requests. Resident MiB after swaps 2, 10, 50 and 100:" \
  "${resident[2]}, ${resident[10]}, ${resident[50]}, ${resident[100]}"
((resident[100] <= resident[10] * 105 / 100))
