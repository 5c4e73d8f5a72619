#!/usr/bin/env bash
# Packs what a machine with a driver, CUDA's libraries and PyTorch needs to test and measure a build.
#
#   pack.sh BUILD_DIRECTORY ARCHIVE
set -euo pipefail
build=$(realpath "$1")
archive=$(realpath "$2")
cd "$(dirname "$0")/../.."

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
kit=$folder/tessera-gpu-kit
mkdir -p "$kit"/{bin,lib/tessera,source}

for program in tessera tessera_tests cluster_trainer tuning_tables kernel_benchmarks; do
  [[ ! -f $build/bin/$program ]] || cp "$build/bin/$program" "$kit/bin"
done
cp -P "$build"/lib/libtessera.so* "$kit/lib"
# Without the plug-ins for MPI and Arrow, their tests are skipped.
cp "$build"/lib/tessera/libtessera_cuda*.so "$kit/lib/tessera"
[[ ! -f $build/lib/tessera/libtessera_nccl.so ]] || cp "$build/lib/tessera/libtessera_nccl.so" "$kit/lib/tessera"
[[ ! -f $build/lib/libcuda_mock.so ]] || cp "$build/lib/libcuda_mock.so" "$kit/lib"
strip --strip-debug "$kit"/bin/*

# These must be the machine's own, or else its Python would load ours.
expected='lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp|z|ssl|crypto|cuda|cudart|cublas|cublasLt|nccl|tessera)\.so'
ldd "$kit"/bin/* "$kit"/lib/tessera/* | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u | grep -Ev "/$expected" |
  xargs cp -t "$kit/lib"

cp -r --parents benchmarks/{gpu_kit,harness,jobs} tests/fixtures tests/cli/launch.sh "$kit/source"
ln -s source/benchmarks/gpu_kit/run.py "$kit/run"
tar -czf "$archive" -C "$folder" --exclude __pycache__ tessera-gpu-kit

mebibytes=$(($(stat -c %s "$archive") >> 20))
echo "$archive: $mebibytes MiB"
((mebibytes < 40)) || { echo "error: a kit must be under 40 MiB; build for fewer GPU generations" >&2 && exit 1; }
