"""Tiny idx data, and safetensors files."""

import gzip
import json
import struct

import numpy as np


def idx_bytes(array):
    assert array.dtype == np.uint8
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


class Dataset:
    """Noisy 4x5 images of 3 classes: 103 for training and 31 for evaluation."""

    def __init__(self, folder):
        random = np.random.default_rng(1)
        patterns = random.integers(0, 128, (3, 4, 5))
        self.arrays = {}
        for name, count in ("train", 103), ("eval", 31):
            labels = random.integers(0, 3, count)
            images = patterns[labels] + random.integers(0, 128, (count, 4, 5))
            self.arrays[name] = images.astype(np.uint8)
            self.arrays[f"{name}_labels"] = labels.astype(np.uint8)
        self.files = {name: folder / f"{name}.gz" for name in self.arrays}
        for name, array in self.arrays.items():
            self.files[name].write_bytes(gzip.compress(idx_bytes(array)))

    def samples(self, name):
        images = self.arrays[name]
        return images.reshape(len(images), -1) / 255, self.arrays[f"{name}_labels"]

    def mlp(self, **settings):
        """Settings for the built-in worker."""
        return {"model": "mlp", "hidden": [8, 6], **self.files, **settings}


def write_safetensors(path, tensors):
    header, body = {}, b""
    for name, array in tensors.items():
        values = array.astype("<f4").tobytes()
        offsets = [len(body), len(body) + len(values)]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        body += values
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def read_safetensors(path):
    contents = np.memmap(path, mode="r")
    start = 8 + struct.unpack("<Q", contents[:8])[0]
    header = json.loads(contents[8:start].tobytes())
    header.pop("__metadata__", None)
    types = {name: "<i8" if name.endswith(".keys") else "<f4" for name in header}
    assert all(
        {"I64": "<i8", "F32": "<f4"}[header[name]["dtype"]] == types[name] for name in header
    )
    return {
        name: contents[start:][slice(*entry["data_offsets"])]
        .view(types[name])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }
