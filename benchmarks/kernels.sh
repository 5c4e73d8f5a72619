#!/usr/bin/env bash
# The kernels, each against the machine's measured limits. Takes Google Benchmark's flags, such as
# --benchmark_filter=cpu/matrix.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

install_packages libdnnl-dev
tools/build.sh kernel_benchmarks >/dev/null
exec build/bin/kernel_benchmarks "$@"
