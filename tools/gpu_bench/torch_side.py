"""Trains a workload in one PyTorch process: torch_side.py WORKLOAD_AS_JSON FINAL_WEIGHTS

Prints the device's name, and then the seconds that a step took after the warm-up.
"""

import json
import sys
import time
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy, linear
from workload import LEARNING_RATE, Workload, write_safetensors


def main() -> None:
    workload = Workload(**json.loads(sys.argv[1]))
    device = torch.device(workload.device)
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no GPU")
    # As in Pawl's worker: full f32, and one thread.
    torch.set_float32_matmul_precision("highest")
    torch.set_num_threads(1)

    features, labels = (torch.split(x.to(device), workload.batch_size) for x in workload.data())
    weights = {k: v.to(device).requires_grad_() for k, v in workload.initial_weights().items()}
    tensors = list(weights.values())
    optimizer = torch.optim.SGD(tensors, lr=LEARNING_RATE)

    def train(first_step: int) -> float:
        """Returns the time at which the device had finished."""
        for step in range(first_step, first_step + workload.steps):
            batch = step % len(labels)
            values = linear(features[batch] / 255, *tensors[:2])
            for k in range(2, len(tensors), 2):
                values = linear(values.relu(), *tensors[k : k + 2])
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(values, labels[batch]))
            optimizer.step()
        if on_gpu:
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = train(0)
    seconds = train(workload.steps) - start
    write_safetensors(Path(sys.argv[2]), weights)
    print(torch.cuda.get_device_name(device) if on_gpu else "cpu")
    print(seconds / workload.steps)


if __name__ == "__main__":
    main()
