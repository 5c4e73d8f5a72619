#!/usr/bin/env bash
# Builds, and runs every test. Arguments go to ctest, as in: tools/test.sh -R Reader
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

install_packages iproute2 curl openssl zstd # For network namespaces, the servers in them, and the fuzzers' seeds.
tools/build.sh all
tools/store_servers.sh
TESSERA_PYTHON=${TESSERA_PYTHON:-$(tools/python.sh)} ctest --preset release --parallel "$(nproc)" "$@"
