#!/usr/bin/env bash
# Builds a consumer outside the checkout, and has it train and predict.
#
#   check.sh BUILD_DIR prefix|TGZ|DEB   against a copy that is installed, or unpacked, and then moved
#   check.sh BUILD_DIR git              fetching the commit that is checked out, which takes a whole build
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
build=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$project/tests/package/consumer" .

consume() {
  cmake -S consumer -B consumer/build -G Ninja "$@"
  cmake --build consumer/build --target consumer
  consumer/build/consumer | tee said
}

case $2 in
  git)
    consume -DTESSERA_URL="file://$project" -DTESSERA_TAG="$(git -C "$project" rev-parse HEAD)" \
      -DCMAKE_BUILD_TYPE=Release "${@:3}"
    exit
    ;;
  prefix) cmake --install "$build" --prefix "$scratch/installed/here" ;;
  *)
    cpack --config "$build/CPackConfig.cmake" -G "$2" -B packages
    mkdir installed
    if [[ $2 == DEB ]]; then dpkg-deb --extract packages/*.deb installed; else tar -xf packages/*.tar.gz -C installed; fi
    ;;
esac
mv installed/* "moved copy"
consume -DCMAKE_PREFIX_PATH="$scratch/moved copy"

# The program and the library find the plug-ins that were built, and nothing leads back to the build.
diff <("$build/bin/tessera" --version) <("moved copy/bin/tessera" --version)
diff said <("$build/bin/tessera" --version | sed -n 2,3p)
ldd "moved copy"/bin/* "moved copy"/lib/*.so "moved copy"/lib/tessera/*.so* >libraries 2>&1 || true
if grep -F -e "$build" -e "$("$project/tools/arrow.sh" --where)" -e 'not found' libraries; then exit 1; fi
# Only the API shows: no symbol of the engine, and no header of another library.
if nm -DC --defined-only "moved copy/lib/libtessera.so" | grep -vE ' (tessera::|Tessera)[A-Z]'; then exit 1; fi
if grep -rh '#include' "moved copy/include" | grep -vE '<[a-z_.]+>|"tessera/'; then exit 1; fi
# shellcheck disable=SC2016
sed -n '/^```c$/,/^```$/{/^```/!p}' "$project/docs/library.md" >manual.c
cc -std=c99 -Wall -Wextra -Wpedantic -Werror -I"moved copy/include" manual.c -L"moved copy/lib" -ltessera -o manual
LD_LIBRARY_PATH="moved copy/lib" ./manual | grep '"status": *"finished"'
"moved copy/bin/tessera" predict --model export --files train.csv --device cpu --out predictions.csv
