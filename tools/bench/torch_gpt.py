"""A model of GPT-2's shape with fused AdamW. It prints its figures as JSON.

torch_gpt.py WIDTH TOKENS ddp STEPS    a rank of DDP
torch_gpt.py WIDTH TOKENS pawl JOB     a worker that trains on the same batches
torch_gpt.py WIDTH TOKENS shards JOB   the same, with the shards' AdamW
torch_gpt.py WIDTH TOKENS first JOB N  a worker that trains alone for N steps, and then calls for
torch_gpt.py WIDTH TOKENS late JOB     this one, which stops the run soon after its first task
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

VOCABULARY, POSITIONS, LAYERS, HEADS = 50257, 1024, 4, 6
STEPS_AFTER_JOINING = 3
POLL_SECONDS = 0.01


class Gpt(nn.Module):
    """Its output layer is its embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Parameter(0.02 * torch.randn(VOCABULARY, width))
        self.places = nn.Parameter(0.02 * torch.randn(POSITIONS, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 4 * width, 0, "gelu", norm_first=True)
            for _ in range(LAYERS)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, text: Tensor) -> Tensor:
        length = len(text) - 1
        hidden = nn.functional.embedding(text[:-1], self.words) + self.places[:length]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.norm(hidden) @ self.words.T, text[1:])


class Training:
    def __init__(self, width: int, tokens: int) -> None:
        self.model = Gpt(width)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        self._tokens = tokens

    def text(self, step: int, part: int) -> Tensor:
        generator = torch.Generator().manual_seed(2 * step + part)
        return torch.randint(VOCABULARY, (self._tokens + 1,), generator=generator)

    def under_ddp(self, steps: int) -> Iterator[None]:
        # It is never destroyed, since a rank can hang there. torch_launch.py ends the process.
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        for step in range(steps):
            yield
            self.optimizer.zero_grad()
            model(self.text(step, dist.get_rank())).backward()
            self.optimizer.step()

    def under_pawl(self, job: str, own_update: bool) -> Iterator[None]:
        import pawl.torch

        optimizer = self.optimizer if own_update else None
        with pawl.torch.join(self.model, samples=2, job=job, optimizer=optimizer) as run:
            for task in run:
                yield
                task.push_backward(self.model(self.text(task.step, task.slice)))


def time_steps(training: Training, width: int, steps: Iterator[None]) -> dict[str, Any]:
    starts = [time.perf_counter() for _ in steps]
    flatten = nn.utils.parameters_to_vector
    change = flatten(training.model.parameters()) - flatten(Gpt(width).parameters())
    return {
        "times": starts,
        "weights": len(change),
        "change": change.double().norm().item(),
    }


def wait_for(sign: Path) -> None:
    while not sign.exists():
        time.sleep(POLL_SECONDS)


def plain_copy(training: Training) -> list[Tensor]:
    """What a snapshot holds, copied by PyTorch alone."""
    moments = [value for state in training.optimizer.state.values() for value in state.values()]
    return [tensor.detach().clone() for tensor in (*training.model.parameters(), *moments)]


def time_joining(training: Training, job: str, steps_alone: int | None) -> dict[str, Any]:
    """The late worker has started before the first step, so its imports take no core from that."""
    import pawl.torch

    ready, called, last = (Path(job).with_name(name) for name in ("ready", "called", "last"))
    kept: list[Tensor] = []

    # Its numbers change the size of the state from step to step, as most recipes' do.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(training.optimizer, 100)

    def update(step: int) -> None:
        training.optimizer.step()
        schedule.step()
        if steps_alone is not None and step == steps_alone // 2:
            kept.extend(plain_copy(training))
        if last.exists() and step == int(last.read_text()):
            run.stop()

    model, state = training.model, {"optimizer": training.optimizer, "schedule": schedule}
    model(training.text(0, 0)).backward()  # Its first call loads code.
    if steps_alone is None:
        ready.touch()
    wait_for(called if steps_alone is None else ready)
    with pawl.torch.join(model, samples=2, job=job, update=update, state=state) as run:
        for task in run:
            if task.step == steps_alone:
                called.touch()
            if steps_alone is None and not last.exists():
                # No update of this step or a later one comes before the push.
                last.with_suffix(".new").write_text(str(task.step + STEPS_AFTER_JOINING))
                last.with_suffix(".new").rename(last)
            task.push_backward(model(training.text(task.step, task.slice)))
    return {"copied_bytes": sum(tensor.nbytes for tensor in kept)}


def main() -> dict[str, Any]:
    _, width, tokens, role, argument, *rest = sys.argv
    training = Training(int(width), int(tokens))
    if role in ("first", "late"):
        return time_joining(training, argument, int(rest[0]) if rest else None)
    if role == "ddp":
        return time_steps(training, int(width), training.under_ddp(int(argument)))
    steps = training.under_pawl(argument, own_update=role == "pawl")
    return time_steps(training, int(width), steps)


if __name__ == "__main__":
    print(json.dumps(main()))
