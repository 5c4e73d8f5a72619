#!/usr/bin/env bash
# Checks format, and runs clang-tidy, ruff, mypy and shellcheck. With --fix, formats instead.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

# From version 22, clang-tidy passes over system headers, which makes it five times as fast.
install_packages git clang-format-19 clang-tidy-22 libclang-rt-22-dev shellcheck
files() { git ls-files --cached --others --exclude-standard -- "$@"; }
mapfile -t sources < <(files '*.cc' '*.cu' '*.h' '*.cuh')
mapfile -t scripts < <(files '*.py')
python=$(tools/python.sh)
if [[ ${1:-} == --fix ]]; then
  "$python" -m ruff format --quiet "${scripts[@]}"
  exec clang-format-19 -i "${sources[@]}"
fi

clang-format-19 --dry-run --Werror "${sources[@]}"
files '*.sh' .ci/run | xargs shellcheck --external-sources
"$python" tools/check_layers.py "${sources[@]}"
"$python" tools/check_messages.py "${sources[@]}"
"$python" -m ruff format --quiet --check "${scripts[@]}"
"$python" -m ruff check --quiet "${scripts[@]}"
files '*.py' ':!tests' | xargs "$python" -m mypy --strict --no-error-summary

tools/build.sh tessera_proto >/dev/null
export cache=${XDG_CACHE_HOME:-$HOME/.cache}/tessera-lint
mkdir -p "$cache/include"
: >"$cache/include/texture_fetch_functions.h" # Clang still includes it; CUDA 13 no longer has it.
nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' build/CMakeCache.txt)
export cuda=
if [[ -x $nvcc ]]; then cuda=$(dirname "$(dirname "$(realpath "$nvcc")")"); fi
arrow=$(sed -n 's/^TESSERA_ARROW_INCLUDE_DIR:INTERNAL=//p' build/CMakeCache.txt)
export arrow=${arrow%%;*}

# A file that passed is not checked again until it, a header that it includes, or the checks change.
tidy() {
  local flags=(-std=c++20 -I. -Iengine/include -isystem build/generated/tessera -isystem build/generated
    -fopenmp-simd -DHWY_COMPILE_ONLY_STATIC
    -DTESSERA_VERSION='""' -DTESSERA_SOURCE_DIR='""')
  if [[ $1 == kernels/cuda/* || $1 == benchmarks/tuning/* || $1 == */cuda_mock.cc ]]; then
    [[ -n $cuda ]] || { echo "not checked, for lack of a CUDA toolkit: $1" && return; }
    flags+=(-isystem "$cuda/include")
  fi
  if [[ $1 == engine/io/arrow/* || $1 == */write_parquet.cc ]]; then
    [[ -n $arrow ]] || { echo "not checked, for lack of Apache Arrow: $1" && return; }
    flags+=(-isystem "$arrow")
  fi
  if [[ $1 == */mpi_link.cc ]]; then
    flags+=(-DOMPI_SKIP_MPICXX -isystem "$(mpicxx --showme:incdirs | cut -d' ' -f1)")
  fi
  if [[ $1 == *.cu ]]; then
    flags+=(-std=c++17 -xcuda --cuda-host-only -nocudalib -Wno-unknown-cuda-version --cuda-path="$cuda"
      -isystem "$cuda/include/cccl" -isystem "$cache/include")
  fi
  local key output
  key=$({
    clang-tidy-22 --version
    echo "${flags[@]}"
    cat .clang-tidy
    g++ -xc++ -std=c++20 -I. -Iengine/include -Ibuild/generated/tessera -Ibuild/generated -MM -MG "$1" | tr ' ' '\n' |
      grep -E '^(benchmarks|build|engine|kernels|tests|tools)/' | xargs cat
  } | sha256sum | cut -c1-40)
  [[ ! -e $cache/$key ]] || return 0
  output=$(clang-tidy-22 --quiet "$1" -- "${flags[@]}" 2>&1) || { echo "$output" && return 1; }
  touch "$cache/$key"
}
export -f tidy
# shellcheck disable=SC2016
files '*.cc' '*.cu' | xargs -P "$(nproc)" -n 1 bash -o pipefail -c 'tidy "$0"'
echo "lint: clean"
