#!/usr/bin/env bash
# Runs the jobs that exhaust other trainers' memory, and prints limit, plan and peak side by side. Fails unless they
# descend. Without a GPU, the jobs for one are only planned.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"
install_packages time

tessera=build/bin/tessera
failed=0
trap 'rm -rf $data/job' EXIT

# Reads a summary or a plan.
report() { # NAME host|device
  local row
  row=$(jq -r --arg name "$1" --arg space "$2" "$helpers"'.memory[$space] as $m |
    [$name, .train_rows // "-", ($m.limit | mib), ($m.planned | mib), ($m.peak | if . then mib else "-" end),
     (.tiers | if . then (.device // .host).evictions else "-" end),
     if ($m.peak // 0) > $m.planned or $m.planned > $m.limit then "FAILED" else "" end] | join(";")')
  [[ -n $row && $row != *FAILED ]] || failed=1
  print_row "$row"
}

run() { # COMMAND JOB FILES [FLAG...]
  $tessera "$1" "benchmarks/jobs/$2.txtpb" --train-files "$3" --job-dir $data/job --restart --json --verbosity error "${@:4}"
}

print_row "job;rows;limit MiB;planned MiB;peak MiB;evictions"
for day in 1 2 3 4 5; do generate clicks1400 10000 $day >/dev/null; done
report clicks1400 host < <(run train clicks1400 "$data/clicks1400-10000-?.txt")
for rows in 520000 5200000; do report onehot4000 host < <(run train onehot4000 "$(generate onehot4000 $rows 1)"); done
for rows in 52000 520000; do
  report onehot4000-expanded host < <(run train onehot4000-expanded "$(generate onehot4000-expanded $rows 1)")
done

addresses=$(generate ip20m 1000000 1)
report ip20m host < <(run train ip20m "$addresses")
jq -r --arg bytes "$(du -sb $data/job | cut -f1)" '"  started in \(.seconds.start * 100 | round / 100) s; " +
  "\(.rows_per_second | round) rows/s; saved \($bytes | tonumber / 1e7 | round / 100) GB in \(.seconds.save | round) s"' \
  $data/job/summary.json
command time -f %M -o $data/job/peak $tessera predict --model $data/job --files "$addresses" --device cpu \
  --host-memory 512MiB --out /dev/null 2>$data/job/notes
planned=$(sed -n 's/^Memory planned: host \([0-9.]*\) MiB.*/\1/p' $data/job/notes)
report "ip20m, predict" host < <(jq -n --argjson planned "$planned" --argjson peak "$(<$data/job/peak)" \
  '{train_rows: 1000000, memory: {host: {limit: 536870912, planned: ($planned * 1048576), peak: ($peak * 1024)}}}')

# The host's limits above are for the CPU: CUDA's libraries alone take over 200 MiB.
criteo=$(generate criteo 20000 1)
command=plan
[[ $($tessera plan --train-files "$criteo" --json --verbosity error | jq -r .device) == cpu ]] || command=train
on_gpu() { # JOB FILES [FLAG...]
  report "$1, GPU" device < <(run $command "$@" --device cuda --host-memory 4GiB)
}
on_gpu clicks1400 "$(generate clicks1400 2000 1)" --device-memory 1GiB
on_gpu ip20m "$(generate ip20m 400000 1)" --device-memory 1GiB
on_gpu shared-gpu-trainer "$criteo"
on_gpu shared-gpu-worker "$criteo"
run plan shared-gpu-trainer "$criteo" --device-memory 16GiB --beside 13x819MiB |
  jq -r '"  beside 13 workers on 16 GiB, \(.jobs_per_gpu) trainer fits"'
exit $failed
