#!/usr/bin/env bash
# Builds, and runs every test. Arguments go to ctest, as in: tools/test.sh -R Reader
set -euo pipefail
cd "$(dirname "$0")/.."

tools/build.sh all
ctest --preset release --parallel "$(nproc)" "$@"
