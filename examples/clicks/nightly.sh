#!/usr/bin/env bash
# Trains on the days that are new, and writes what serving needs to runs/serving/: the whole model
# the first time, and then a delta. Arguments are overrides.
#
#   python3 examples/clicks/make_data.py 1 && examples/clicks/nightly.sh
#   python3 examples/clicks/make_data.py 2 && examples/clicks/nightly.sh
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
PATH=$PATH:$PWD/../../build/bin

pawl run job.toml "$@"
newest=$(pawl ckpt list runs/job | awk 'END { print $1 }')

# The run prunes its checkpoints, so the one that was last exported is kept here, as hard links.
mkdir -p runs/serving runs/exported
last=$(find runs/exported -mindepth 1 -maxdepth 1 -name 'step-*' | sort -V | tail -n 1)
if [[ $last == "runs/exported/step-$newest" ]]; then
  echo "Nothing is new since step $newest"
  exit 0
fi
rm -rf runs/exported/next
cp -al "runs/job/checkpoints/step-$newest" runs/exported/next
if [[ -z $last ]]; then
  pawl ckpt export runs/exported/next --out "runs/serving/model-$newest.safetensors"
else
  pawl ckpt export runs/exported/next --since "$last" --out "runs/serving/delta-$newest.safetensors"
fi
mv runs/exported/next "runs/exported/step-$newest"
[[ -z $last ]] || rm -r "$last"
