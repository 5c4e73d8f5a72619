#!/usr/bin/env bash
# Builds the table kernels with other constants of kernels/cuda/tuning.h, checks them and times them. It needs only nvcc.
#
#   benchmarks/tuning/run.sh [-DTESSERA_CONSTANT=N...] [sgd|adagrad|adam] [NAME=N...] [-- COMMAND...]
#
# The names are those of Case in tables.cc. The program runs under COMMAND, such as ncu. CUDAARCHS names the GPU's
# generation, such as 90, where nvcc cannot see one.
set -euo pipefail
cd "$(dirname "$0")/../.."

constants=() case=()
while (($# > 0)) && [[ $1 != -- ]]; do
  if [[ $1 == -D* ]]; then constants+=("$1"); else case+=("$1"); fi
  shift
done
architecture=${CUDAARCHS:+sm_$CUDAARCHS}
nvcc=(nvcc -std=c++17 -O3 -lineinfo -cudart shared -I. "-arch=${architecture:-native}")
folder=build/tuning/${architecture:-native}
mkdir -p "$folder"

jobs=()
compile() { # SOURCE FLAG...
  "${nvcc[@]}" -c "$@" -o "$folder/$(basename "$1").o" &
  jobs+=($!)
}
# CUB is slow to compile, and has none of the constants.
[[ $folder/sort.cu.o -nt kernels/cuda/sort.cu && $folder/sort.cu.o -nt kernels/cuda/sort.h ]] || compile kernels/cuda/sort.cu
for source in kernels/cuda/{group_keys,pool,update_rows}.cu benchmarks/tuning/tables.cc; do
  compile "$source" "${constants[@]}"
done
for job in "${jobs[@]}"; do wait "$job"; done
"${nvcc[@]}" "$folder"/*.o -o "$folder/tables"
exec "${@:2}" "$folder/tables" "${case[@]}"
