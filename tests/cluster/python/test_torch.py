"""pawl.torch against PyTorch in one process."""

import copy
import io
import json

import pytest
import torch
import torch.utils.checkpoint
from harness.processes import call
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import pawl.torch

# Some tasks here change only buffers, or nothing. test_mistakes.py tests the warning.
pytestmark = pytest.mark.filterwarnings("ignore:the model that joined has no gradient")

torch.manual_seed(0)
X, Y = torch.randn(50, 5), torch.arange(50) % 3


def mlp(*middle):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(5, 8), *middle, nn.Tanh(), nn.Linear(8, 3))


def mean_loss(model, indices):
    return cross_entropy(model(X[indices]), Y[indices])


def train(run, model, loss_of=mean_loss, **options):
    """Returns each step's slices."""
    steps = {}
    with pawl.torch.join(model, samples=len(X), job=run.job, **options) as member:
        for task in member:
            assert all(parameter.grad is None for parameter in model.parameters())
            steps.setdefault(task.step, {})[task.slice] = task.indices
            loss = loss_of(model, task.indices)
            loss.backward()
            task.push(loss)
    run.finish()
    assert member.finished
    return [[slices[k] for k in sorted(slices)] for slices in steps.values()]


def follow(twin, optimizer, steps, loss_of=mean_loss, clip_norm=None):
    for slices in steps:
        optimizer.zero_grad()
        loss_of(twin, torch.cat(slices)).backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(twin.parameters(), clip_norm)
        optimizer.step()


def export(run):
    out = run.folder / "model.safetensors"
    assert call("pawl", "ckpt", "export", run.dir, "--out", out).returncode == 0
    return out


def assert_same(state, other):
    assert_close(dict(state), dict(other), rtol=0, atol=0)


OPTIMIZERS = {
    "sgd": (torch.optim.SGD, dict(lr=0.1, weight_decay=0.01)),
    "sgd-momentum": (torch.optim.SGD, dict(lr=0.1, momentum=0.9)),
    "sgd-nesterov": (torch.optim.SGD, dict(lr=0.1, momentum=0.9, nesterov=True)),
    "adam": (torch.optim.Adam, dict(lr=0.01, weight_decay=0.01, betas=[0.8, 0.99])),
    "adamw": (torch.optim.AdamW, dict(lr=0.01, weight_decay=0.1)),
    "adagrad": (torch.optim.Adagrad, dict(lr=0.05, eps=1e-10)),
    "rmsprop": (torch.optim.RMSprop, dict(lr=0.003, alpha=0.9)),
    "rmsprop-momentum": (torch.optim.RMSprop, dict(lr=0.003, momentum=0.5)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_follows_torch_optim(served, name):
    kind, settings = OPTIMIZERS[name]
    run = served(optimizer=name.split("-")[0], steps=30, shards=2, clip_norm=0.5, **settings)
    model, twin = mlp(), mlp()
    follow(twin, kind(twin.parameters(), **settings), train(run, model), clip_norm=0.5)
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=3e-6)
    assert not torch.allclose(model[0].weight, mlp()[0].weight, atol=0.01)


class Awkward(nn.Module):
    """Much of what real models have."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(2)
        self.table = nn.Embedding(3, 5, sparse=True)
        self.first, self.head, self.shadow = (nn.Linear(5, 5, bias=False) for _ in range(3))
        self.head.weight = self.first.weight
        self.shadow.weight.data = self.first.weight.data
        self.frozen = nn.Parameter(torch.rand(5), requires_grad=False)
        self.unused = nn.Parameter(torch.rand(5))
        self.empty = nn.Parameter(torch.zeros(0, 2))
        self.scale = nn.Parameter(torch.tensor(1.5))
        self.turned = nn.Parameter(torch.rand(3, 5).t())
        self.register_buffer("constant", torch.rand(7))
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("flags", torch.tensor([True, False, True]))
        self.register_buffer("phases", torch.rand(2, dtype=torch.complex64))
        self.register_buffer("positions", torch.arange(3).expand(2, 3))
        self.register_buffer("calls", torch.tensor(2**53 + 1))
        self.register_buffer("last", torch.zeros(5))
        self.register_buffer("cache", torch.zeros(1), persistent=False)

    def forward(self, x):
        self.calls += 1
        self.last = X[0]
        x = x * self.frozen + self.table(torch.tensor(1))
        return self.shadow(self.head(self.first(x).tanh())) @ self.turned * self.scale


def test_a_model_with_tied_frozen_and_unused_tensors_follows_torch_and_exports_whole(served):
    run = served(optimizer="sgd", lr=0.1, steps=6, shards=2)
    model, twin, data = Awkward(), Awkward(), X.clone()
    follow(twin, torch.optim.SGD(twin.parameters(), lr=0.1), train(run, model))

    assert_close(model.state_dict(), twin.state_dict())
    assert model.calls == 2**53 + 7 and torch.equal(X, data)
    for name in "frozen", "unused", "constant":
        assert torch.equal(getattr(model, name), getattr(Awkward(), name))
    exported = load_file(export(run))
    assert_same(exported, model.state_dict())
    assert_same({k: torch.from_numpy(v) for k, v in pawl.load(run.dir).items()}, exported)
    shown = json.loads(call("pawl", "ckpt", "show", run.dir, "--json").stdout)["tensors"]
    assert {t["name"]: t["aliases"] for t in shown if t["aliases"]} == {
        "first.weight": ["head.weight", "shadow.weight"]
    }


@pytest.mark.parametrize("source", ["checkpoint", "export", "one name of a tie"])
def test_init_from_takes_buffers_and_ties(served, source):
    first, model = served(steps=2), Awkward()
    train(first, model)
    path = first.dir if source == "checkpoint" else export(first)
    if source == "one name of a tie":
        tensors = {k: v.clone() for k, v in load_file(path).items()}
        del tensors["first.weight"], tensors["shadow.weight"]
        save_file(tensors, path)

    run, fresh = served(steps=1, init_from=path), Awkward()
    with pawl.torch.join(fresh, samples=50, job=run.job) as member:
        for task in member:
            assert_same(fresh.state_dict(), model.state_dict())
            task.push(0)
    run.finish()


def test_batch_norm_statistics_are_the_mean_over_slices(served):
    run = served(optimizer="sgd", lr=0, weight_decay=0.5, clip_norm=1e-3, steps=5)
    model, twin = mlp(nn.BatchNorm1d(8)), mlp(nn.BatchNorm1d(8))
    steps = train(run, model, lambda m, indices: mean_loss(m, indices.repeat(2)))

    for slices in steps:
        ends = [copy.deepcopy(twin) for _ in slices]
        for end, indices in zip(ends, slices, strict=True):
            end(X[indices.repeat(2)])
        for name in "running_mean", "running_var":
            parts = [getattr(e[1], name) * len(s) for e, s in zip(ends, slices, strict=True)]
            setattr(twin[1], name, sum(parts) / sum(map(len, slices)))
        twin[1].num_batches_tracked += 1
    assert_close(model.state_dict(), twin.state_dict())


def test_an_integer_buffer_comes_from_slice_0_and_no_buffer_counts_in_the_norm(served):
    run, model = served(steps=3), mlp()
    model.register_buffer("count", torch.tensor([-1], dtype=torch.int16))
    model.register_buffer("level", torch.zeros(1))
    with pawl.torch.join(model, samples=50, job=run.job) as member:
        for task in member:
            model.count -= 200 + task.slice
            model.level += 100
            task.push(0)
    run.finish()
    assert (model.count.item(), model.level.item()) == (-601, pytest.approx(300))
    assert {event.grad_norm for event in run.events("step")} == {0}


def test_f36_a_tensor_is_left_alone_in_steps_where_it_has_no_gradient(served):
    def sometimes(model, indices):
        return model[0](X[indices]).square().mean() if 0 in indices else mean_loss(model, indices)

    run, model, twin = served(optimizer="adamw", weight_decay=0.1, slices=1), mlp(), mlp()
    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.01, weight_decay=0.1)
    follow(twin, optimizer, train(run, model, sometimes), sometimes)
    assert_close(model.state_dict(), twin.state_dict())
    assert optimizer.state[twin[2].bias]["step"] == 9


def test_a_compiled_model_has_plain_names(served):
    run, model, fresh = served(steps=2), mlp(), mlp()
    model[0] = torch.compile(model[0], backend="eager")
    train(run, torch.compile(model, backend="eager"))

    fresh.load_state_dict(load_file(export(run)), strict=True)
    assert torch.equal(fresh[0].weight, model[0].weight)
    compiled = torch.compile(mlp(), backend="eager")
    pawl.torch.load(compiled, run.dir)
    assert_same(compiled._orig_mod.state_dict(), fresh.state_dict())


def test_load_names_a_difference_and_changes_nothing(served):
    run = served(steps=1)
    train(run, mlp())
    other = mlp()
    other[2] = nn.Linear(8, 4)
    with pytest.raises(pawl.InputError, match=r"'2.weight' is \(3, 8\) in .* and \(4, 8\)"):
        pawl.torch.load(other, run.dir)
    assert torch.equal(other[0].weight, mlp()[0].weight)


def test_evaluation_runs_in_eval_mode_and_leaves_the_modes_as_they_were(served):
    run, model = served(steps=4, eval_every_steps=2), mlp(nn.Dropout(), nn.Dropout())
    model[2].eval()

    def evaluate(indices):
        assert not torch.is_grad_enabled()
        return {"loss": mean_loss(model, indices)}

    def checked(model, indices):
        assert model[1].training and not model[2].training
        return mean_loss(model, indices)

    train(run, model, checked, evaluate=evaluate, eval_samples=47)
    assert run.steps_of("eval") == [2, 4]
    assert run.events("eval")[-1].loss == pytest.approx(mean_loss(model.eval(), range(47)).item())


def test_autocast_around_the_whole_loop_sees_each_steps_weights(served):
    def autocast(model, indices):
        with torch.autocast("cpu", torch.bfloat16):
            return mean_loss(model, indices)

    inside, around = mlp(), mlp()
    train(served(), inside, autocast)
    with torch.autocast("cpu", torch.bfloat16):
        train(served(), around)
    assert_same(around.state_dict(), inside.state_dict())


@pytest.mark.filterwarnings("ignore:.* is not a parameter of the model that joined")  # The twin.
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_push_delta_is_diloco(served, dtype):
    def local_steps(model, indices):
        inner = torch.optim.SGD(model.parameters(), lr=0.25)
        for part in indices.chunk(2):
            inner.zero_grad()
            cross_entropy(model(X[part].to(dtype)), Y[part]).backward()
            inner.step()

    settings = dict(lr=0.7, momentum=0.9, nesterov=True)
    run = served(optimizer="sgd", steps=3, slices=2, **settings)
    model, twin = mlp().to(dtype), mlp().to(dtype).float()
    outer = torch.optim.SGD(twin.parameters(), **settings)
    with pawl.torch.join(model, samples=50, job=run.job) as member:
        for task in member:
            start, end = (copy.deepcopy(twin).to(dtype) for _ in range(2))
            local_steps(end, task.indices)
            for p, a, b in zip(
                twin.parameters(), start.parameters(), end.parameters(), strict=True
            ):
                p.backward((a.float() - b.float()).detach() / 2)
            if task.slice == 1:
                outer.step()
                outer.zero_grad()
            local_steps(model, task.indices)
            task.push_delta(0)
    run.finish()
    assert_close(load_file(export(run)), dict(twin.state_dict()))


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_push_backward_sends_during_the_pass_and_gives_the_same_bytes(served, transport):
    def wide():
        torch.manual_seed(3)
        layers = [nn.Linear(3, 600), nn.Linear(600, 600), nn.BatchNorm1d(600), nn.Linear(600, 600)]
        return nn.Sequential(Awkward(), *layers, nn.Linear(600, 3))

    def repeated(model, indices):
        return mean_loss(model, indices.repeat(2))

    settings = dict(steps=3, slices=2, shards=2, optimizer="sgd")
    plain, model, closed = wide(), wide(), []
    train(served(**settings), plain, repeated)
    run = served(transport=transport, **settings)
    with pawl.torch.join(model, samples=50, job=run.job) as member:

        def look(_):
            (index,) = [i for i, e in member._sync._entries.items() if e.names == ["4.weight"]]
            with pytest.raises(pawl.InputError, match="already been sent ahead"):
                member._client.gradient(index)
            closed.append(index)

        model[1].weight.register_hook(look)
        for task in member:
            task.push_backward(repeated(model, task.indices))
    run.finish()
    assert_same(model.state_dict(), plain.state_dict())
    assert len(closed) == 6


def test_push_backward_refuses_a_gradient_that_comes_in_two_parts(served):
    run, model = served(), nn.Linear(600, 600)
    with (
        pytest.raises(pawl.InputError, match="use_reentrant=False"),
        pawl.torch.join(model, samples=50, job=run.job) as member,
    ):
        for task in member:
            hidden = torch.ones(600, requires_grad=True)
            for _ in range(2):
                hidden = torch.utils.checkpoint.checkpoint(model, hidden, use_reentrant=True)
            task.push_backward(hidden.sum())
    run.processes[0].terminate()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_cuda_model_follows_the_cpu(served):
    def on_gpu(model, indices):
        return cross_entropy(model(X[indices].cuda()), Y[indices].cuda())

    cpu, gpu = mlp(nn.BatchNorm1d(8)), mlp(nn.BatchNorm1d(8)).cuda()
    train(served(optimizer="sgd", slices=1), cpu)
    train(served(optimizer="sgd", slices=1), gpu, on_gpu)
    assert_close(gpu.cpu().state_dict(), cpu.state_dict(), rtol=1e-4, atol=1e-4)


def with_view(register, view):
    """A layer with a second tensor over its weight's memory."""
    model = nn.Linear(3, 3)
    if register == "buffer":
        model.register_buffer("view", view(model.weight.data))
    else:
        model.view = nn.Parameter(view(model.weight.data))
    return model


class ExtraState(nn.Linear):
    def get_extra_state(self):
        return {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.LazyLinear(3), "'weight' has no values yet"),
        (lambda: nn.Linear(2, 2, device="meta"), "'weight' has no values yet"),
        (lambda: nn.Linear(2, 2, dtype=torch.complex64), "complex64"),
        (lambda: ExtraState(2, 2), "'_extra_state'"),
        (lambda: with_view("parameter", torch.t), "'weight' and 'view' share memory"),
        (lambda: with_view("parameter", lambda w: w[2, 2]), "'weight' and 'view' share memory"),
        (lambda: with_view("buffer", lambda w: w), "'weight' and 'view' share memory"),
        (lambda: {"w": torch.zeros(1)}, "must be a torch.nn.Module"),
    ],
)
def test_a_model_that_cannot_be_kept_is_refused(new_run, make, message):
    with pytest.raises(pawl.InputError, match=message):
        pawl.torch.join(make(), samples=1, job=new_run().job)


def test_f9_a_tie_or_a_buffer_that_differs_is_refused(served):
    run, model = served(steps=1), Awkward()
    untied, recast = Awkward(), Awkward()
    untied.shadow = nn.Linear(5, 5, bias=False)
    recast.calls = recast.calls.int()
    with pawl.torch.join(model, samples=50, job=run.job) as member:
        for other, message in [(untied, "'first.weight' is tied to"), (recast, "of I64.*of I32")]:
            with pytest.raises(pawl.InputError, match=message):
                pawl.torch.join(other, samples=50, job=run.job, name="stranger")
        for task in member:
            task.push(0)
    run.finish()


def test_a_gradient_that_would_be_dropped_is_an_error(served):
    run, model = served(), mlp()
    model[0].bias.requires_grad = False
    with (
        pytest.raises(pawl.InputError, match="'0.bias' has a gradient, but was frozen"),
        pawl.torch.join(model, samples=50, job=run.job) as member,
    ):
        model[0].bias.requires_grad = True
        for task in member:
            mean_loss(model, task.indices).backward()
            task.push(0)
    assert "0.bias" in run.wait_for("worker_evicted").detail
    run.processes[0].terminate()


def test_parameters_that_interleave_in_one_storage_follow_torch(served):
    run, model, twin = served(optimizer="sgd", lr=0.1, steps=3), mlp(), mlp()
    packed = torch.cat([model[0].weight, model[0].bias[:, None]], 1).detach()
    model[0].weight.data, model[0].bias.data = packed[:, :5], packed[:, 5]
    follow(twin, torch.optim.SGD(twin.parameters(), lr=0.1), train(run, model))
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_loaded_torchscript_module_is_trained(served):
    run, twin = served(optimizer="sgd", lr=0.1, steps=3, slices=1), mlp(nn.BatchNorm1d(8))
    model = torch.jit.load(io.BytesIO(torch.jit.script(twin).save_to_buffer()))
    follow(twin, torch.optim.SGD(twin.parameters(), lr=0.1), train(run, model))
    assert_close(model.state_dict(), twin.state_dict())


class Merging(nn.Linear):
    """Changes its weights in eval(), as a LoRA layer does."""

    def train(self, mode=True):
        if mode != self.training:
            self.bias.data += -1 if mode else 1
        return super().train(mode)


def test_eval_mode_is_entered_with_the_evaluations_weights(served):
    run, model = served(steps=2, lr=0), Merging(5, 3)
    nn.init.zeros_(model.bias)
    train(run, model, evaluate=lambda _: {"bias": model.bias[0].item()}, eval_samples=1)
    assert run.events("eval")[-1].bias == 1 and not model.bias.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_what_a_task_assigns_to_a_buffer_does_not_reach_the_next(served, dtype):
    run, model, data = served(steps=2), mlp(), torch.arange(6.0).view(3, 2)
    model.register_buffer("narrowed", torch.zeros(2))
    model.register_buffer("rebound", torch.zeros(2))
    with pawl.torch.join(model, samples=50, job=run.job) as member:
        model.to(dtype)
        for task in member:
            assert model.narrowed.dtype == model.rebound.dtype == dtype
            model.narrowed = data[task.slice].bfloat16()
            model.rebound.data = data[task.slice]
            task.push(0)
    run.finish()
    assert data.flatten().tolist() == list(range(6))


def test_a_tied_buffer_may_change_in_place_and_not_come_apart(served):
    run, model, zeros = served(steps=2, slices=1), mlp(), torch.zeros(2)
    model.register_buffer("low", zeros)
    model.register_buffer("high", zeros.detach())
    with pawl.torch.join(model, samples=50, job=run.job) as member:
        for task in member:
            model.high = model.high + 1
            with pytest.raises(pawl.InputError, match="'low', 'high'.* were one tensor"):
                task.push(0)
            model.high = model.low.add_(1)
            task.push(0)
    run.finish()
    assert model.high.tolist() == [2, 2]


class Versioned(nn.Linear):
    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        assert metadata.get("version") == 2
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def test_load_tells_a_module_its_version(served):
    run, model, fresh = served(steps=1), Versioned(5, 3), Versioned(5, 3)
    train(run, model)
    pawl.torch.load(fresh, run.dir)
    assert_same(fresh.state_dict(), model.state_dict())


def misaligned(values):
    memory = torch.frombuffer(bytearray(values.nbytes + 1), dtype=values.dtype, offset=1)
    return memory.view(values.shape).copy_(values)


def test_misaligned_tensors_train_as_aligned_ones_do(served):
    model, twin = mlp(nn.BatchNorm1d(8)), mlp(nn.BatchNorm1d(8))
    model[0].requires_grad_(False), twin[0].requires_grad_(False)
    for tensor in model.state_dict(keep_vars=True).values():
        tensor.data = misaligned(tensor.data)
    steps = train(served(optimizer="sgd", lr=0.1, slices=1, steps=3), model)
    follow(twin, torch.optim.SGD(twin.parameters(), lr=0.1), steps)
    assert_close(model.state_dict(), twin.state_dict())


def test_misaligned_arrays_are_taken(served):
    run, ones = served(steps=1, optimizer="sgd", lr=1), misaligned(torch.ones(1, 2)).numpy()
    tables = {"rows": pawl.Table(2, init_scale=0)}
    with pawl.join({"w": ones}, tables=tables, samples=3, job=run.job) as member:
        for task in member:
            task.add_row_gradients("rows", misaligned(torch.tensor([7])).numpy(), ones)
            task.push(0)
    run.finish()
    assert member.weights["w"].tolist() == [[1, 1]]
    assert member.lookup("rows", [7]).tolist() == [[-1, -1]]


@pytest.mark.filterwarnings("ignore")
def test_quantization_aware_training_needs_one_forward_pass_first_and_is_told_so(served):
    def build():
        model = mlp()
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
        return torch.ao.quantization.prepare_qat(model)

    run, model, twin = served(optimizer="sgd", lr=0.1, slices=1, steps=5), build(), build()
    with pytest.raises(pawl.InputError, match="weight_fake_quant.* one forward pass"):
        train(run, build())
    run.processes[0].terminate()
    run = served(optimizer="sgd", lr=0.1, slices=1, steps=5)
    model(X), twin(X)
    follow(twin, torch.optim.SGD(twin.parameters(), lr=0.1), train(run, model))
    assert_close(model.state_dict(), twin.state_dict())


def test_every_storage_stays_resizable(served):
    run, model, ids = served(steps=1), Awkward(), torch.tensor([1, 2])
    model.rows = pawl.torch.Embedding(2)
    train(run, model, lambda m, indices: mean_loss(m, indices) + m.rows(ids).sum())
    for tensor in ids, *model.parameters(), *model.buffers():
        assert tensor.untyped_storage().resizable()


def test_a_worker_with_another_data_version_is_refused(served):
    run, model = served(steps=1), mlp()
    with pawl.torch.join(model, samples=50, job=run.job, data_version="2024-06") as member:
        with pytest.raises(pawl.InputError, match="'2024-07'.* not what the run began with"):
            pawl.torch.join(mlp(), samples=50, job=run.job, name="late", data_version="2024-07")
        for task in member:
            task.push(0)
    run.finish()
