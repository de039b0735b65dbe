"""A job for the built-in MLP with Adam and a cosine schedule, under DDP: torch_mlp.py JOB EPOCHS"""

import gzip
import itertools
import sys
import tomllib
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel


def read(data: dict[str, str], part: str) -> tuple[Tensor, Tensor]:
    images, labels = (
        torch.frombuffer(bytearray(gzip.decompress(Path(path).read_bytes())), dtype=torch.uint8)
        for path in (data[part], data[f"{part}_labels"])
    )
    return images[16:].view(len(labels) - 8, -1), labels[8:].long()


def main() -> None:
    job, epochs = tomllib.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2])
    if (job["optimizer"]["kind"], job["optimizer"]["schedule"]) != ("adam", "cosine"):
        sys.exit("error: the job must use Adam with a cosine schedule")
    x, y = read(job["data"], "train")
    test_x, test_y = read(job["data"], "eval")
    batch_size = job["train"]["batch_size"]

    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for widths in itertools.pairwise([x.shape[1], *job["model"]["hidden"], int(y.max()) + 1]):
        layers += [nn.Linear(*widths), nn.ReLU()]
    model = nn.Sequential(*layers[:-1])

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=job["optimizer"]["lr"])
    steps = epochs * -(-len(x) // batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    for epoch in range(epochs):
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(epoch))
        for batch in torch.split(order, batch_size):
            indices = batch[rank::ranks]
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(parallel(x[indices] / 255), y[indices]))
            optimizer.step()
            schedule.step()

    with torch.no_grad():
        hits = (model(test_x[rank::ranks] / 255).argmax(1) == test_y[rank::ranks]).sum()
    dist.all_reduce(hits)
    if rank == 0:
        print(f"accuracy {int(hits) / len(test_x):.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
