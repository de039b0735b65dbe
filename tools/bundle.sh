#!/usr/bin/env bash
# Packs the built programs and tests, the shared libraries that they need, the Python package and the
# GPU checks, for a host where nothing can be installed. The archive runs wherever it is unpacked.
set -euo pipefail

readonly usage="Usage: tools/bundle.sh [BUILD_DIR [ARCHIVE]]
Defaults: build, and BUILD_DIR/pawl.tar.xz.
PAWL_BUNDLE_LIMIT_MIB (default 50) is the size that the archive must stay under."

fail() {
  echo "error: $1" >&2
  exit "${2:-1}"
}

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  echo "$usage"
  exit 0
fi
[[ $# -le 2 && ${1:-} != -* ]] || fail "$usage" 2

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${1:-$root/build}
archive=${2:-$build/pawl.tar.xz}
limit_mib=${PAWL_BUNDLE_LIMIT_MIB:-50}

for tool in patchelf strip xz; do
  command -v "$tool" >/dev/null || fail "$tool is not installed"
done
[[ -d $build/bin ]] || fail "$build/bin does not exist; build first" 2
mapfile -t programs < <(find "$build/bin" -maxdepth 1 -type f -executable | sort)
[[ ${#programs[@]} -gt 0 ]] || fail "$build/bin holds no programs; build first" 2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
tree=$stage/pawl
mkdir -p "$tree"/{bin,lib,tools/gpu_bench}
cp "$root"/tools/gpu_bench/*.py "$tree/tools/gpu_bench/"
cp -r "$root/examples" "$tree/"
find "$tree/examples" -name runs -prune -exec rm -rf {} +

# glibc has to match the host's loader, and NVIDIA's libraries the host's driver.
comes_from_host() {
  case $1 in
    libc.so.* | libm.so.* | libmvec.so.* | libdl.so.* | libpthread.so.* | librt.so.*) ;;
    libresolv.so.* | libutil.so.* | libanl.so.*) ;;
    libcuda.so.* | libcudart.so.* | libcublas*.so.* | libnvidia-*) ;;
    *) return 1 ;;
  esac
}

# An RPATH, unlike a RUNPATH, also serves the libraries' own dependencies and comes before
# LD_LIBRARY_PATH, which on a cluster often holds other versions of the same libraries.
pack() {
  local program=$1 copy=$2 rpath=$3 needed name arrow path
  strip -o "$copy" "$program"
  patchelf --remove-rpath "$copy"
  patchelf --force-rpath --set-rpath "$rpath" "$copy"
  needed=$(ldd "$program")
  while read -r name arrow path _; do
    if [[ $arrow != '=>' || -e $tree/lib/$name ]] || comes_from_host "$name"; then continue; fi
    [[ -f $path ]] || fail "$program needs $name, which is not installed"
    install -m 644 "$path" "$tree/lib/$name"
    if [[ -n $(patchelf --print-rpath "$tree/lib/$name") ]]; then
      patchelf --remove-rpath "$tree/lib/$name"
    fi
  done <<<"$needed"
}

for program in "${programs[@]}"; do
  pack "$program" "$tree/bin/$(basename "$program")" "\$ORIGIN/../lib"
done
mkdir "$tree/lib/pawl"
for plugin in lib/pawl/libpawl_{parquet,s3}.so; do
  [[ ! -f $build/$plugin ]] || pack "$build/$plugin" "$tree/$plugin" "\$ORIGIN/.."
done

# Hosts with GPUs often have Python 3.12, which Debian lacks.
build_for_python_312() {
  local headers=$root/.deps/python3.12 conda
  if [[ ! -f $headers/Python.h ]]; then
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    if [[ -z $conda ]]; then
      echo "warning: there is no conda, so the package is only for the build's own Python" >&2
      return
    fi
    "$conda" create --quiet --yes --prefix "$stage/python" --override-channels \
      --channel conda-forge python=3.12 >/dev/null
    mkdir -p "$root/.deps" && cp -rT "$stage/python/include/python3.12" "$headers"
  fi
  cmake --log-level=WARNING "$build" >/dev/null
  cmake --build "$build" --parallel "$(nproc)" --target pawl_python_312 >/dev/null
}

if compgen -G "$build/python/pawl/_native.*.so" >/dev/null; then
  build_for_python_312
  mkdir "$tree/python"
  cp -r "$root/python/pawl" "$tree/python/"
  find "$tree/python" -name __pycache__ -prune -exec rm -rf {} +
  ln -s ../../bin "$tree/python/pawl/bin"
  for module in "$build"/python/{312,pawl}/_native.*.so; do
    [[ ! -f $module ]] || pack "$module" "$tree/python/pawl/$(basename "$module")" "\$ORIGIN/../../lib"
  done
fi

tar -C "$stage" --owner=0 --group=0 --sort=name -c pawl | xz -T0 --x86 --lzma2=preset=3 >"$stage/archive"
bytes=$(stat -c %s "$stage/archive")
size=$(awk -v bytes="$bytes" 'BEGIN { printf "%.1f MiB", bytes / 2^20 }')
((bytes < limit_mib << 20)) || fail "the archive is $size, and must be under $limit_mib MiB"
mv "$stage/archive" "$archive"
echo "$archive: $size, ${#programs[@]} programs; needs $(getconf GNU_LIBC_VERSION) or later"
