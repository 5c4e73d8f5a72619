#!/usr/bin/env bash
# Tessera beside PyTorch and Vowpal Wabbit, which it installs once (about 6 GB). --help lists the choices.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

python=$(tools/python.sh peers benchmarks/harness/requirements.txt)
exec "$python" benchmarks/harness/compare.py "$@"
