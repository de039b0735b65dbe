"""A model with tables on its way to serving: frozen, and then traced or exported."""

import copy
import io

import onnxruntime
import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

import pawl.torch
from pawl.torch import Embedding, EmbeddingBag, freeze

pytestmark = [
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

LOWEST, HIGHEST = -(2**63), 2**63 - 1
# Each unknown id is next to a known one, and as a float many would equal it.
KNOWN = torch.tensor([LOWEST, -(2**53) - 1, -1, 0, 7, 2**32 + 7, 2**53, 2**53 + 2, HIGHEST - 1])
UNKNOWN = torch.tensor([LOWEST + 1, -(2**53), -2, 1, 2**32, 2**53 + 1, HIGHEST])
IDS = torch.cat([KNOWN, UNKNOWN])
PADDING = 2**53 + 2


def refused(message):
    return pytest.raises(pawl.InputError, match=message)


def filled(table, keys=KNOWN):
    table.load_state_dict({"keys": keys, "values": torch.randn(len(keys), table.dim)})
    return table


def onnx_session(model, example, dynamo):
    """As a function of tensors. Every axis of every input is dynamic."""
    names = [f"input{index}" for index in range(len(example))]
    if dynamo:
        shapes = [[Dim.DYNAMIC] * tensor.ndim for tensor in example]
        program = torch.onnx.export(
            model, example, input_names=names, dynamic_shapes=shapes, verbose=False
        )
        graph = program.model_proto.SerializeToString()
    else:
        axes = {
            name: {axis: f"{name}_{axis}" for axis in range(tensor.ndim)}
            for name, tensor in zip(names, example, strict=True)
        }
        file = io.BytesIO()
        torch.onnx.export(model, example, file, input_names=names, dynamic_axes=axes, dynamo=False)
        graph = file.getvalue()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def run(*inputs):
        feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


def exported(model, example, strict):
    shapes = [[Dim.DYNAMIC] * tensor.ndim for tensor in example]
    return torch.export.export(model, example, dynamic_shapes=shapes, strict=strict).module()


def reloaded(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


RECORDERS = {
    "jit.trace": lambda model, example: reloaded(torch.jit.trace(model, example)),
    "jit.script": lambda model, example: reloaded(torch.jit.script(model)),
    "export": lambda model, example: exported(model, example, strict=False),
    "strict export": lambda model, example: exported(model, example, strict=True),
    "onnx": lambda model, example: onnx_session(model, example, dynamo=True),
    "onnx by tracing": lambda model, example: onnx_session(model, example, dynamo=False),
    "fx": lambda model, example: torch.fx.symbolic_trace(model),
    "make_fx": lambda model, example: make_fx(
        model, tracing_mode="symbolic", _allow_non_fake_inputs=True
    )(*example),
}


class EveryKind(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.items, self.empty = filled(Embedding(2), KNOWN), Embedding(2)
        self.total = filled(EmbeddingBag(2, "sum"), KNOWN[1:4])
        self.mean = filled(EmbeddingBag(2, padding_idx=PADDING), KNOWN[6:])
        self.most = filled(EmbeddingBag(2, "max", include_last_offset=True), KNOWN[:2])

    def forward(
        self, matrix: Tensor, ids: Tensor, offsets: Tensor, bounds: Tensor, weights: Tensor
    ) -> Tensor:
        parts = [
            self.items(matrix).flatten(0, 1),
            self.empty(ids),
            self.total(ids, offsets, weights),
            self.mean(matrix),
            self.most(ids, bounds),
        ]
        return torch.cat(parts)


def inputs(matrix, ids, offsets):
    # With one more bag, since torch.export wants two of them where there is a last offset.
    bounds = torch.tensor([0, *offsets, len(ids)])
    return matrix.clone(), ids.clone(), torch.tensor(offsets), bounds, torch.randn(len(ids))


EXAMPLE = inputs(torch.full((3, 2), 7), torch.full((5,), 7), [0, 1, 3])
OTHERS = [
    inputs(IDS.view(4, 4), IDS, [0, 0, 2, 3, 3, 12, 16]),
    inputs(IDS.view(16, 1), IDS.flip(0), [0]),
    inputs(IDS[None, 1:2], IDS[1:2], [0]),
    inputs(IDS.view(2, 8), IDS[:0], [0, 0]),
]


@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recorded_frozen_model_follows_its_input(recorder):
    model = EveryKind().eval()
    with pytest.warns(UserWarning, match="table 'empty' has no rows"):
        frozen = freeze(model)
    recorded = RECORDERS[recorder](frozen, EXAMPLE)
    for arguments in OTHERS:
        assert_close(recorded(*arguments), model(*arguments), rtol=0, atol=1e-6)
    with pytest.raises(Exception, match="out of (data )?bounds"):
        recorded(*inputs(IDS.view(4, 4), IDS, [0, 9, 3]))


class Priced(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = filled(table)

    def forward(self, ids: Tensor, price: Tensor) -> Tensor:
        return self.table(ids).flatten(1).sum(1) + price


MORE_RECORDERS = {
    "make_fx on values": lambda model, example: make_fx(model)(*example),
    "make_fx before dispatch": lambda model, example: make_fx(model, pre_dispatch=True)(*example),
    "jit.trace of a function": lambda model, example: torch.jit.trace(
        lambda *arguments: model(*arguments), example
    ),
}


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
@pytest.mark.parametrize("recorder", RECORDERS | MORE_RECORDERS)
def test_a_table_that_is_not_frozen_is_not_recorded(recorder, kind):
    model, example = Priced(kind(2)).eval(), (KNOWN[:6].view(3, 2), torch.zeros(3))
    before = model(*example)
    # Some wrap the error in one of their own.
    with pytest.raises(RuntimeError, match=r"pawl\.torch\.freeze\(model\)"):
        (RECORDERS | MORE_RECORDERS)[recorder](model, example)
    assert torch.equal(model(*example), before)


@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_compiled_model_follows_its_input_and_its_rows(kind):
    torch.compiler.reset()
    model, price = Priced(kind(2)), torch.zeros(4)
    compiled = torch.compile(model, backend="aot_eager")
    for ids in IDS.view(4, 4), IDS.flip(0).view(4, 4):
        filled(model.table)
        assert torch.equal(compiled(ids, price), model(ids, price))
    assert_close(freeze(compiled)(ids, price), model(ids, price))
    whole = torch.compile(freeze(model), backend="eager", fullgraph=True)
    assert_close(whole(ids, price), model(ids, price))


def test_the_search_finds_each_row_in_a_table_of_any_size():
    for count in range(1, 35):
        table = filled(Embedding(1), torch.arange(count) * 2 - 9)
        ids = torch.arange(-12, 2 * count)
        assert torch.equal(freeze(table)(ids), table(ids))
    table = filled(Embedding(2))
    for ids in IDS[4], IDS.view(2, 2, 4).mT, IDS[:0].view(3, 0), IDS.int(), IDS.view(torch.uint64):
        assert_close(freeze(table)(ids), table(ids), rtol=0, atol=0)
    for ids in IDS.double(), IDS.bool():
        with refused("ids must be integers"):
            freeze(table)(ids)


def test_memory_does_not_grow_with_ids_times_rows():
    """That would be 100 GB at one byte each."""
    table = filled(Embedding(1), torch.arange(1_000_000) * 2**43).eval()
    ids = torch.randint(1_000_000, (100_000,)) * 2**43 + torch.randint(2, (100_000,))
    frozen = freeze(table)
    for module in frozen, onnx_session(frozen, (ids[:2],), dynamo=False):
        assert torch.equal(module(ids), table(ids))


def test_the_copy_keeps_sharing_hooks_and_dtype_and_the_original_is_untouched():
    table = filled(Embedding(2))
    model = nn.ModuleDict({"a": table, "b": table, "head": nn.Linear(2, 1)}).double()
    table.register_forward_pre_hook(lambda _, arguments: arguments[0].flip(0))
    table.register_forward_hook(lambda _, arguments, rows: rows * 2)
    state, rows = copy.deepcopy(model.state_dict()), table(IDS)

    frozen = freeze(model)
    assert frozen.a is frozen.b and frozen.training and frozen.a.training
    assert_close(frozen.a(IDS), rows, rtol=0, atol=0)
    assert list(frozen.state_dict()) == list(state)
    with refused("a.keys must be a vector of int64 that ascends"):
        frozen.load_state_dict({**state, "a.keys": KNOWN.flip(0)})
    frozen.load_state_dict(state)
    for tensor in frozen.state_dict().values():
        tensor.zero_()
    assert model.a is table
    assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_a_forward_that_the_copy_would_lose_is_refused():
    class Scaled(Embedding):
        def forward(self, ids):
            return super().forward(ids) * 2

    with refused(r"table 'table' has a forward\(\) of its own"):
        freeze(Priced(Scaled(2)))


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.users, self.items = Embedding(8, init_scale=0.5), Embedding(8, init_scale=0.5)
        self.history = EmbeddingBag(8, padding_idx=-1)
        self.user_tower = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 8))
        self.item_tower = nn.Linear(8, 8)

    def forward(self, user, history, item):
        query = self.user_tower(torch.cat([self.users(user), self.history(history)], 1))
        return (query * self.item_tower(self.items(item))).sum(1)


def test_a_trained_two_tower_model_gives_pytorchs_scores_in_onnx_runtime(served):
    torch.manual_seed(2)
    users, items = torch.randint(LOWEST, HIGHEST, (2, 20))
    who, what = torch.randint(20, (2, 200))
    history = items[torch.randint(20, (200, 4))].masked_fill(torch.rand(200, 4) < 0.4, -1)
    samples, clicks = (users[who], history, items[what]), (who % 2 == what % 2).float()

    def loss_of(model, indices):
        scores = model(*(column[indices] for column in samples))
        return binary_cross_entropy_with_logits(scores, clicks[indices])

    run, model = served(steps=80, optimizer="adam", lr=0.03, shards=2), TwoTowers()
    with pawl.torch.join(model, samples=200, job=run.job) as member:
        with refused("'users' cannot be saved or copied before its run .* pawl.torch.load"):
            freeze(model)
        for task in member:
            task.push_backward(loss_of(model, task.indices))
    run.finish()
    loaded = TwoTowers()
    pawl.torch.load(loaded, run.dir)
    frozen = freeze(model.eval())
    assert_close(freeze(loaded).state_dict(), frozen.state_dict(), rtol=0, atol=0)
    assert loss_of(frozen, torch.arange(200)) < 0.3

    example = torch.tensor([1, 2]), torch.tensor([[3, 4, 5], [6, 7, 8]]), torch.tensor([9, 10])
    requests = [column.clone() for column in samples]
    requests[0][::7] += 1  # Unknown users and items.
    requests[2][::9] -= 1
    expected = model(*requests)
    for dynamo in True, False:
        scores = onnx_session(frozen, example, dynamo)(*requests)
        print(f"differs by {(scores - expected).abs().max():.1e} of {expected.abs().max():.1f}")
        assert_close(scores, expected, rtol=1e-5, atol=1e-5)
