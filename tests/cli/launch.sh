#!/usr/bin/env bash
# Runs a command under Open MPI inside namespaces of its own, since mpirun listens on every interface. All that
# it starts ends with it.
#
#   launch.sh one-host MPIRUN_ARGUMENTS...
#   launch.sh two-hosts FAULT COMMAND...
#
# Two hosts, alpha and beta, are joined by a virtual cable and have a rank each. Once standard error, which must be the
# file .err, shows a step, FAULT strikes: none, kill-RANK, stop-RANK or cut. The milliseconds from then to the end go
# to the file .ended. cut-unnoticed is a cut without the keep-alive settings of docs/ranks.md. mpirun then waits for the
# lost host, so the end is that of the two ranks.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ $1 == agent ]]; then # In place of ssh.
  exec nsenter --target "$BETA" --net --uts sh -c "${*:3}"
fi
if [[ ${IN_OWN_NAMESPACES:-} != "$$" ]]; then
  export IN_OWN_NAMESPACES=1 # The process id that the script gets there.
  as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  exec unshare "${as_root[@]}" --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi

ip link set lo up
hostname alpha
# Process ids repeat between namespaces, and Open MPI names its files after them.
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
mpirun=(mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1
  --mca orte_tmpdir_base "$files" --mca btl_vader_backing_directory "$files")
if [[ $1 == one-host ]]; then
  "${mpirun[@]}" "${@:2}"
  exit
fi

fault=$2
unshare --net --uts sleep infinity &
export BETA=$!
while [[ $(readlink "/proc/$BETA/ns/uts") == "$(readlink /proc/self/ns/uts)" ]]; do sleep 0.01; done
ip link add cable type veth peer name cable netns "$BETA"
ip address add 192.0.2.1/24 dev cable
ip link set cable up
"$0" agent beta 'hostname beta && ip link set lo up && ip address add 192.0.2.2/24 dev cable && ip link set cable up'

if [[ $fault == cut ]]; then
  mpirun+=(--mca oob_tcp_keepalive_time 1 --mca oob_tcp_keepalive_intvl 1 --mca oob_tcp_keepalive_probes 2)
fi
# shellcheck disable=SC2016
"${mpirun[@]}" --host 192.0.2.1,192.0.2.2 --mca plm_rsh_agent "$0 agent" --mca btl tcp,self --mca pml ob1 \
  sh -c 'echo $$ >.pid$OMPI_COMM_WORLD_RANK && exec "$0" "$@"' "${@:3}" &
job=$!
if [[ $fault != none ]]; then
  while kill -0 $job && ! grep -q 'rows/s' .err; do sleep 0.05; done
  case $fault in
  kill-*) kill -KILL "$(<".pid${fault#*-}")" ;;
  stop-*) kill -STOP "$(<".pid${fault#*-}")" ;;
  cut*) ip link set cable down ;;
  esac
fi
struck=$(date +%s%3N)
code=0
if [[ $fault == cut-unnoticed ]]; then
  while grep -qs '^State:.[^Z]' "/proc/$(<.pid0)/status" "/proc/$(<.pid1)/status"; do sleep 0.05; done
  kill -KILL $job
fi
wait $job || code=$?
echo $(($(date +%s%3N) - struck)) >.ended
exit $code
