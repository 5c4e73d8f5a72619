#!/usr/bin/env bash
# Builds the Python wheel into build/packages/, with the libraries that it needs inside, and prints its path.
#
#   tools/wheel.sh [-DOPTION=VALUE...]
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

install_packages "${program_packages[@]}"
python=$(tools/python.sh wheel tools/python/requirements.txt)
PATH=$(dirname "$python"):$PATH
draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT

options=(-Cbuild-dir=build/wheel "-Ccmake.define.TESSERA_BUNDLED_PACKAGES=${program_packages[*]}")
for option; do options+=("-Ccmake.define.${option#-D}"); done
CCACHE_BASEDIR=$PWD python -m build --wheel --no-isolation --outdir "$draft" "${options[@]}" >&2
# NVIDIA's libraries come from their own wheels.
auditwheel repair --wheel-dir "$draft/whole" --exclude 'libcu*' --exclude 'libnccl*' "$draft"/*.whl >&2
mkdir -p build/packages
cp "$draft"/whole/*.whl build/packages
echo "build/packages/$(basename "$draft"/whole/*.whl)"
