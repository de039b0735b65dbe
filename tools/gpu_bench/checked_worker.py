"""The worker of check.py: checked_worker.py DEVICE shards|own f32|bf16 [MARK]

The first to make the file MARK kills itself in the middle of a task. At the end it compares its
weights with those that plain PyTorch gets.
"""

import contextlib
import copy
import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

import pawl.torch

STEPS, BATCH, LR = 12, 64, 0.1


def main() -> None:
    _, device, updater, dtype, *mark = sys.argv
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    layers = nn.Linear(99, 1001), nn.Tanh(), nn.Linear(1001, 1001), nn.Tanh(), nn.Linear(1001, 7)
    model = nn.Sequential(*layers).to(device)
    plain, start = copy.deepcopy(model), parameters_to_vector(model.parameters()).detach()
    inputs = torch.randn(STEPS * BATCH, 99).to(device)
    labels = inputs[:, :7].argmax(1)

    optimizer = torch.optim.SGD(model.parameters(), LR) if updater == "own" else None
    with pawl.torch.join(model, samples=len(inputs), optimizer=optimizer) as run:
        for task in run:
            if mark and (task.step, task.slice) == (STEPS // 2, 1):
                with contextlib.suppress(FileExistsError):
                    Path(mark[0]).touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            task.push_backward(cross_entropy(model(inputs[task.indices]), labels[task.indices]))

    optimizer = torch.optim.SGD(plain.parameters(), LR)
    for batch in torch.arange(len(inputs)).view(STEPS, BATCH):
        optimizer.zero_grad()
        cross_entropy(plain(inputs[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    ours, theirs = (parameters_to_vector(one.parameters()).detach() for one in (model, plain))
    apart = float((ours - theirs).norm() / (theirs - start).norm())
    verdict = "agrees with" if apart < (1e-2 if dtype == "bf16" else 1e-4) else "differs from"
    print(f"it {verdict} PyTorch: {apart:.1e} of the distance that the weights moved")


if __name__ == "__main__":
    main()
