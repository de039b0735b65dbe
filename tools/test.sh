#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test.
set -euo pipefail

readonly usage="Usage: tools/test.sh [release|asan|tsan] [-DOPTION=VALUE ...]"

cd "$(dirname "${BASH_SOURCE[0]}")/.."

build=build
for argument in "$@"; do
  case $argument in
    release) build=build ;;
    asan | tsan) build=build-$argument ;;
    -D*) ;;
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

tools/install_deps.sh test
# Python itself is not built with a sanitizer, so it cannot load an extension that is.
options=(-DPAWL_TESTS=ON)
suite=(tests/cluster)
if [[ $build == build ]]; then
  options+=(-DPAWL_PYTHON=ON "-DPython_EXECUTABLE=$PWD/.venv/bin/python")
else
  suite+=(--ignore tests/cluster/python)
  export ARROW_DEFAULT_MEMORY_POOL=system  # A sanitizer cannot see into Arrow's own allocator.
fi
tools/build.sh "${options[@]}" "$@"

export TSAN_OPTIONS="halt_on_error=1 suppressions=$PWD/tests/tsan.supp ${TSAN_OPTIONS:-}"
status=0
ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
PAWL_BUILD=$PWD/$build .venv/bin/python -m pytest -q -n auto --maxprocesses 4 "${suite[@]}" ||
  status=1
exit "$status"
