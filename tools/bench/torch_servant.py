"""A rank that measures PyTorch on request: torch_servant.py FOLDER_OF_PIPES"""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

# An all-reduce in place multiplies the gradients by the number of ranks, a power of two. Each
# update allows for that, which is exact, and they are written again, off the clock, long before
# they would overflow.
STEPS_BETWEEN_WRITES = 32


def version() -> dict[str, object]:
    return {"version": torch.__version__}


@functools.cache
def problem(elements: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The initial weights, and what each step takes off them."""
    index = torch.arange(elements)
    return (index % 251).float(), (1 + index % 7).float()


def all_reduce(elements: int, steps: int) -> dict[str, object]:
    initial, descent = problem(elements)
    weights, gradient = initial.clone(), torch.empty(elements)
    seconds = []
    for step in range(steps):
        reductions = step % STEPS_BETWEEN_WRITES
        if reductions == 0:
            torch.mul(descent, 1 + 2 * (dist.get_rank() % 2), out=gradient)
        rate = -0.5 / dist.get_world_size() ** (1 + reductions)
        began = time.perf_counter()
        dist.all_reduce(gradient)
        weights.add_(gradient, alpha=rate)
        seconds.append(time.perf_counter() - began)
    wrong = int((weights != initial - steps * descent).count_nonzero())
    return {"seconds": seconds, "checked": weights.numel(), "wrong": wrong}


def save(elements: int, path: str) -> dict[str, object]:
    state = {"weights": torch.arange(elements, dtype=torch.float32)}
    began = time.perf_counter()
    # By name it writes from C++, which is faster than through a Python file.
    torch.save(state, path)
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    return {"seconds": time.perf_counter() - began}


def main() -> None:
    functions: dict[str, Callable[..., dict[str, object]]]
    functions = {"version": version, "all_reduce": all_reduce, "save": save}
    dist.init_process_group("gloo")
    folder, rank = Path(sys.argv[1]), dist.get_rank()
    with (
        (folder / f"requests-{rank}").open() as requests,
        (folder / f"answers-{rank}").open("w") as answers,
    ):
        for line in requests:
            name, arguments = json.loads(line)
            print(json.dumps(functions[name](**arguments)), file=answers, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
