"""The same job as train.py and job.toml, under DDP: torchrun --nproc-per-node 2 train_ddp.py"""

import os

import torch
import torch.distributed as dist
from fashion import make_model, read, score
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

EPOCHS, BATCH_SIZE = int(os.environ.get("EPOCHS", 4)), 128

x, y = read("train")
test_x, test_y = read("t10k")
model = make_model()

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
parallel = DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * -(-len(x) // BATCH_SIZE))

for epoch in range(EPOCHS):
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(epoch))
    for batch in order.split(BATCH_SIZE):  # type: ignore[no-untyped-call]
        indices = batch[rank::ranks]
        optimizer.zero_grad()
        loss = cross_entropy(parallel(x[indices] / 255), y[indices])
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()

with torch.no_grad():
    parts = torch.arange(rank, len(test_x), ranks).split(50)  # type: ignore[no-untyped-call]
    scores = [score(model.eval(), test_x[part], test_y[part])["accuracy"] for part in parts]
accuracy = torch.stack(scores).mean() / ranks
dist.all_reduce(accuracy)
if rank == 0:
    print(f"accuracy {accuracy:.4f}")
dist.destroy_process_group()
