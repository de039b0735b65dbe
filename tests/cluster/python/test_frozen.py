"""Frozen tensors, kept by the run as bytes or left on the workers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from harness.processes import call
from harness.run import SHORT_S
from safetensors.torch import load_file, load_model, save_file
from torch import nn
from torch.testing import assert_close

import pawl.torch

X = torch.linspace(-1, 1, 16 * 4).view(16, 4)


def frozen(values):
    return nn.Parameter(values, requires_grad=False)


class Adapted(nn.Module):
    """Its base has several chunks, several types, odd sizes and odd strides."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(0)
        self.adapter = nn.Linear(4, 1)
        torch.manual_seed(seed)
        self.wide = frozen(torch.randn(700_001).bfloat16())
        self.packed = frozen(torch.randint(256, (300_003,), dtype=torch.uint8))
        self.turned = frozen(torch.randn(300, 400).t())
        self.mask = frozen(torch.randn(1000).relu().log().half())
        self.scalar = frozen(torch.randn((), dtype=torch.float64))
        self.empty = frozen(torch.zeros(0, 3))
        self.tied = self.turned

    def forward(self, x):
        target = self.wide[-1] + self.packed[-1] / 256 + self.turned[1, -1] + self.scalar
        return (self.adapter(x) - target).square().mean()


def train(run, model, **options):
    with pawl.torch.join(model, samples=len(X), job=run.job, **options) as member:
        for task in member:
            task.push_backward(model(X[task.indices].to(next(model.parameters()).device)))
    assert member.finished
    return run.finish()


def extend(run, steps, shards=1):
    """Starts the shards of a longer run. Returns what its workers need."""
    for index in range(shards):
        run.start_shard(index, shards=shards, steps=steps)
    return dict(overrides=[f"train.steps={steps}"])


def resume(run, model, **settings):
    return train(run, model, **extend(run, **settings))


def assert_same(state, other):
    assert_close(dict(state), dict(other), rtol=0, atol=0, equal_nan=True)


def export(run, *flags):
    out = run.folder / "model.safetensors"
    done = call("pawl", "ckpt", "export", run.dir, "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return out


def written(run):
    return [event.bytes_written for event in run.events("checkpoint")]


@pytest.mark.parametrize("shards", [1, 3])
def test_a_worker_with_another_base_gets_the_runs_which_is_written_once(served, shards):
    whole = Adapted()
    clean = train(served(steps=6), whole)
    run, stranger = served(steps=3, every_steps=1, keep=1), Adapted(seed=1)
    train(run, Adapted())
    assert written(run)[0] > 2_000_000 > 10_000 > max(written(run)[1:])

    assert resume(run, stranger, steps=6, shards=shards) == clean
    assert_same(stranger.state_dict(), whole.state_dict())
    # Other shards have other parts of it.
    assert sum(size > 30_000 for size in written(run)) == (1 if shards == 1 else 2)
    loaded = Adapted(seed=2)
    pawl.torch.load(loaded, run.dir)
    assert_same(loaded.state_dict(), whole.state_dict())


def overwrite_a_block(folder):
    (table,) = folder.glob("*.sst")
    with table.open("r+b") as file:
        file.seek(1000)
        file.write(b"damage")


@pytest.mark.parametrize("damage", [overwrite_a_block, shutil.rmtree])
def test_a_worker_makes_up_for_a_damaged_base(served, damage):
    run = served(steps=3, every_steps=1, shards=2, keep=9)
    train(run, Adapted())
    damage(run.checkpoint_path(3) / "shard-1-frozen")
    assert set(load_file(export(run, "--trained_only"))) == {"adapter.weight", "adapter.bias"}

    assert resume(run, Adapted(), steps=6, shards=2) == train(served(steps=6), Adapted())
    assert run.steps_of("resumed") == [3] and "asks a worker" in run.processes[-1].output
    assert call("pawl", "ckpt", "verify", run.checkpoint_path(4)).returncode == 0
    assert [size > 30_000 for size in written(run)[4:]] == [True, False, False]


def test_another_base_does_not_make_up_for_a_damaged_one(served):
    run = served(steps=1)
    train(run, Adapted())
    overwrite_a_block(run.checkpoint_path(1) / "shard-0-frozen")
    with pytest.raises(pawl.Error, match="every checkpoint .* is damaged"):
        resume(run, Adapted(seed=1), steps=2)
    assert run.processes[-1].wait() == 1
    assert "a worker's own copy is another" in run.processes[-1].output


def test_damage_to_the_shared_files_is_found_and_does_not_reach_the_result(served):
    run, model = served(steps=2, every_steps=1), Adapted()
    with pawl.torch.join(model, samples=len(X), job=run.job) as member:
        for task in member:
            if (task.step, task.slice) == (0, 0):
                overwrite_a_block(run.checkpoint_path(0) / "shard-0-frozen")
            task.push_backward(model(X[task.indices]))
    run.finish()
    verified = call("pawl", "ckpt", "verify", run.checkpoint_path(1))
    assert verified.returncode == 1 and "shard-0-frozen" in verified.stderr


def test_the_last_saves_check_of_a_base_may_outlast_the_disks_deadline(new_run):
    timeouts = dict(heartbeat_timeout=SHORT_S, stall_timeout=SHORT_S)
    run = new_run(worker_command=None, shards=1, steps=1, **timeouts)
    run.use_faulty_disk()
    slow = run.disk_cue("sleep", "read", "checkpoints/step-0/shard-0-frozen/*.sst", ms=150)
    run.start_shards()
    model = Adapted()
    model.large = frozen(torch.zeros(20 << 20, dtype=torch.uint8))
    train(run, model)
    assert len(slow.hits()) > 20 and not run.events("checkpoint_failed")


def test_a_local_base_is_never_written_and_another_is_refused_by_name(served):
    kept, local, other = Adapted(), Adapted(), Adapted()
    other.packed[-1] += 1
    train(served(steps=4), kept)
    run = served(steps=2)
    with pawl.torch.join(local, samples=len(X), job=run.job, frozen="local") as member:
        with pytest.raises(pawl.InputError, match="frozen tensor 'packed' has other values"):
            pawl.torch.join(other, samples=len(X), job=run.job, frozen="local", name="other")
        for task in member:
            task.push_backward(local(X[task.indices]))
    run.finish()

    longer = extend(run, steps=4)
    for model, how, message in (other, "local", "'packed' has other"), (kept, "kept", "and local"):
        with pytest.raises(pawl.InputError, match=message):
            pawl.torch.join(model, samples=len(X), job=run.job, frozen=how, **longer)
    train(run, Adapted(), frozen="local", **longer)
    assert max(written(run)) < 10_000

    pawl.torch.load(local, run.dir)
    assert_same(local.state_dict(), kept.state_dict())
    with pytest.raises(pawl.InputError, match="frozen tensor 'packed' has other values"):
        pawl.torch.load(other, run.dir)
    assert set(pawl.load(run.dir)) == {"adapter.weight", "adapter.bias"}
    assert set(load_file(export(run, "--trained_only"))) == {"adapter.weight", "adapter.bias"}
    whole = call("pawl", "ckpt", "export", run.dir, "--out", run.folder / "whole")
    assert whole.returncode == 2 and "--trained_only" in whole.stderr
    shown = json.loads(call("pawl", "ckpt", "show", run.dir, "--json").stdout)["tensors"]
    assert (shown[0]["dtype"], shown[0]["optimizer"], shown[0]["norm"]) == ("BF16", "local", None)


def test_a_script_that_changes_a_local_tensor_is_stopped(served):
    run, model = served(), Adapted()
    with (
        pytest.raises(pawl.InputError, match="changed frozen tensor 'wide'"),
        pawl.torch.join(model, samples=len(X), job=run.job, frozen="local") as member,
    ):
        for task in member:
            model.wide.data[5] += 1
            task.push_backward(model(X[task.indices]))
    run.processes[0].terminate()


@pytest.mark.filterwarnings("ignore:the script changed frozen")
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.wide.add_(1),
        lambda model: model.wide.data.add_(1),
        lambda model: model.turned.data.add_(1),
        lambda model: setattr(model.wide, "data", model.wide + 1),
        lambda model: setattr(model, "wide", frozen(model.wide + 1)),
    ],
)
def test_a_change_in_every_task_is_undone_before_the_next(served, change):
    run, model, clean = served(steps=3), Adapted(), Adapted()
    with pawl.torch.join(model, samples=len(X), job=run.job) as member:
        for task in member:
            task.push_backward(model(X[task.indices]))
            change(model)
    assert run.finish() == train(served(steps=3), clean)
    assert_same(model.state_dict(), clean.state_dict())


@pytest.mark.filterwarnings("error")
def test_a_model_that_is_cast_after_joining_gets_the_runs_base(served):
    run, first, model = served(steps=1), Adapted(), Adapted(seed=1)
    train(run, first)
    with pawl.torch.join(model, samples=len(X), job=run.job, **extend(run, steps=3)) as member:
        model.double()
        for task in member:
            assert torch.equal(model.wide, first.wide.double())
            task.push_backward(model(X[task.indices].double()))
    run.finish()


def test_a_tensor_may_be_thawed_and_frozen_between_runs(served):
    run, model = served(steps=1, optimizer="sgd", lr=1), Adapted()
    train(run, model)
    start = model.wide.clone()
    thawed = Adapted(seed=1)
    thawed.wide.requires_grad_()
    resume(run, thawed, steps=2)
    assert torch.equal(thawed.wide[:-1], start[:-1]) and thawed.wide[-1] != start[-1]
    again = Adapted(seed=2)
    resume(run, again, steps=3)
    assert torch.equal(again.wide, thawed.wide)
    assert set(load_file(export(run, "--trained_only"))) == {
        "wide",
        "adapter.weight",
        "adapter.bias",
    }
    lines = call("pawl", "ckpt", "diff", run.checkpoint_path(1), run.dir).stdout
    assert "wide: weights: 1 of 700001 values differ" in lines and "packed" not in lines


@pytest.mark.parametrize("how", ["kept", "local"])
def test_init_from_gives_a_kept_base_and_must_agree_with_a_local_one(served, tmp_path, how):
    source, model = Adapted(seed=1), Adapted()
    state = {name: tensor.contiguous().clone() for name, tensor in source.state_dict().items()}
    save_file(state | {"wide": state["wide"].float()}, tmp_path / "start.safetensors")
    settings = dict(steps=1, lr=0, init_from=tmp_path / "start.safetensors")
    if how == "local":
        run = served(**settings)
        with pytest.raises(pawl.InputError, match="'wide' is local, and has other values"):
            train(run, model, frozen=how)
        assert run.processes[0].wait() == 2
        model = Adapted(seed=1)
    train(served(**settings), model, frozen=how)
    assert_same(model.state_dict(), state)


def test_init_from_refuses_nan_in_a_frozen_tensor(served, tmp_path):
    state = {name: tensor.contiguous().clone() for name, tensor in Adapted().state_dict().items()}
    state["wide"][-1] = torch.nan
    save_file(state, tmp_path / "start.safetensors")
    run = served(init_from=tmp_path / "start.safetensors")
    with pytest.raises(pawl.InputError, match="'wide' in .* not a finite"):
        train(run, Adapted())
    assert run.processes[0].wait() == 2


def test_a_small_integer_parameter_may_count(served):
    run, model = served(steps=3), Adapted()
    model.count = frozen(torch.tensor(0))
    model.register_forward_pre_hook(lambda *_: model.count.add_(1) and None)
    train(run, model)
    assert model.count == 3


@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
def test_an_export_rounds_as_torch_does(served, name):
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}[name]
    run, model = served(steps=2), Adapted()
    model.small = nn.Parameter(torch.randn(100_000) * torch.logspace(-10, 4, 100_000))
    model.register_buffer("count", torch.tensor(3))
    train(run, model)
    state = model.state_dict()
    expected = {k: v.to(dtype) if v.is_floating_point() else v for k, v in state.items()}
    assert_same(load_file(export(run, "--dtype", name)), expected)


def test_exports_of_what_was_trained_and_of_each_tie_once(served):
    def build():
        torch.manual_seed(0)
        layers = [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4)]
        layers[3].weight = layers[2].weight
        layers[0].requires_grad_(False).register_buffer("constant", torch.ones(2))
        model = nn.Sequential(*layers)
        model.register_forward_hook(lambda _, __, output: output.square().mean())
        return model

    run, model, fresh = served(steps=2), build(), build()
    train(run, model)
    trained = load_file(export(run, "--trained_only"))
    assert_same(trained, {k: v for k, v in model.state_dict().items() if not k.startswith("0.")})
    load_model(fresh, export(run, "--tied_once"))
    assert_same(fresh.state_dict(), model.state_dict())


def test_an_export_that_cannot_be_made_leaves_no_file(served):
    run, model = served(steps=1), Adapted()
    model.wide[3] = 1e6
    train(run, model)
    out = run.folder / "out"
    for dtype, message in ("f16", "'wide' has a value that is too large"), ("int8", "not 'int8'"):
        done = call("pawl", "ckpt", "export", run.dir, "--out", out, "--dtype", dtype)
        assert done.returncode == 2 and message in done.stderr and not out.exists()


def test_a_format_1_checkpoint_with_a_base_held_as_floats_resumes(new_run):
    """Release 0.1 wrote it, after 2 steps of this job and this model with seed 0."""

    def build(seed):
        model = nn.Linear(4, 1)
        nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
        model.half_base = frozen((torch.arange(600) + seed).bfloat16())
        model.byte_base = frozen((torch.arange(1500) + seed).to(torch.uint8))
        model.register_forward_hook(lambda *_: model.weight.sum() * model.half_base[8])
        return model

    run = new_run(worker_command=None, shards=1, slices=1, optimizer="sgd", lr=0.5)
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "format-1-frozen", run.dir)
    model = build(seed=1)
    resume(run, model, steps=3)
    assert run.steps_of("resumed") == [2] and model.weight.tolist() == [[-12] * 4]
    assert_same(
        *({k: v for k, v in m.state_dict().items() if "base" in k} for m in (model, build(0)))
    )


class Wrapped(torch.Tensor):
    """A quantized weight as torchao has them: a tensor with no memory of its own."""

    def __new__(cls, codes):
        tensor = torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)
        tensor.codes = codes
        return tensor

    def __tensor_flatten__(self):
        return ["codes"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, options):
        assert function is torch.ops.aten.detach.default
        return cls(arguments[0].codes)


def test_a_tensor_that_wraps_others_is_known_by_them(served):
    def build(last):
        model = Adapted()
        model.quantized = frozen(Wrapped(torch.tensor([1, 2, last], dtype=torch.int8)))
        return model

    run = served(steps=2)
    with pytest.raises(pawl.InputError, match="'quantized' .* join with frozen=.local"):
        train(run, build(3))
    train(run, build(3), frozen="local")
    pawl.torch.load(build(3), run.dir)
    with pytest.raises(pawl.InputError, match="'quantized.codes' has other values"):
        pawl.torch.load(build(4), run.dir)


def test_a_4_bit_layer_with_lora_follows_torch(served):
    import bitsandbytes
    import peft

    def build():
        torch.manual_seed(0)
        layer = bitsandbytes.nn.Linear4bit(64, 64, compute_dtype=torch.float32, quant_type="nf4")
        base = nn.Sequential(layer).to("cuda" if torch.cuda.is_available() else "cpu")
        base.is_loaded_in_4bit = True
        layer.support_avx512bf16_for_cpu = True  # As on a CPU where eval mode would repack it.
        return peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["0"]))

    def loss_of(model, indices):
        x = X[indices].repeat(1, 16).to(next(model.parameters()).device)
        return (model(x) - x).square().mean()

    run, model, twin = served(steps=40, optimizer="sgd", lr=0.5), build(), build()
    with pytest.raises(pawl.InputError, match='join with frozen="local"'):
        pawl.torch.join(model, samples=len(X), job=run.job)
    evaluation = dict(evaluate=lambda indices: {"loss": loss_of(model, indices)}, eval_samples=16)
    with pawl.torch.join(model, samples=16, job=run.job, frozen="local", **evaluation) as member:
        for task in member:
            task.push_backward(loss_of(model, task.indices))
    run.finish()

    optimizer = torch.optim.SGD([p for p in twin.parameters() if p.requires_grad], lr=0.5)
    for _ in range(40):
        optimizer.zero_grad()
        loss_of(twin, range(16)).backward()
        optimizer.step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    assert run.events("step")[-1].loss < 0.7 * run.events("step")[0].loss
    loaded = build()
    pawl.torch.load(loaded, run.dir)
    assert_same(loaded.state_dict(), model.state_dict())
