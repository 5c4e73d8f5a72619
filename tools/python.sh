#!/usr/bin/env bash
# Prints the path of an interpreter with the packages that a file lists, which it installs once.
#
#   tools/python.sh [NAME REQUIREMENTS]    by default, those of the lint and the tests
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

environment=${XDG_CACHE_HOME:-$HOME/.cache}/tessera-${1:-python}
requirements=${2:-tools/requirements.txt}
if ! cmp -s "$requirements" "$environment/requirements.txt"; then
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv --clear "$environment"
  "$environment/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements" >&2
  cp "$requirements" "$environment/requirements.txt"
fi
echo "$environment/bin/python"
