"""Runs a script as one rank: torch_launch.py STORE RANKS RANK SCRIPT [ARGUMENT ...]

It stands in for torchrun, which listens on every interface, and would add the seconds of its own
start to PyTorch's times. The ranks meet through the file STORE.
"""

import functools
import runpy
import sys
from pathlib import Path

import torch.distributed as dist

if __name__ == "__main__":
    _, store, ranks, rank, *sys.argv = sys.argv
    dist.init_process_group = functools.partial(
        dist.init_process_group,
        init_method=f"file://{store}",
        world_size=int(ranks),
        rank=int(rank),
    )
    sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
