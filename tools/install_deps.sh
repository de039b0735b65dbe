#!/usr/bin/env bash
# Installs whatever is missing of Pawl's dependencies, and nothing else.
set -euo pipefail

readonly usage="Usage: tools/install_deps.sh [no-parquet] [test] [lint] [bench] [fuzz] [browser] [schedulers]
Installs the Debian packages that building needs, and unless 'no-parquet' is given, unpacks Apache
Arrow from PyPI into .deps.
'test', 'lint' and 'bench' add those tools,
and a .venv with PyTorch. 'fuzz' adds clang and libFuzzer. 'browser' adds Chromium, for the tests
of 'pawl report'. 'schedulers' unpacks Slurm, Kubernetes and Compose into .venv for the tests of
'pawl launch', and sets up no service.
Without root, use the conda environment in environment.yml instead."
readonly without_root="Without root, conda-forge has all that building needs (see docs/install.md):
  micromamba create -f environment.yml && micromamba activate pawl"

cd "$(dirname "${BASH_SOURCE[0]}")/.."

packages=(
  build-essential ccache cmake cppzmq-dev dataset-fashion-mnist libabsl-dev libfmt-dev
  libgoogle-glog-dev libhwy-dev libprotobuf-dev librocksdb-dev libsodium-dev libtomlplusplus-dev
  libxxhash-dev libzmq3-dev ninja-build nlohmann-json3-dev pkg-config protobuf-compiler zlib1g-dev
  libgflags-dev libisal-dev libzstd-dev prometheus-cpp-dev pybind11-dev python3-dev python3-venv
)
python_packages=()
wheels=()
peers=(torchft-nightly vowpalwabbit)
[[ $(uname -m) != x86_64 ]] || peers+=(fbgemm-gpu-cpu)
schedulers=
s3_server=
parquet=yes
tools=
for purpose in "$@"; do
  [[ $purpose == no-parquet ]] || tools=yes
  case $purpose in
    no-parquet) parquet= ;;
    test)
      packages+=(libgmock-dev libgtest-dev libfaketime patchelf git xz-utils)
      packages+=(fuse3 iproute2 nftables rclone)
      python_packages+=(matplotlib numpy pytest pytest-xdist safetensors tensorboard torch)
      python_packages+=(accelerate ipykernel lightning)
      python_packages+=(bitsandbytes datasets peft torchdata transformers)
      python_packages+=(accelerate mlflow-skinny)
      python_packages+=(duckdb pandas polars pyarrow)
      python_packages+=(onnx onnxruntime onnxscript scikit-learn "${peers[@]}")
      s3_server=yes
      wheels=(auditwheel numpy patchelf pyarrow pybind11 scikit-build-core)
      ;;
    lint)
      packages+=(clang-format clang-tidy-22 libclang-rt-22-dev libgmock-dev libgtest-dev shellcheck)
      python_packages+=(matplotlib mypy numpy ruff scikit-build-core torch)
      ;;
    bench)
      packages+=(iproute2 rclone)
      python_packages+=(matplotlib numpy pyarrow torch "${peers[@]}")
      s3_server=yes
      ;;
    fuzz) packages+=(clang libclang-rt-dev libgmock-dev libgtest-dev llvm) ;;
    schedulers)
      packages+=(iproute2 openssl)
      python_packages+=(pytest)
      schedulers=$PWD/.venv/schedulers
      ;;
    browser) packages+=(chromium fonts-liberation) ;;
    -h | --help)
      echo "$usage"
      exit 0
      ;;
    *)
      echo "$usage" >&2
      exit 2
      ;;
  esac
done

pkg-config --exists openblas 2>/dev/null || packages+=(libopenblas-serial-dev)
# conda-forge's PyTorch for the CPU is a small fraction of the size of PyPI's.
conda=$(type -P micromamba mamba conda | head -n 1) || true

install_missing_packages() {
  local package missing=() sudo=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query --status "$package" 2>/dev/null) == *' ok installed'* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID == 0)); then
    echo "Installing ${missing[*]}"
  elif command -v sudo >/dev/null && echo "Using sudo to install ${missing[*]}" && sudo true; then
    sudo=(sudo)
  else
    echo "error: installing packages needs root. As root, run: apt-get install ${missing[*]}" >&2
    echo "$without_root" >&2
    exit 1
  fi
  "${sudo[@]}" apt-get update -qq || echo "warning: going on with the old package lists" >&2
  # Without a terminal of its own, dpkg's errors stay apart from its hundreds of lines of progress.
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    -o DPkg::Lock::Timeout=120 -o DPkg::Use-Pty=0 "${missing[@]}" >/dev/null || {
    echo "error: cannot install the packages. $without_root" >&2
    exit 1
  }
}

# cmake/dependencies.cmake knows such an environment by the same sign.
if [[ -z $tools && -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/include/rocksdb ]]; then
  echo "Using the libraries of the conda environment $CONDA_PREFIX"
  parquet=
elif command -v apt-get >/dev/null; then
  install_missing_packages
else
  echo "warning: there is no apt-get; install the equivalents of: ${packages[*]}" >&2
  echo "$without_root" >&2
fi

# Debian has no Arrow. Of the pyarrow wheel, cmake/arrow.cmake needs the headers and three libraries.
unpack_arrow() (
  mkdir -p .deps
  stage=$(mktemp -d .deps/stage.XXXXXX)
  trap 'rm -rf "$stage"' EXIT
  echo "Unpacking Apache Arrow from PyPI into .deps"
  python3 -m venv "$stage/venv" &&
    PIP_ROOT_USER_ACTION=ignore "$stage/venv/bin/pip" install --quiet --disable-pip-version-check \
      --no-deps --no-compile --only-binary :all: --target "$stage/wheel" "$1" &&
    mkdir "$stage/pyarrow" && echo "$1" >"$stage/pyarrow/version" &&
    mv "$stage"/wheel/pyarrow/{include,libarrow.so.*,libarrow_s3.so.*,libparquet.so.*} "$stage/pyarrow" &&
    rm -rf .deps/pyarrow && mv "$stage/pyarrow" .deps/pyarrow
)
if [[ -n $parquet ]]; then
  arrow=$(grep '^pyarrow==' requirements-dev.txt)
  { grep -qsxF "$arrow" .deps/pyarrow/version && compgen -G '.deps/pyarrow/libarrow_s3*' >/dev/null; } ||
    unpack_arrow "$arrow" ||
    echo "warning: cannot get $arrow, so the build may be unable to use Parquet and S3" >&2
fi

if ((${#python_packages[@]} > 0)); then
  if ! .venv/bin/python -m pip --version &>/dev/null; then
    rm -rf .venv
    if [[ -n $conda ]]; then
      echo "Installing Python and PyTorch from conda-forge into .venv"
      "$conda" create --quiet --yes --prefix "$PWD/.venv" --override-channels \
        --channel conda-forge python=3.11 pip pytorch-cpu=2.13 numpy safetensors >/dev/null
    else
      echo "Installing PyTorch from PyPI into .venv; with micromamba or conda it is far smaller"
      python3 -m venv .venv
    fi
  fi
  PIP_ROOT_USER_ACTION=ignore .venv/bin/python -m pip install --quiet --disable-pip-version-check \
    --constraint requirements-dev.txt "${python_packages[@]}"
fi

# Installing its package would start a server.
unpack_promtool() (
  stage=$(mktemp -d)
  trap 'rm -rf "$stage"' EXIT
  target=$PWD/.venv/bin/promtool
  cd "$stage" && apt-get download -qq -o "APT::Sandbox::User=$(id -un)" prometheus &&
    dpkg-deb --extract prometheus_*.deb . && mv usr/bin/promtool "$target"
)
if ((${#wheels[@]} > 0)) && [[ ! -x .venv/bin/promtool ]]; then
  unpack_promtool || echo "warning: there is no promtool, so its test will be skipped" >&2
fi

if [[ -n $s3_server && ! -x .venv/stores/bin/weed ]]; then
  if [[ -n $conda ]]; then
    echo "Installing SeaweedFS, an S3 server, from conda-forge into .venv/stores"
    "$conda" create --quiet --yes --prefix "$PWD/.venv/stores" --override-channels \
      --channel conda-forge seaweedfs=4.18 >/dev/null
  else
    echo "warning: there is no conda, so the tests on S3 will be skipped" >&2
  fi
fi

# The tests of the package build and install it from these, with no network.
if ((${#wheels[@]} > 0)); then
  download=(.venv/bin/python -m pip download --quiet --disable-pip-version-check
    --constraint requirements-dev.txt --dest .venv/wheels "${wheels[@]}")
  "${download[@]}" --no-index --find-links .venv/wheels &>/dev/null || "${download[@]}"
fi

# Installing these packages would add users and start daemons, so they are only unpacked.
unpack_slurm() (
  wanted=(munge slurm-client slurm-wlm-basic-plugins slurmctld slurmd)
  mkdir -p "$schedulers"
  stage=$(mktemp -d "$schedulers/stage.XXXXXX")
  trap 'rm -rf "$stage"' EXIT
  cd "$stage"
  # Package lists of its own are fresh, and need no root.
  mkdir -p lists/partial
  apt=(apt-get -qq -o "Dir::State::Lists=$stage/lists" -o Dir::Cache::pkgcache=
    -o Dir::Cache::srcpkgcache= -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  mapfile -t libraries < <("${apt[@]}" install --simulate --no-install-recommends "${wanted[@]}" |
    awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
  "${apt[@]}" download "${wanted[@]}" "${libraries[@]}"
  for package in *.deb; do dpkg-deb --extract "$package" slurm; done
  mv slurm "$schedulers/slurm"
)

if [[ -n $schedulers && ! -d $schedulers/slurm ]]; then
  if command -v apt-get >/dev/null; then
    echo "Unpacking Slurm into $schedulers"
    unpack_slurm
  else
    echo "warning: there is no apt-get, so the tests on Slurm will be skipped" >&2
  fi
fi
if [[ -n $schedulers && ! -x $schedulers/containers/bin/kube-apiserver ]]; then
  if [[ -n $conda ]]; then
    echo "Installing Kubernetes and Compose from conda-forge into $schedulers"
    "$conda" create --quiet --yes --prefix "$schedulers/containers" --override-channels \
      --channel conda-forge bubblewrap docker-compose etcd kubernetes-client=1.34 \
      kubernetes-server=1.34 >/dev/null
  else
    echo "warning: there is no conda, so the tests on Kubernetes and Compose will be skipped" >&2
  fi
fi
