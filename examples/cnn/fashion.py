"""The data and the model, which know nothing of Pawl."""

import gzip
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def read(part: str) -> tuple[Tensor, Tensor]:
    """The images and labels of "train" or "t10k"."""
    images, labels = (
        torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8)
        for path in (
            FOLDER / f"{part}-images-idx3-ubyte.gz",
            FOLDER / f"{part}-labels-idx1-ubyte.gz",
        )
    )
    return images[16:].view(-1, 1, 28, 28), labels[8:].long()


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())


def make_model() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        block(1, 16),
        block(16, 32),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(128, 10),
    )
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def score(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
    logits = model(images / 255)
    hits = logits.argmax(1) == labels
    return {"loss": cross_entropy(logits, labels), "accuracy": hits.float().mean()}
