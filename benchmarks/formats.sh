#!/usr/bin/env bash
# Peak memory and speed of a small wide model on criteo in every format, at ROWS (60,000) and at ten times as many.
# Fails if a peak exceeds its plan, or grows by over 5%.
# shellcheck source=benchmarks/common.sh
source "$(dirname "$0")/common.sh"

install_packages zstd xz-utils
rows=${1:-60000}
seed=$(generate criteo "$rows" 1)
work=$(mktemp -d "$data/formats-XXXXXX")
trap 'rm -r "$work"' EXIT

repeat() { # TIMES FILE
  for ((i = 0; i < $1; ++i)); do cat "$2"; done
}

# Counts become values, and categories indices of their own.
as_sparse() { # HAS_FIELDS
  awk -F '\t' -v has_fields="$1" '{
    line = $1
    for (i = 2; i <= NF; ++i) {
      if ($i == "") continue
      if (i > 14 && !((i, $i) in index_of)) index_of[i, $i] = 14 + ++indices
      line = line " " (has_fields ? i - 1 ":" : "") (i <= 14 ? i - 1 ":" $i : index_of[i, $i] ":1")
    }
    print line
  }' "$seed"
}

as_json_lines() {
  awk -F '\t' '{
    line = "{\"label\":" $1
    for (i = 2; i <= NF; ++i) line = line (i <= 14 ? ",\"I" i - 1 "\":" ($i == "" ? "null" : $i) : ",\"C" i - 14 "\":\"" $i "\"")
    print line "}"
  }' "$seed"
}

summarize() { # FORMAT TIMES
  local file=$work/rows input=/dev/null flags=(--format criteo)
  case $1 in
    tsv) repeat "$2" "$seed" >"$file" ;;
    gzip) repeat "$2" "$seed" | gzip -1 >"$file" ;;
    zstd) repeat "$2" "$seed" | zstd -q >"$file" ;;
    xz) repeat "$2" "$work/xz" >"$file" ;;
    jsonl) repeat "$2" "$work/jsonl" >"$file" ;;
    utf-16) repeat "$2" "$seed" | iconv -t UTF-16 >"$file" ;;
    pipe) repeat "$2" "$seed" >"$file" && input=$file file=- ;;
    libsvm | libffm) repeat "$2" "$work/$1" >"$file" && flags=() ;;
    parquet-file) write_parquet "$seed" 10000 "$2" "$file" ;;
    parquet-folder)
      file=$work/folder-$2 && mkdir "$file" && write_parquet "$seed" 10000 1 "$file/0"
      for ((part = 1; part < $2; ++part)); do cp "$file/0" "$file/$part"; done
      ;;
  esac
  build/bin/tessera train --train-files "$file" "${flags[@]}" --model-type wide --hash-buckets 1000 --device cpu \
    --epochs 1 --train-batch-size 1024 --checkpoint-steps 0 --spill-dir "$work" --json --verbosity error < <(cat "$input")
}

as_sparse 0 >"$work/libsvm"
as_sparse 1 >"$work/libffm"
as_json_lines >"$work/jsonl"
xz -1 <"$seed" >"$work/xz"
formats=(tsv gzip zstd xz utf-16 pipe jsonl libsvm libffm)
if tools/build.sh write_parquet &>/dev/null; then
  formats+=(parquet-folder parquet-file)
else
  echo "There is no Arrow, so no Parquet." >&2
fi

print_row "format;peak MiB;at 10x;planned MiB;rows/s"
failed=0
for format in "${formats[@]}"; do
  row=$({ summarize "$format" 1 && summarize "$format" 10; } | jq -rs "$helpers"'map(.memory.host) as [$few, $many] |
    "\($few.peak | mib);\($many.peak | mib);\($many.planned | mib);\(.[1].rows_per_second | round);" +
    if $many.peak > $many.planned then "over the plan" elif $many.peak > 1.05 * $few.peak then "grows" else "" end')
  print_row "$format;$row"
  [[ $row == *';' ]] || failed=1
done
exit $failed
