# shellcheck shell=bash
# Sourced by the other scripts.

# Installs those of the given Debian packages that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not a Debian system, so nothing is installed. The equivalents of these are needed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || {
      echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    }
    as_root=(sudo)
  fi
  echo "Installing missing packages${as_root[*]:+ with sudo}: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Those without which the program cannot be built.
# shellcheck disable=SC2034
program_packages=(g++ cmake ninja-build ccache protobuf-compiler libprotobuf-dev libabsl-dev libhwy-dev libxxhash-dev
  libfast-float-dev zlib1g-dev libisal-dev libzstd-dev libcli11-dev nlohmann-json3-dev libyaml-cpp-dev
  libbz2-dev liblzma-dev libminizip-dev libsimdjson-dev libutf8proc-dev libboost-dev)

# Prints a line for each GPU of this machine, such as 90 for sm_90.
gpu_generations() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -nE 's/^([0-9]+)\.([0-9])$/\1\2/p' || true
}
