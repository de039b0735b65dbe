"""The file that holds the state of the workers' own update."""

import collections
import math
import os
import random

import numpy as np
import pytest
import torch
from safetensors import deserialize
from safetensors.torch import load
from torch import nn

import pawl
from pawl.torch._model import DTYPES, to_bytes
from pawl.torch._state_file import StateFile, as_tensor, read_tree

TREES = int(os.environ.get("PAWL_TEST_STATE_TREES", "300"))
# Some are names that the file uses itself.
WORDS = [
    "",
    "a",
    "a.a",
    "a'",
    "0",
    "tensor",
    "list",
    "__metadata__",
    "(plain values)",
    "é\0",
    "\ud800",
]
PLAIN = [*WORDS, None, True, 0, -1, 2**70, 0.1, -0.0, math.inf, b"", b"\xff"]


def test_a_state_comes_back_as_it_was():
    tree = {
        1: [None, True, 2**70, -0.0, math.inf, "é\ud800", b"\0", (), {3}, frozenset("a")],
        (1, "a"): collections.Counter({30: 1}),
        "queue": collections.deque([1], 5),
        "lists": collections.defaultdict(list, a=[1]),
        "kinds": [torch.Size([2]), torch.bfloat16, torch.device("cpu"), np.float32(1.5)],
        "array": np.arange(6, dtype=np.int16).reshape(2, 3),
        "tensors": [torch.tensor(True), torch.empty(0, 2), torch.ones(3).bfloat16()],
        "strided": torch.arange(6.0).view(2, 3).T,
        "module": nn.BatchNorm1d(2).state_dict(),
    }
    data = StateFile(tree).to_bytes()
    back = read_tree(as_tensor(data), torch.device("cpu"))
    assert repr(back) == repr(tree)
    assert back["strided"].stride() == (1, 3)
    assert back["module"]._metadata == tree["module"]._metadata
    assert torch.equal(load(data)["strided"], tree["strided"])


def random_shape(rng):
    return [rng.choice([0, 1, 1, 2, 3, 3]) for _ in range(rng.randrange(4))]


def random_tensor(rng):
    dtype, shape = rng.choice(list(DTYPES.values())), random_shape(rng)
    tensor = torch.empty(shape, dtype=dtype)
    largest = 1 if dtype == torch.bool else 255
    values = [rng.randint(0, largest) for _ in range(tensor.nbytes)]
    to_bytes(tensor).copy_(torch.tensor(values, dtype=torch.uint8))
    views = [tensor, tensor.permute(rng.sample(range(len(shape)), len(shape)))]
    views += [tensor.expand(2, *shape), *([tensor[..., ::2], tensor[1:]] if shape else [])]
    return rng.choice(views)


def random_array(rng):
    shape = random_shape(rng)
    values = [rng.randrange(100) for _ in range(math.prod(shape))]
    array = np.array(values).astype(rng.choice("?bBhHiIlLqQefd")).reshape(shape)
    return rng.choice([array, array.T, array[::-1] if shape else array[()]])


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice([random_tensor, random_array, lambda rng: rng.choice(PLAIN)])(rng)
    items = [random_tree(rng, depth - 1) for _ in range(rng.randrange(5))]
    keys = [rng.choice([key, (key, 1)]) for key in rng.sample(PLAIN, len(items))]
    mapping = dict(zip(keys, items, strict=True))
    return rng.choice(
        [
            items,
            tuple(items),
            collections.deque(items, rng.choice([None, 9])),
            set(keys),
            mapping,
            collections.OrderedDict(mapping),
            collections.defaultdict(list, mapping),
        ]
    )


def exactly(value):
    """What two values share only if they have the same types and bits."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, to_bytes(value).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return np.isscalar(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), [exactly(item) for item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), getattr(value, "maxlen", None), [exactly(item) for item in value]
    return sorted(map(repr, value)) if isinstance(value, set) else repr(value)


def test_random_states_come_back_as_they_were():
    for seed in range(TREES):
        tree = {"state": random_tree(random.Random(seed), 4)}
        file = StateFile(tree)
        data = file.to_bytes()
        back = read_tree(as_tensor(data), torch.device("cpu"))
        assert exactly(back) == exactly(tree), seed
        assert not list(file.differences(as_tensor(data))), seed
        assert deserialize(data), seed  # The format's own library accepts it.


@pytest.mark.parametrize("dtype", [">f4", np.longdouble, np.complex64, object])
def test_an_array_that_pytorch_cannot_hold_is_named(dtype):
    with pytest.raises(pawl.InputError, match="state 'mine' is a ndarray of "):
        StateFile({"mine": np.zeros(2, dtype)})
