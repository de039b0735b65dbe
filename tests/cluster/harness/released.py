"""What the tests of the released formats share."""

import hashlib
import json

import safetensors.numpy

from .processes import call


def pawl(*arguments):
    result = call("pawl", *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def newest(folder):
    last = json.loads(pawl("ckpt", "list", folder, "--json"))[-1]
    return last["step"], last["digest"]


def hash_of_export(checkpoint, *options):
    """SHA-256 over the tensors. It writes into the current folder."""
    pawl("ckpt", "export", checkpoint, "--out", "out.safetensors", *options)
    contents = hashlib.sha256()
    for name, array in sorted(safetensors.numpy.load_file("out.safetensors").items()):
        contents.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return contents.hexdigest()
