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

"$root/tools/install_deps.sh"
options=()
pkg-config --exists gmock || options+=(-DPAWL_TESTS=OFF)
"$root/tools/build.sh" "${options[@]}" pawl ps_server worker
exec "$root/build/bin/pawl" run "$root/examples/fashion_mnist.toml" "$@"
