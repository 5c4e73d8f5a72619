#!/usr/bin/env bash
# Installs missing system packages and builds build/bin/tessera, or else the targets that are named.
#
#   tools/build.sh [-DOPTION=VALUE...] [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

install_packages "${program_packages[@]}" libgtest-dev libgmock-dev libopenmpi-dev openmpi-bin \
  libbenchmark-dev dpkg-dev

export CCACHE_BASEDIR=$PWD # Clones then share one cache.
options=()
while [[ ${1:-} == -D* ]]; do options+=("$1") && shift; done
if [[ ! -f build/build.ninja ]] || ((${#options[@]} > 0)); then cmake --preset release "${options[@]}"; fi
# Arrow is fetched where the system has none, unless the build is told to do without.
arrow=$(sed -n 's/^TESSERA_ARROW_INCLUDE_DIR:INTERNAL=//p' build/CMakeCache.txt)
if [[ ! -d ${arrow%%;*} ]] && ! grep -qx 'TESSERA_ARROW:[A-Z]*=OFF' build/CMakeCache.txt; then
  tools/arrow.sh || echo "Apache Arrow is not to be had, so this build reads no Parquet and no object stores." >&2
  cmake --preset release >/dev/null
fi
cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-tessera}"
