#!/usr/bin/env bash
# Runs a fuzz target on its first inputs, which it writes into a temporary folder. The arguments go before that folder.
#
#   with_seeds.sh PATH/fuzz_TARGET [ARGUMENT...]
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")

# Each seed_ function writes its target's first inputs into the current directory.
seed_address() {
  local address n=0
  for address in 10.0.0.1 010.001.255.000 ::1 '[2001:db8::8:800:200c:417a]' fe80::1%eth0 ::ffff:1.2.3.4 \
    1:2:3:4:5:6:7:8; do
    n=$((n + 1))
    printf %s "$address" >$n
  done
}

seed_cells() {
  local cell n=0
  for cell in 2024-01-31T13:05:00.5+01:00 '[31/Jan/2024:06:05:00 -0700]' '1/2/24 1:05 PM' 14102100 '(€1.234,50)' '12 %' 1e+05 \
    '["a", null, "\ud83d\ude00"]' "[np.str_('a') 'b']" '{"a": 0.5, b: 2}' 'a b:1|c:2' '(5,[0,3],[0.5,1])' 'Köln, 東京'; do
    n=$((n + 1))
    printf %s "$cell" >$n
  done
}

seed_ranges() {
  printf '\xef\xbb\xbfnetwork,name\r\n10.0.0.0/8,"a, b"\r\n10.1.0.0/16,c\r\n::/0,d\r\n' >blocks
  printf '# Ends\n1.0.0.0\t1.0.0.255\t13335\n2001:db8::  2001:db8::ffff  x\n0.0.0.0;255.255.255.255;\n' >ends
  gzip -k blocks
  head -c 20 /dev/zero >stored
}

seed_checkpoint() {
  local fixture file
  for fixture in "$root"/tests/fixtures/*/; do
    [[ -f $fixture/model.txtpb && -f $fixture/rows.csv ]] || continue
    {
      tail -n +2 "$fixture/model.txtpb"
      for file in "$fixture"/{rows.csv,ranges.txt} "$fixture"/*.bin; do
        printf '\n--next file--\n'
        [[ ! -f $file ]] || cat "$file"
      done
    } >"$(basename "$fixture")"
  done
}

seed_text() {
  local i text choices
  echo 'label,x,city,tags,ip' >csv
  for i in {1..40}; do
    echo "$((i % 2)),$i.5e-1,\"Zürich, \"\"$((i % 3))\"\"\",a|b$((i % 5)),10.0.$i.1" >>csv
    echo "$((i % 2 * 2 - 1)) qid:$((i / 9)) $i:1 $((i + 7)):-0.25 # row $i" >>libsvm
    echo "$((i % 2)) 0:$i:1 $((i % 3 + 1)):$((i + 50)):0.5" >>libffm
    echo "$((i % 2)):0.$i $i:1" >>weighted
    echo "{\"label\":$((i % 2)),\"u\":{\"t\":\"2024-01-$((i % 28 + 1))\"},\"v\":[0.$i,null],\"m\":{\"k$i\":1}}" >>jsonl
  done
  printf 'Report\r\n\r\nLabel;x;id;\r\nyes; 1,5 ;007;\r\nno;NA;42.0;\r\nno;2;"a\nb";' >excel
  printf '\tlabel\tx\r0\t1\t2\r1\t0\t\r' >pandas
  iconv -f UTF-8 -t UTF-16 csv >utf-16
  iconv -f UTF-8 -t UTF-16BE excel >utf-16be
  iconv -f UTF-8 -t WINDOWS-1252 csv >windows-1252
  printf '\xef\xbb\xbf' | cat - csv >marked
  printf '#separator \\x09\n#unset_field\t-\n#fields\tlabel\tx\n1\t-\n0\ta b\n#close\n' >zeek
  printf 'label|x\n1|"a \\"b\\""\nlabel|x\n0|c\n' >spark
  gzip -k csv
  zstd -q libsvm
  for text in *; do
    for choices in 00 06 23; do printf %b "\\x$choices" | cat - "$text" >"$text-$choices"; done
    rm "$text"
  done
}

seeds=$(mktemp -d)
trap 'rm -r "$seeds"' EXIT
(cd "$seeds" && "seed_${1##*/fuzz_}")
"$@" "$seeds"
