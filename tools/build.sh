#!/usr/bin/env bash
# Configures and builds one of the presets in CMakePresets.json.
set -euo pipefail

readonly usage="Usage: tools/build.sh [release|asan|tsan|fuzz|lint] [-DOPTION=VALUE ...] [TARGET ...]
Builds in build/, or in build-PRESET/. The default is every target of release."

cd "$(dirname "${BASH_SOURCE[0]}")/.."

preset=release
options=()
targets=()
for argument in "$@"; do
  case $argument in
    release | asan | tsan | fuzz | lint) preset=$argument ;;
    -D*) options+=("$argument") ;;
    -h | --help)
      echo "$usage"
      exit 0
      ;;
    -*)
      echo "$usage" >&2
      exit 2
      ;;
    *) targets+=(--target "$argument") ;;
  esac
done

# Unlike a preset's generator, this one yields to a folder that is already configured.
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
cmake --preset "$preset" --log-level=WARNING "${options[@]}"
cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "${targets[@]}"
