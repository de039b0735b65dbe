#!/usr/bin/env bash
# Installs what is missing, builds, and runs the benchmark. --help lists its sections and options.
set -euo pipefail

# The current folder stays, because paths in options start there.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PYTHONPATH=$root/tools${PYTHONPATH:+:$PYTHONPATH}

for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then exec python3 -P -m bench --help; fi
done

"$root/tools/install_deps.sh" bench
options=(-DPAWL_PYTHON=ON "-DPython_EXECUTABLE=$root/.venv/bin/python")
pkg-config --exists gmock || options+=(-DPAWL_TESTS=OFF)
"$root/tools/build.sh" "${options[@]}" pawl ps_server worker pawl_python pawl_bench
exec "$root/.venv/bin/python" -P -m bench "$@"
