#!/usr/bin/env bash
# Checks the format of all code, and lints it. Every check runs, whichever fail.
set -euo pipefail

readonly usage="Usage: tools/lint.sh [FOLDER ...]
With folders, given from the repository's root, clang-tidy checks only those."

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  echo "$usage"
  exit 0
fi

cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools/install_deps.sh lint
# clang-tidy needs the compile commands and the generated headers.
tools/build.sh lint pawl_proto >/dev/null

# files REGEX: the files whose names end in a dot and that.
files() {
  find . -regextype posix-extended \( -path './build*' -o -path './.*' -o -name runs \) -prune \
    -o -type f -regex ".*\.($1)" -print | sort
}
mapfile -t formatted < <(files 'h|cc|cu')
mapfile -t scripts < <(files sh)
mapfile -t python_sources < <(files 'py|pyi' | grep -v '^\./\(tests\|examples\)/')

# Debian's fmt has fmt::join in format.h too, but conda-forge's does not.
includes_fmt_ranges() {
  local lacking
  lacking=$(grep -l 'fmt::join' "${formatted[@]}" | xargs grep -L '<fmt/ranges.h>')
  [[ -z $lacking ]] || { echo "error: include <fmt/ranges.h> in $lacking" >&2 && false; }
}

failed=()
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}
check clang-format clang-format --dry-run --Werror "${formatted[@]}"
check "the header of fmt::join" includes_fmt_ranges
check shellcheck shellcheck .ci/run "${scripts[@]}"
check "ruff format" .venv/bin/python -m ruff format --check .
check "ruff check" .venv/bin/python -m ruff check .
check mypy .venv/bin/python -m mypy "${python_sources[@]}"
# One at a time, because their scripts have the same names.
for example in examples/*/train.py; do
  check "mypy $example" .venv/bin/python -m mypy "$(dirname "$example")"
done
check clang-tidy .venv/bin/python tools/tidy.py build-lint "$@"

if ((${#failed[@]} > 0)); then
  printf 'error: %s failed\n' "${failed[@]}" >&2
  exit 1
fi
