#!/usr/bin/env bash
# Builds the libFuzzer targets, and runs them side by side.
set -euo pipefail

readonly all=(cache csv events idx job libsvm manifest records safetensors wire)
readonly usage="Usage: tools/fuzz.sh [SECONDS] [TARGET ...]
The targets are: ${all[*]}.
The default is all of them for 60 seconds. Each keeps its corpus, its log and any input that failed
in build-fuzz/fuzz/TARGET/, and goes on from that corpus the next time."

cd "$(dirname "${BASH_SOURCE[0]}")/.."

seconds=60
targets=()
for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then
    echo "$usage"
    exit 0
  elif [[ $argument =~ ^[1-9][0-9]*$ ]]; then
    seconds=$argument
  elif [[ $argument =~ ^[a-z]+$ && " ${all[*]} " == *" $argument "* ]]; then
    targets+=("$argument")
  else
    echo "$usage" >&2
    exit 2
  fi
done
((${#targets[@]} > 0)) || targets=("${all[@]}")

tools/install_deps.sh fuzz
tools/build.sh fuzz
build-fuzz/bin/fuzz_seeds build-fuzz/fuzz

# Short stacks make allocation cheap. A replay without this shows them whole.
export ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=2:quarantine_size_mb=32}
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
declare -A running
trap 'kill "${running[@]}" 2>/dev/null || true' EXIT
for target in "${targets[@]}"; do
  folder=build-fuzz/fuzz/$target
  flags=(-max_total_time="$seconds" -max_len=4096 -len_control=10 -timeout=20 -malloc_limit_mb=256
    -print_final_stats=1 -artifact_prefix="$folder/")
  [[ ! -f $folder/dictionary ]] || flags+=(-dict="$folder/dictionary")
  "build-fuzz/bin/fuzz_$target" "${flags[@]}" "$folder/corpus" &>"$folder/log" &
  running[$target]=$!
done

# last PREFIX: what follows its last occurrence in the log.
last() { sed -n "s|.*$1 *\([^ ]*\).*|\1|p" "$log" | tail -n 1; }

status=0
readonly row='%-12s %11s %7s %9s  %s\n'
# shellcheck disable=SC2059
printf "$row" target executions edges features result
for target in "${targets[@]}"; do
  log=build-fuzz/fuzz/$target/log
  result="nothing found"
  if ! wait "${running[$target]}"; then
    result="FAILED: see $log; replay with build-fuzz/bin/fuzz_$target $(last 'Test unit written to')"
    status=1
  fi
  unset "running[$target]"
  # shellcheck disable=SC2059
  printf "$row" "$target" "$(last number_of_executed_units:)" "$(last ' cov:')" "$(last ' ft:')" \
    "$result"
done
exit "$status"
