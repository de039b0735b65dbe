"""The manual's Python, as it stands there. test_from_ddp.py has the scripts of that page."""

import functools
import json
import re
import textwrap

import numpy as np
import pytest
import torch
from harness.manual import BLOCKS, events, replaced
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import pawl
import pawl.torch

X = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, :2].argmax(1)
IDS = torch.arange(128).view(64, 2) % 8 + 2**60


def linear():
    torch.manual_seed(0)
    return nn.Linear(4, 2)


def error_of(model, indices=slice(None)):
    return cross_entropy(model(X[indices]), Y[indices])


@pytest.fixture
def run_block(tmp_path, monkeypatch):
    """Runs Python in a local run, in tmp_path/run, and returns its names."""
    joins = {module: module.join for module in (pawl, pawl.torch)}
    monkeypatch.chdir(tmp_path)

    def run(code, *overrides, job="", length="train.steps=20", **given):
        (tmp_path / "job.toml").write_text(job)
        overrides = ["run.dir=run", "train.batch_size=16", "optimizer.lr=0.2", *overrides]
        overrides += [length] if length else []
        for module, join in joins.items():
            local = functools.partial(join, local=True, job="job.toml", overrides=overrides)
            monkeypatch.setattr(module, "join", local)
        names = dict(pawl=pawl, torch=torch, nn=nn, cross_entropy=cross_entropy, x=X, y=Y) | given
        exec(code, names)
        return names

    return run


def in_a_loop(body):
    loop = "with pawl.torch.join(model, samples=64) as run:\n    for task in run:\n"
    return loop + textwrap.indent(body, 8 * " ")


def test_the_readmes_own_model(terminal):
    # Pawl is installed already, so the new environment only has to exist.
    terminal.define("python3", 'mkdir -p "$3/bin" && touch "$3/bin/activate"')
    terminal.override("train.steps=30", "cluster.workers=1", "optimizer.schedule=constant")
    terminal.paste(BLOCKS["README.md#your-own-model:sh"])
    assert events(terminal.checkout / "examples/cnn/runs/job", "eval")[-1].loss < 1.0


@pytest.mark.parametrize("name", ["README.md#your-own-model:python", "python.md#pytorch:python"])
def test_a_plain_loop_follows_pytorch(run_block, name):
    ours, theirs = linear(), linear()
    optimizer = torch.optim.SGD(ours.parameters(), lr=0.2)
    run_block(BLOCKS[name], "data.shuffle=false", model=ours, optimizer=optimizer)
    optimizer = torch.optim.SGD(theirs.parameters(), lr=0.2)
    for indices in torch.arange(64).split(16) * 5:
        optimizer.zero_grad()
        error_of(theirs, indices).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_constant_scale_changes_nothing(run_block):
    ours, theirs = linear(), linear()
    plain = BLOCKS["python.md#pytorch:python"]
    run_block(plain, "run.dir=plain", model=theirs)
    scaled = replaced(plain, "loss.backward()", "(loss * 1024).backward()")
    run_block(scaled, job=BLOCKS["python.md#gpus-and-mixed-precision:toml"], model=ours)
    assert ours.weight.equal(theirs.weight) and not ours.weight.equal(linear().weight)


def test_a_loss_by_token(run_block, tmp_path):
    model = linear()
    labels = Y.masked_fill(torch.arange(64) % 5 < 2, -100)

    def loss_of(indices, model=model):
        return cross_entropy(model(X[indices]), labels[indices]), int((labels[indices] >= 0).sum())

    code = BLOCKS["fine-tuning.md#a-loss-by-token:python"]
    run_block(
        code, "train.batch_size=64", length="train.steps=1", model=model, loss_of=loss_of, n=64
    )
    start = linear()
    loss_of(slice(None), start)[0].backward()
    torch.testing.assert_close(model.weight, start.weight - 0.2 * start.weight.grad)
    wanted = loss_of(slice(None))[0].item()
    assert events(tmp_path / "run", "eval")[-1].loss == pytest.approx(wanted)


def test_your_own_update_stops_early(run_block, tmp_path):
    model = linear()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.3)
    names = run_block(
        BLOCKS["own-update.md:python"],
        "train.eval_every_steps=5",
        length="train.steps=1000",
        model=model,
        optimizer=optimizer,
        plateau=torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer),
        ema=torch.optim.swa_utils.AveragedModel(model),
        clip_grad_norm_=nn.utils.clip_grad_norm_,
        loss_of=functools.partial(error_of, model),
        evaluate=lambda indices: {"loss": error_of(model, indices)},
        n=64,
    )
    *earlier, last = events(tmp_path / "run", "eval")
    assert last.loss < 0.1 <= min(event.loss for event in earlier)
    assert names["run"].finished and names["ema"].n_averaged == last.step


def test_a_stream_gives_each_sample_once(run_block, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    files = [tmp_path / f"{k}.jsonl" for k in range(2)]
    for file, numbers in zip(files, (range(40), range(40, 64)), strict=True):
        file.write_text("".join(json.dumps({"i": i}) + "\n" for i in numbers))
    model, seen = linear(), []
    run_block(
        BLOCKS["streams.md:python"],
        "faults.audit=false",
        length=None,
        datasets=datasets,
        files=list(map(str, files)),
        model=model,
        collate=lambda samples: [sample["i"] for sample in samples],
        loss_of=lambda batch: seen.extend(batch) or error_of(model, batch),
    )
    assert sorted(seen) == list(range(64)) and error_of(model) < error_of(linear())


def test_numpy_as_a_jobs_worker_command(terminal):
    given = "import numpy as np\nn, initial_array, loss = 8, np.zeros(1), 0\n"
    given += "gradient = lambda w, indices: 100 * (w - 3)\n"
    script = given + BLOCKS["python.md#numpy:python"] + "print('final', final)"
    (terminal.home / "train.py").write_text(script)
    (terminal.home / "job.toml").write_text(BLOCKS["python.md:toml"])
    assert "final [3.]" in terminal.paste("pawl run job.toml", terminal.home)


def test_a_table_in_numpy(run_block):
    code = BLOCKS["python.md#sparse-tables:python2"]
    given = dict(x=np.full(8, 2**60), n=8, loss=0, some_ids=np.array([2**60, 5]))
    names = run_block(code, "optimizer.lr=1", gradient=lambda rows: (rows - 1) / len(rows), **given)
    np.testing.assert_allclose(names["final"], [[1] * 16, [0] * 16], atol=1e-5)


def test_a_model_with_a_table_learns(run_block):
    code = BLOCKS["python.md#sparse-tables:python"] + "model = Clicks()\n"
    code += in_a_loop("task.push_backward(mse_loss(model(ids[task.indices]), y[task.indices]))")
    targets = (IDS[:, 0] % 4).float() - 1
    torch.manual_seed(0)
    model = run_block(code, length="train.steps=60", ids=IDS, y=targets, mse_loss=mse_loss)["model"]
    assert mse_loss(model(IDS), targets) < 0.01


def test_a_table_admits_ids_at_their_third_use(run_block):
    ids = torch.cat([torch.full([62], 7), torch.tensor([8, 8])])
    code = BLOCKS["tables.md:python"] + "model = Model()\n"
    code += in_a_loop("task.push_backward(model.head(model.items(ids[task.indices])).mean())")
    run_block(code, job=BLOCKS["tables.md:toml"], length="train.epochs=1", ids=ids)
    assert pawl.load("run")["items.keys"].tolist() == [7]


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.users, self.items = pawl.torch.Embedding(4), pawl.torch.Embedding(4)
        self.bottom = nn.Linear(4, 4)

    def top(self, dense, users, items):
        return (dense + users - items).square().mean()

    def forward(self, users, items):
        return (self.users(users) * self.items(items)).sum(1)


def test_prefetching_changes_nothing_and_the_frozen_model_serves(run_block, tmp_path):
    from onnx.reference import ReferenceEvaluator

    prefetch, rest = BLOCKS["tables.md#round-trips:python"].split("\n", 1)
    batch = "features, (users, items) = x[task.indices], ids[task.indices].T\n"
    for folder, first in ("runs/plain", ""), ("runs/clicks", prefetch):
        code = in_a_loop(f"{batch}{first}\n{rest}task.push_backward(loss)")
        model = run_block(code, f"run.dir={folder}", model=TwoTowers(), ids=IDS)["model"]
    np.testing.assert_equal(pawl.load("runs/clicks"), pawl.load("runs/plain"))

    users, items = (column.clone() for column in IDS.T)
    given = dict(TwoTowers=TwoTowers, users=users[:3], items=items[:3])
    run_block(BLOCKS["embeddings.md#freezing-for-serving:python"], **given)
    session = ReferenceEvaluator(str(tmp_path / "model.onnx"))
    (served,) = session.run(None, {"users": users.numpy(), "items": items.numpy()})
    assert served.all()
    np.testing.assert_allclose(served, model(users, items).detach(), atol=1e-6)


def test_both_calls_of_a_bag_agree(run_block):
    made, calls = BLOCKS["embeddings.md#embeddingbag:python"].split("\n\n")
    model = nn.Module()
    run_block(made, self=model)
    rows = torch.arange(32.0).view(2, 16)
    model.load_state_dict({"history.keys": torch.tensor([5, 9]), "history.values": rows})
    ids = torch.tensor([[5, 9], [9, -1]])
    inputs = {"ids": ids}, {"ids": ids.flatten(), "offsets": torch.tensor([0, 2])}
    for call, given in zip(calls.splitlines(), inputs, strict=True):
        assert eval(call, {"self": model, **given}).equal(torch.stack([rows.mean(0), rows[1]]))


TRAINER_GIVEN = """
from transformers import TrainingArguments
from trainer_script import language_model

model = language_model()
data = [{"input_ids": [i % 50, 1, 2], "labels": [i % 50, 1, 2]} for i in range(64)]
"""


def test_a_trainer_script(terminal, pytestconfig):
    import transformers

    names = {}
    exec(BLOCKS["README.md:python"] + TRAINER_GIVEN, names)
    assert names["Trainer"] is not transformers.Trainer
    assert issubclass(names["Trainer"], transformers.Trainer)

    terminal.environment["PYTHONPATH"] += f":{pytestconfig.rootpath / 'programs'}"
    (terminal.home / "train.py").write_text(TRAINER_GIVEN + BLOCKS["trainer.md:python"])
    (terminal.home / "job.toml").write_text(BLOCKS["trainer.md:toml"])
    terminal.paste("pawl run job.toml cluster.workers=1 train.slices=4", terminal.home)
    assert events(terminal.home / "runs/job", "run_finished")[0].step == 6
    saved = transformers.AutoModelForCausalLM.from_pretrained(terminal.home / "out")
    ids = torch.tensor([[0, 1, 2]])
    assert saved(ids, labels=ids).loss < names["model"](ids, labels=ids).loss


DDP_GIVEN = """
import os, torch, pawl.torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_
from torch.optim import AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR

torch.manual_seed(0)
model, x, steps = torch.nn.Linear(4, 2), torch.randn(128, 4), 4
y, shuffled = x[:, :2].argmax(1), lambda epoch: torch.arange(128)
"""
DDP_END = "print(f'loss {cross_entropy(model(x), y):.4f};', flush=True)\nos._exit(0)"


def test_torchrun_and_pawl_run_end_with_the_same_loss(terminal, sandbox):
    def losses(script, command):
        (terminal.home / "train.py").write_text(DDP_GIVEN + BLOCKS[script] + DDP_END)
        return re.findall(r"loss (\S+);", terminal.paste(BLOCKS[command], terminal.home))

    (terminal.home / "job.toml").write_text(BLOCKS["from-ddp.md#keep-your-recipe:toml"])
    terminal.override("cluster.workers=1", "train.slices=2")
    theirs = losses("from-ddp.md#keep-your-recipe:python", "from-ddp.md#keep-your-recipe:sh")
    ours = losses("from-ddp.md#keep-your-recipe:python2", "from-ddp.md#keep-your-recipe:sh2")
    assert len(ours) == 1 and theirs == 2 * ours


def test_the_benchmark_beside_pytorch_on_a_cpu(terminal):
    small = f"--device cpu --hidden 64 --batch-size 32 --repeats 1 --bin {terminal.programs}"
    command = BLOCKS["gpu.md#the-benchmark-beside-pytorch:sh"]
    assert "Their weights differ by" in terminal.paste(
        replaced(command, "compare.py", f"compare.py {small}")
    )
