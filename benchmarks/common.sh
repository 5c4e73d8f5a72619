# shellcheck shell=bash
# What the benchmarks share. Builds the program, and leaves the caller in the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/packages.sh

install_packages jq
tools/build.sh >/dev/null
data=build/benchmarks
mkdir -p $data
# Definitions for jq.
export helpers='def mib: . / 104857.6 | round / 10; def median: sort | .[length / 2 | floor];'

# Prints the path of the file, which is kept for the next time.
generate() { # WORKLOAD ROWS SEED [FLAG]
  local path=$data/$1-$2-$3${4:-}.txt
  [[ $1 != *-expanded ]] || path+=.gz
  [[ -f $path ]] || build/bin/tessera generate "$1" --rows "$2" --seed "$3" --out "$path" "${@:4}" >/dev/null
  echo "$path"
}

# Rows of criteo as Parquet, with the tests' writer.
write_parquet() { # TEXT_FILE GROUP_ROWS TIMES PATH
  {
    printf '%s\n%d %d snappy 1 1048576 0 0\n' "$4" "$2" "$3"
    for column in {1..40}; do
      if ((column == 1)); then echo label; elif ((column <= 14)); then echo I$((column - 1)); else echo C$((column - 14)); fi
      if ((column <= 14)); then echo int64; else echo string; fi
      cut -f "$column" "$1" | awk -v quote="$( ((column <= 14)) || echo '"')" \
        '{ printf "%s%s", NR == 1 ? "[" : ",", $0 == "" ? "null" : quote $0 quote } END { print "]" }'
    done
  } | build/bin/write_parquet
}

print_row() { # CELLS, between semicolons
  local cells
  IFS=';' read -ra cells <<<"$1"
  printf '%-30s %9s %10s %12s %10s %12s %s\n' "${cells[@]}"
}
