#!/usr/bin/env bash
# Trains on the days that are new, and writes what serving needs to runs/serving/: the whole model
# the first time, and then a delta. Arguments are overrides, but not of run.dir or checkpoint.store.
#
#   python make_data.py 1 && ./nightly.sh
#   python make_data.py 2 && ./nightly.sh
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

pawl run job.toml "$@"
read -r step _ _ digest _ < <(pawl ckpt list runs/job | tail -n 1)
newest=$step-${digest:0:8}

# The run prunes its checkpoints, so the one that was last exported is kept here, as hard links.
mkdir -p runs/serving runs/exported
last=$(find runs/exported -mindepth 1 -maxdepth 1 -name '[0-9]*' -printf '%f\n' | sort -n | tail -n 1)
if [[ $last == "$newest" ]]; then
  echo "Nothing is new since step $step"
  exit 0
fi
rm -rf runs/exported/next
cp -al "runs/job/checkpoints/step-$step" runs/exported/next
if [[ -z $last ]]; then
  pawl ckpt export runs/exported/next --out "runs/serving/model-$newest.safetensors"
else
  pawl ckpt export runs/exported/next --since "runs/exported/$last" \
    --out "runs/serving/delta-$last-to-$newest.safetensors"
fi
mv runs/exported/next "runs/exported/$newest"
[[ -z $last ]] || rm -r "runs/exported/$last"
