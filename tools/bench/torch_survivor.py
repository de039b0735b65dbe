"""One of three replicas of a small MLP, of which number 2 is killed on the way.

torch_survivor.py NUMBER STEPS JOB         a Pawl worker
torch_survivor.py NUMBER STEPS             a replica of torchft

It prints the time of each of its updates.
"""

import json
import os
import signal
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

REPLICAS, VICTIM = 3, 2
LIGHTHOUSE = "127.0.0.1:29510"
MEETING = "tcp://127.0.0.1:29511"


class Replica:
    def __init__(self, number: int, steps: int) -> None:
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.times: list[float] = []
        self._number, self._steps = number, steps

    def loss(self, model: nn.Module, step: int) -> torch.Tensor:
        if self._number == VICTIM and step >= self._steps // 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return nn.functional.cross_entropy(model(torch.rand(64, 784)), torch.arange(64) % 10)

    def under_pawl(self, job: str) -> None:
        import pawl.torch

        self._meet()
        self.optimizer.register_step_post_hook(lambda *_: self.times.append(time.monotonic()))
        with pawl.torch.join(
            self.model, samples=REPLICAS, job=job, optimizer=self.optimizer
        ) as run:
            for task in run:
                task.push_backward(self.loss(self.model, task.step))

    def under_torchft(self) -> None:
        import torchft
        from torchft.coordination import LighthouseServer

        self._meet()
        lighthouse = LighthouseServer(LIGHTHOUSE, REPLICAS - 1) if self._number == 0 else None
        parts: dict[str, Any] = {"model": self.model, "optimizer": self.optimizer}
        store = dist.TCPStore("127.0.0.1", 0, is_master=True)  # type: ignore[attr-defined]
        manager = torchft.Manager(
            torchft.ProcessGroupGloo(),
            lambda state: [part.load_state_dict(state[name]) for name, part in parts.items()],
            lambda: {name: part.state_dict() for name, part in parts.items()},
            min_replica_size=REPLICAS - 1,
            rank=0,
            world_size=1,
            store_addr="127.0.0.1",
            store_port=store.port,
            lighthouse_addr=f"http://{LIGHTHOUSE}",
            replica_id=str(self._number),
        )
        model = torchft.DistributedDataParallel(manager, self.model)
        optimizer = torchft.Optimizer(manager, self.optimizer)
        while (step := manager.current_step()) < self._steps:
            optimizer.zero_grad()
            self.loss(model, step).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            if manager.current_step() > step:
                self.times.append(time.monotonic())
        if lighthouse:
            time.sleep(1)  # The other survivor may be in its last step.

    def _meet(self) -> None:
        """Two would start without the third."""
        dist.init_process_group("gloo", MEETING, world_size=REPLICAS, rank=self._number)


if __name__ == "__main__":
    replica = Replica(int(sys.argv[1]), int(sys.argv[2]))
    replica.under_pawl(sys.argv[3]) if sys.argv[3:] else replica.under_torchft()
    print(json.dumps({"times": replica.times}), flush=True)
    os._exit(0)
