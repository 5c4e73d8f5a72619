#!/usr/bin/env bash
# Counts what a steady step asks of a GPU, on the simulator whose command is given. Fails if a bound is passed.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

simulator=${1:?usage: benchmarks/counters.sh SIMULATOR}
install_packages python3
python3 benchmarks/harness/counters.py --simulator "$simulator" --criteo "$(generate criteo 30000 1)" \
  --multihot "$(generate multihot 15000 1)" --clicks1400 "$(generate clicks1400 2000 1)" \
  --dcnv2 "$(generate dcnv2 30000 1)"
