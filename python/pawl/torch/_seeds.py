"""Makes randomness depend on the task alone."""

import random

import numpy as np
import torch


def seed_cpu(seed: int) -> None:
    random.seed(seed)
    # NumPy has torch's generator, which takes the low half. With the same seed they would agree.
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)


def seed_all(seed: int, accelerated: bool) -> None:
    seed_cpu(seed)
    # This one visits every kind of device, which can take longer than a small model's step.
    if accelerated or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.manual_seed(seed)
