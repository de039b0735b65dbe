"""A click model on skewed ids: torch_table.py ROWS STEPS [JOB]

With a job it is a Pawl worker, and otherwise a rank of DDP. Both train the same model on the same
batches, from rows of zeros, so their losses agree.
"""

import itertools
import json
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

SLICE, FIELDS, DIM = 2048, 26, 16
ZIPF_EXPONENT = 1.2
LR = 0.05

Batch = tuple[torch.Tensor, torch.Tensor]


class Model(nn.Module):
    def __init__(self, table: nn.Module) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = table, nn.Linear(DIM, 1)

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.table(ids).sum(1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, labels)


def make_batch(rows: int, step: int, part: int) -> Batch:
    ranks = np.random.default_rng([step, part]).zipf(ZIPF_EXPONENT, (SLICE, FIELDS)) % rows
    # Each field has its own popular ids.
    ids = torch.from_numpy((ranks * FIELDS + np.arange(FIELDS)) * 7919 % rows)
    return ids, (ids[:, 0] % 2).float()


def pawl_losses(job: str, batches: list[list[Batch]]) -> Iterator[torch.Tensor]:
    import pawl.torch

    model = Model(table := pawl.torch.Embedding(DIM, init_scale=0))
    with pawl.torch.join(model, samples=1 << 20, job=job) as run:
        for task in run:
            loss = model(*batches[task.step][task.slice])
            loss.backward()
            task.push(loss)
            if task.step + 1 < len(batches):
                run.prefetch({table: batches[task.step + 1][task.slice][0]})
            yield loss


def ddp_losses(rows: int, batches: list[list[Batch]]) -> Iterator[torch.Tensor]:
    dist.init_process_group("gloo")
    table = nn.Embedding.from_pretrained(torch.zeros(rows, DIM), freeze=False, sparse=True)  # type: ignore[no-untyped-call]
    model = nn.parallel.DistributedDataParallel(Model(table))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=LR, eps=1e-8)
    for batch in batches:
        optimizer.zero_grad()
        loss = model(*batch[dist.get_rank()])
        loss.backward()
        optimizer.step()
        yield loss
    dist.destroy_process_group()


def main() -> None:
    rows, steps = map(int, sys.argv[1:3])
    batches = [[make_batch(rows, step, part) for part in range(2)] for step in range(steps)]
    losses = pawl_losses(sys.argv[3], batches) if sys.argv[3:] else ddp_losses(rows, batches)
    ends = [(time.perf_counter(), loss.item()) for loss in losses]
    seconds = [later[0] - earlier[0] for earlier, later in itertools.pairwise(ends)]
    print(json.dumps({"seconds": seconds, "loss": ends[-1][1]}))


if __name__ == "__main__":
    main()
