"""The job that both sides train: its settings, synthetic data and initial weights, in one folder.

Nothing here needs NumPy, which a host with PyTorch may lack.
"""

import ctypes
import dataclasses
import itertools
import json
import struct
from pathlib import Path

import torch
from torch import Tensor

FEATURES = 784
CLASSES = 10
BATCHES_IN_AN_EPOCH = 16
LEARNING_RATE = 0.01

Weights = dict[str, Tensor]


def bytes_of(tensor: Tensor) -> bytes:
    dense = tensor.detach().cpu().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size())


def write_idx(path: Path, values: Tensor) -> None:
    header = struct.pack(f">2xBB{values.dim()}I", 0x08, values.dim(), *values.shape)
    path.write_bytes(header + bytes_of(values.to(torch.uint8)))


def write_safetensors(path: Path, weights: Weights) -> None:
    entries, end = {}, 0
    for name, tensor in weights.items():
        start, end = end, end + 4 * tensor.numel()
        entries[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(bytes_of(tensor) for tensor in weights.values())


def read_safetensors(path: Path) -> Weights:
    """Every tensor in the file is F32."""
    content = bytearray(path.read_bytes())
    data = 8 + struct.unpack_from("<Q", content)[0]
    values = torch.frombuffer(content[data:], dtype=torch.float32)
    weights = {}
    for name, entry in json.loads(content[8:data]).items():
        if name != "__metadata__":
            start, end = entry["data_offsets"]
            weights[name] = values[start // 4 : end // 4].view(entry["shape"])
    return weights


@dataclasses.dataclass(frozen=True)
class Workload:
    """An MLP under SGD on batches in file order. It takes `steps` to warm up, and `steps` more."""

    device: str
    hidden: list[int]
    batch_size: int
    steps: int

    def data(self) -> tuple[Tensor, Tensor]:
        """Bytes of noise, and labels that say which of the first few is largest."""
        shape = (BATCHES_IN_AN_EPOCH * self.batch_size, FEATURES)
        generator = torch.Generator().manual_seed(0)
        features = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
        labels = features[:, :CLASSES].argmax(1)
        labels[0] = CLASSES - 1  # Pawl counts the classes by the largest label.
        return features, labels

    def initial_weights(self) -> Weights:
        generator = torch.Generator().manual_seed(1)
        weights = {}
        for k, (before, after) in enumerate(itertools.pairwise([FEATURES, *self.hidden, CLASSES])):
            for name, shape in (("weight", [after, before]), ("bias", [after])):
                values = 2 * torch.rand(shape, generator=generator) - 1
                weights[f"layers.{k}.{name}"] = values * before**-0.5
        return weights

    def write_job(self, folder: Path, worker: Path, shards: int) -> Path:
        features, labels = self.data()
        write_idx(folder / "features.idx", features)
        write_idx(folder / "labels.idx", labels)
        write_safetensors(folder / "initial.safetensors", self.initial_weights())
        job = folder / "job.toml"
        settings = {
            "run.dir": "run",
            "run.log_every_steps": self.steps,
            "cluster.shards": shards,
            "cluster.workers": 1,
            "cluster.worker_command": [str(worker), "--device", self.device],
            "data.train": "features.idx",
            "data.train_labels": "labels.idx",
            "data.shuffle": False,
            "model.kind": "mlp",
            "model.hidden": self.hidden,
            "model.init_from": "initial.safetensors",
            "train.steps": 2 * self.steps,
            "train.batch_size": self.batch_size,
            "optimizer.lr": LEARNING_RATE,
            "checkpoint.interval": "1d",
            "faults.max_restarts": 0,
        }
        # These values are the same in JSON and in TOML.
        lines = (f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in settings.items())
        job.write_text("".join(lines), encoding="utf-8")
        return job
