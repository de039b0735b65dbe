#!/usr/bin/env bash
# Installs what is missing, builds Pawl's programs, and trains the Fashion-MNIST example.
set -euo pipefail

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  echo "Usage: tools/quickstart.sh [section.key=value ...]
Installs what is missing, builds, and trains examples/fashion_mnist.toml with these overrides.
Without root, first activate the conda environment in environment.yml; see docs/install.md."
  exit 0
fi

# The current folder stays, because paths in overrides start there.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

"$root/tools/install_deps.sh" no-parquet

# Package lists of its own are fresh, and need no root.
unpack_data() (
  stage=$(mktemp -d)
  trap 'rm -rf "$stage"' EXIT
  apt=(apt-get -qq -o "Dir::State::Lists=$stage" -o Dir::Cache::pkgcache=
    -o Dir::Cache::srcpkgcache= -o "APT::Sandbox::User=$(id -un)")
  echo "Unpacking Debian's dataset-fashion-mnist into $data"
  cd "$stage" && "${apt[@]}" update && "${apt[@]}" download dataset-fashion-mnist &&
    dpkg-deb --extract ./*.deb . && mv ".$installed_data"/*-ubyte.gz "$data"
)

job=("$root/examples/fashion_mnist.toml")
installed_data=/usr/share/datasets/fashion-mnist
if [[ ! -d $installed_data ]]; then
  data=$root/build/fashion-mnist
  mkdir -p "$data"
  for file in {train,t10k}-{images-idx3,labels-idx1}-ubyte.gz; do
    [[ -f $data/$file ]] || { command -v apt-get >/dev/null && unpack_data; } || {
      echo "error: there is no $file in $data. Put Fashion-MNIST's four files there, from" >&2
      echo "https://github.com/zalandoresearch/fashion-mnist, and run this again." >&2
      exit 1
    }
  done
  sed "s|$installed_data/||" "${job[0]}" >"$data/job.toml"
  echo "Use $data/job.toml in place of examples/fashion_mnist.toml"
  job=("$data/job.toml" "run.dir=$root/examples/runs/fashion_mnist")
fi

options=()
pkg-config --exists gmock || options+=(-DPAWL_TESTS=OFF)
"$root/tools/build.sh" "${options[@]}" pawl ps_server worker
exec "$root/build/bin/pawl" run "${job[@]}" "$@"
