#!/usr/bin/env python3
"""Trains a transformer of GPT-2's size through pawl.torch and in one PyTorch process, in turn.

Both use AdamW and bf16 autocast on the same batches. `pawl` must be on PATH, and its package
importable. Exit status: 1 if either side fails. The times are only reported.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import pawl.torch

HEAD_WIDTH = 64
LEARNING_RATE = 1e-4


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, words: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        nn.init.normal_(self.words.weight, std=0.02)
        layer = nn.TransformerEncoderLayer(
            width, width // HEAD_WIDTH, 4 * width, dropout=0, batch_first=True
        )
        self.layers = nn.TransformerEncoder(layer, layers)

    def forward(self, tokens: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, torch.bfloat16):
            logits = self.layers(self.words(tokens)) @ self.words.weight.T
            return cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cuda is the first visible GPU")
    add("--width", type=int, default=768, help=f"a multiple of {HEAD_WIDTH}")
    add("--layers", type=int, default=12, help="transformer layers")
    add("--trained_layers", type=int, help="train only this many, at the top, and freeze the rest")
    add("--words", type=int, default=50304, help="the vocabulary's size")
    add("--length", type=int, default=1024, help="tokens in a sample")
    add("--slice_size", type=int, default=16, help="samples in a slice")
    add("--slices", type=int, default=1, help="slices in a step, which PyTorch accumulates")
    add("--steps", type=int, default=20, help="steps that are timed, after five that are not")
    add("--update", choices=["shards", "own"], default="shards", help="who runs Pawl's AdamW")
    add("overrides", nargs="*", metavar="section.key=value", help="for Pawl's job")
    add("--side", choices=["pawl", "torch"], help=argparse.SUPPRESS)
    return parser.parse_args()


def train(options: argparse.Namespace) -> None:
    """One side. Prints its median step in seconds and its last slice's loss."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Transformer(options.width, options.layers, options.words).to(options.device)
    if options.trained_layers:
        model.requires_grad_(False).layers.layers[-options.trained_layers :].requires_grad_()
    shape = options.slices * options.slice_size, options.length
    tokens = torch.randint(options.words, shape).to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    ends = {}
    if options.side == "pawl":
        own = optimizer if options.update == "own" else None
        with pawl.torch.join(model, samples=len(tokens), optimizer=own) as run:
            for task in run:
                task.push_backward(loss := model(tokens[task.indices]))
                ends[task.step] = time.perf_counter()
    else:
        for step in range(5 + options.steps):
            optimizer.zero_grad()
            for part in tokens.split(options.slice_size):  # type: ignore[no-untyped-call]
                ((loss := model(part)) / options.slices).backward()
            optimizer.step()
            loss.item()
            ends[step] = time.perf_counter()
    steps = [ends[step] - ends[step - 1] for step in range(5, len(ends))]
    print("result", statistics.median(steps), loss.item())


def result_of(command: list[str]) -> tuple[float, float]:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}error: {command[0]} exited with {done.returncode}")
    seconds, loss = done.stdout.rpartition("result ")[2].split()[:2]
    return float(seconds), float(loss)


def compare(options: argparse.Namespace) -> None:
    script = [sys.executable, str(Path(__file__).resolve()), *sys.argv[1:], "--side"]
    with tempfile.TemporaryDirectory(prefix="pawl-gpu-bench-") as folder:
        job = Path(folder, "job.toml")
        adamw = f'optimizer = {{kind = "adamw", lr = {LEARNING_RATE}, weight_decay = 0}}'
        job.write_text(
            f"cluster = {{workers = 1, worker_command = {json.dumps([*script, 'pawl'])}}}\n"
            "data.shuffle = false\n"
            f"train.steps = {5 + options.steps}\n"
            f"train.batch_size = {options.slices * options.slice_size}\n"
            f"train.slices = {options.slices}\n"
            f"{adamw if options.update == 'shards' else ''}\n"
        )
        ours = result_of(["pawl", "run", str(job), *options.overrides])
    theirs = result_of([*script, "torch"])
    for side, (seconds, loss) in ("Pawl", ours), ("PyTorch", theirs):
        print(f"{side:8}{1e3 * seconds:8.1f} ms a step, last loss {loss:.4f}")
    print(f"Pawl takes {ours[0] / theirs[0]:.2f} times as long as PyTorch.")


if __name__ == "__main__":
    arguments = parse_arguments()
    (train if arguments.side else compare)(arguments)
