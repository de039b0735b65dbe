"""A PyTorch worker with dropout and BatchNorm that misbehaves as the script "worker" says.

It takes scripted_worker.cc's --job, --name and overrides. A cue has `step`, `slice` and `times`.
"""

import argparse
import fcntl
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pawl.torch

CUES = Path(os.environ.get("PAWL_TEST_CUES", "."))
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


def append_line(name, line, limit=-1):
    with (CUES / name).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        room = limit < 0 or len(file.readlines()) < limit
        if room:
            file.write(f"{os.getpid()} {line}\n")
        return room


def cues_for(task):
    script = CUES / "worker"
    for line in script.read_text().splitlines() if script.exists() else []:
        cue = dict(word.split("=") for word in line.split())
        wanted = all(
            int(cue.get(k, getattr(task, k))) == getattr(task, k) for k in ("step", "slice")
        )
        if wanted and append_line(f"{cue['name']}.hits", "", int(cue.get("times", -1))):
            yield cue


def wait_for_order(name):
    order = CUES / f"{name}.{os.getpid()}"
    while True:
        released = (CUES / f"{name}.released").exists()
        if order.exists():
            action = order.read_text()
            order.unlink()
            return action
        if released:
            return "go"
        time.sleep(0.005)


def act(action, loss):
    if action in ("die", "freeze"):
        os.kill(os.getpid(), signal.SIGKILL if action == "die" else signal.SIGSTOP)
    elif action == "stick":
        time.sleep(1000)
    elif action == "fail":
        raise KeyError("flux capacitor")
    return loss * float("nan") if action == "nan" else loss


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--job")
    parser.add_argument("--name")
    parser.add_argument("--loaders", type=int, default=0)
    parser.add_argument("overrides", nargs="*")
    options = vars(parser.parse_args())
    loaders = options.pop("loaders")
    model = make_model()
    with pawl.torch.join(model, samples=SAMPLES, **options) as run:
        for task, (images, labels) in run.batches(Augmented(), num_workers=loaders):
            noise = np.random.rand() + random.random()
            loss = nn.functional.cross_entropy(model(images.float() + noise), labels)
            held = False
            for cue in cues_for(task):
                action = cue["do"]
                if held := action == "hold":
                    with run.pause("a test holds it"):
                        action = wait_for_order(cue["name"])
                loss = act(action, loss)
            loss.backward()
            task.push(loss)
            if held:
                append_line("pushes", f"{task.step} {task.slice}")


if __name__ == "__main__":
    main()
