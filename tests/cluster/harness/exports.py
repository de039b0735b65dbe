"""What `pawl ckpt export` writes."""

import json

import numpy as np

from .processes import call


def exported(run, step=None):
    """Tensors and tables by name."""
    out = run.folder / "export.safetensors"
    source = run.dir if step is None else run.checkpoint_path(step)
    assert call("pawl", "ckpt", "export", source, "--out", out).returncode == 0
    contents = out.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    return {
        name: np.frombuffer(
            contents[start:][slice(*entry["data_offsets"])],
            {"F32": "<f4", "I64": "<i8"}[entry["dtype"]],
        ).reshape(entry["shape"])
        for name, entry in json.loads(contents[8:start]).items()
        if name != "__metadata__"
    }
