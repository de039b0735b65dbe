"""A PyTorch worker with dropout and BatchNorm that misbehaves as the script "worker" says.

It takes scripted_worker.cc's --job, --name and overrides. See worker_cues.py.
"""

import argparse
import random

import numpy as np
import torch
from torch import nn
from worker_cues import obeying_cues

import pawl.torch

SAMPLES = 103


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.3),
        nn.Linear(64, 3),
    )  # fmt: skip


class Augmented(torch.utils.data.Dataset):
    def __init__(self):
        self.images = torch.rand(SAMPLES, 1, 6, 6, generator=torch.Generator().manual_seed(1))

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return self.images[index] + torch.rand(()) + np.random.rand() + random.random(), index % 3


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--job")
    parser.add_argument("--name")
    parser.add_argument("--loaders", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("overrides", nargs="*")
    options = vars(parser.parse_args())
    loaders, device = options.pop("loaders"), options.pop("device")
    torch.use_deterministic_algorithms(device == "cuda")
    model = make_model().to(device)
    with pawl.torch.join(model, samples=SAMPLES, **options) as run:
        for task, (images, labels) in run.batches(Augmented(), num_workers=loaders):
            noise = np.random.rand() + random.random()
            logits = model(images.float().to(device) + noise)
            loss = nn.functional.cross_entropy(logits, labels.to(device))
            with obeying_cues(run, task, loss) as loss:
                loss.backward()
                task.push(loss)


if __name__ == "__main__":
    main()
