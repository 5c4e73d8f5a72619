#!/usr/bin/env bash
# Installs missing system packages and builds build/bin/tessera, or else the targets that are named.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

install_packages g++ cmake ninja-build ccache protobuf-compiler libprotobuf-dev libabsl-dev libhwy-dev \
  libxxhash-dev libfast-float-dev zlib1g-dev libzstd-dev libcli11-dev nlohmann-json3-dev libgtest-dev libgmock-dev \
  libyaml-cpp-dev libopenmpi-dev openmpi-bin libcpp-httplib-dev libbenchmark-dev pkg-config dpkg-dev

export CCACHE_BASEDIR=$PWD # Clones then share one cache.
[[ -f build/build.ninja ]] || cmake --preset release
# Arrow is fetched where the system has none, unless the build is told to do without.
arrow=$(sed -n 's/^TESSERA_ARROW_INCLUDE_DIR:INTERNAL=//p' build/CMakeCache.txt)
if [[ ! -d ${arrow%%;*} ]] && ! grep -qx 'TESSERA_ARROW:[A-Z]*=OFF' build/CMakeCache.txt; then
  tools/arrow.sh || echo "Apache Arrow is not to be had, so this build reads no Parquet and no object stores." >&2
  cmake --preset release >/dev/null
fi
cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-tessera}"
