#!/usr/bin/env bash
# Installs the Python package in a new environment outside the checkout, and has it train and predict.
#
#   wheel.sh WHEEL|git+URL [MODULE...]    each MODULE, such as torch, is installed too, and imported before and after it
set -euo pipefail
package=$1
[[ $package == git+* ]] || package=$(realpath "$package")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv environment
PATH=$scratch/environment/bin:$PATH
pip install --quiet --disable-pip-version-check "$package" "${@:2}"

cat >train.py <<'END'
import pyarrow as pa, pyarrow.parquet as pq, tessera
rows = pa.table({"color": ["red", "blue"] * 500, "label": [1, 0] * 500})
pq.write_table(rows, "rows.parquet")
tessera.train(train_files="rows.parquet", job_dir="job", device="cpu", restart=True)
assert tessera.load("job").predict(rows[:2]).tolist() == [1, 0]
END
python train.py
for module in "${@:2}"; do
  python -c "import $module, train"
  python -c "import train, $module, importlib; importlib.reload(train)"
done
tessera --version
tessera eval --model job --files rows.parquet --device cpu | grep 'AUC 1'

# A wheel takes nothing from the system but the runtimes of C and C++, zlib, and NVIDIA's libraries.
[[ $package == *.whl ]] || exit 0
find environment/lib/*/site-packages/tessera/{bin,lib} -type f \( -name tessera -o -name '*.so*' \) -exec ldd {} + >libraries
allowed='lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|cu[a-zA-Z]*|nccl)\.so'
if grep '=>' libraries | grep -vF "$scratch" | grep -vE "$allowed"; then exit 1; fi
