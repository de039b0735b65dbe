"""The scripts of docs/from-ddp.md, as they stand there, against each library's own training."""

import functools
import gc
import itertools
import json
import math

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import send_to_device
from harness.manual import BLOCKS
from torch import nn
from torch.nn.functional import cross_entropy, softplus
from torch.optim import Adam, AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR, StepLR
from torch.utils.data import DataLoader, TensorDataset, default_collate

import pawl.torch

SCRIPTS = {
    "Keep your recipe": BLOCKS["from-ddp.md#keep-your-recipe:python2"],
    "Or let the shards update": BLOCKS["from-ddp.md#or-let-the-shards-update:python"],
    "Lightning": BLOCKS["from-ddp.md#lightning:python"],
    "Accelerate": BLOCKS["from-ddp.md#accelerate:python"],
    "A GAN": BLOCKS["from-ddp.md#a-gan:python"],
}
JOB = BLOCKS["from-ddp.md#keep-your-recipe:toml"]
OTHER_JOBS = {"Or let the shards update": BLOCKS["from-ddp.md#or-let-the-shards-update:toml"]}

# Those of the page's job. An epoch's last batch is short.
EPOCHS, BATCH, STEPS = 4, 128, 12
_generator = torch.Generator().manual_seed(1)
X = 8 * torch.randn(300, 6, generator=_generator)  # So large that the clipping matters.
Y = X[:, :3].argmax(1)
TRAIN_SET, VAL_SET = TensorDataset(X, Y), TensorDataset(-X[:50], Y[:50])
NAMES = {
    **{it.__name__: it for it in (Accelerator, Adam, AdamW, CosineAnnealingLR, default_collate)},
    **{it.__name__: it for it in (cross_entropy, math, pawl, send_to_device, softplus, torch)},
    "DistributedDataParallel": nn.parallel.DistributedDataParallel,
    "clip_grad_norm_": nn.utils.clip_grad_norm_,
    "dist": dist,
    "nn": nn,
    "shuffled": lambda epoch: torch.arange(len(X)),
    "steps": STEPS,
    "train_set": TRAIN_SET,
    "val_set": VAL_SET,
    "x": X,
    "y": Y,
}


def mlp(inputs=6, outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


def assert_same_training(ours, theirs, start):
    """Within a ten-thousandth of the update."""
    ours, theirs, start = (
        nn.utils.parameters_to_vector(m.parameters()) for m in (ours, theirs, start)
    )
    assert (ours - theirs).norm() < 1e-4 * (theirs - start).norm()


def events(run, kind):
    rows = map(json.loads, (run.dir / "events.jsonl").read_text().splitlines())
    return [row for row in rows if row["event"] == kind]


class Interrupted(KeyboardInterrupt):
    pass


@pytest.fixture
def train(tmp_path, monkeypatch, recwarn):
    """Runs a section's script with its job, and returns the script's names.

    `given()` makes the names that the script takes for granted. A second run is interrupted and
    then resumed with new ones, which gives the same digest only if `state` lacks nothing.
    """
    join = pawl.torch.join

    def run_script(section, given, folder, overrides, interrupt_at=None):
        def hear(event):
            if event["event"] == "step" and event["step"] == interrupt_at:
                raise Interrupted

        job = tmp_path / "job.toml"
        job.write_text(OTHER_JOBS.get(section, JOB))
        overrides = [f"run.dir={tmp_path / folder}", *overrides, "data.shuffle=false"]
        overrides += ["run.log_every_steps=1", "checkpoint.every_steps=2"]
        options = {"local": True, "job": job, "overrides": overrides, "on_event": hear}
        monkeypatch.setattr(pawl.torch, "join", functools.partial(join, **options))
        names = NAMES | given()
        exec(SCRIPTS[section], names)
        return names

    def train_twice(section, given, *overrides):
        recwarn.clear()
        whole = run_script(section, given, "whole", overrides)
        with pytest.raises(Interrupted):
            run_script(section, given, "parts", overrides, interrupt_at=7)
        resumed = run_script(section, given, "parts", overrides)
        assert 0 < events(resumed["run"], "resumed")[-1]["step"] < STEPS
        [first], [second] = (events(names["run"], "run_finished") for names in (whole, resumed))
        assert (first["step"], first["digest"]) == (STEPS, second["digest"])
        assert [str(warning.message) for warning in recwarn] == []
        return whole

    return train_twice


@pytest.mark.parametrize("section", ["Keep your recipe", "Or let the shards update"])
def test_both_ways_train_as_ddp_does(train, section, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    one_rank = {"init_method": f"file://{tmp_path}/store", "world_size": 1, "rank": 0}
    start = functools.partial(dist.init_process_group, **one_rank)
    monkeypatch.setattr(dist, "init_process_group", start)
    theirs = mlp()
    exec(BLOCKS["from-ddp.md#keep-your-recipe:python"], NAMES | {"model": theirs})
    gc.collect()  # A wrapper that outlives its group can hang when it is freed.
    dist.destroy_process_group()

    assert_same_training(train(section, lambda: {"model": mlp()})["model"], theirs, mlp())


def test_a_lightning_module_trains_as_under_its_trainer(train, tmp_path):
    import lightning  # It takes seconds.

    class Classifier(lightning.LightningModule):
        def __init__(self, lr=0.01):
            super().__init__()
            self.save_hyperparameters()
            self.net = mlp()

        def training_step(self, batch, batch_idx):
            loss = cross_entropy(self.net(batch[0]), batch[1]) * (1 + batch_idx)
            self.log("train/loss", loss, prog_bar=True)
            return loss

        def validation_step(self, batch, batch_idx):
            self.log_dict({"val_loss": cross_entropy(self.net(batch[0]), batch[1])})

        def configure_optimizers(self):
            optimizer = AdamW(self.parameters(), lr=self.hparams.lr)
            return [optimizer], [StepLR(optimizer, 1, 0.5)]

    theirs = Classifier()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        gradient_clip_val=1.0,
        default_root_dir=tmp_path,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(theirs, DataLoader(TRAIN_SET, BATCH), DataLoader(VAL_SET, BATCH))

    names = train("Lightning", lambda: {"module": Classifier()})
    module = names["module"]
    assert_same_training(module, theirs, Classifier())
    for kind, metric in ("step", "train/loss"), ("eval", "val_loss"):
        wanted = trainer.callback_metrics[metric].item()
        assert events(names["run"], kind)[-1][metric] == pytest.approx(wanted, rel=1e-4)

    # What the page says does not carry over.
    assert (module.current_epoch, module.global_step) == (0, 0)
    module.automatic_optimization = False
    for use in lambda: module.trainer, module.optimizers, lambda: module.manual_backward(X):
        with pytest.raises(RuntimeError, match="not attached to a `Trainer`"):
            use()


# In bf16 a gradient's rounding depends on the slices.
@pytest.mark.parametrize(("precision", "slices"), [("no", 2), ("bf16", 1)])
def test_a_prepared_model_trains_as_under_accelerate(
    train, monkeypatch, request, precision, slices
):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
    AcceleratorState._reset_state(reset_partial_state=True)
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))

    def given():
        model = mlp()
        optimizer = AdamW(model.parameters(), lr=0.01)
        scheduler = CosineAnnealingLR(optimizer, STEPS)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    accelerator = Accelerator()
    assert accelerator.mixed_precision == precision
    theirs, optimizer, scheduler, loader = accelerator.prepare(
        *given().values(), DataLoader(TRAIN_SET, BATCH)
    )
    for _ in range(EPOCHS):
        for inputs, labels in loader:
            optimizer.zero_grad()
            accelerator.backward(cross_entropy(theirs(inputs), labels))
            accelerator.clip_grad_norm_(theirs.parameters(), 1.0)
            optimizer.step()
            scheduler.step()

    ours = train("Accelerate", given, f"train.slices={slices}")["model"]
    assert_same_training(ours, theirs, mlp())


def test_a_gan_trains_as_in_a_plain_loop(train):
    def networks():
        return {"critic": mlp(6, 1), "generator": mlp(64, 6)}

    def given():
        made = networks()
        noises.append(drawn := [])
        made["generator"].register_forward_pre_hook(lambda _, inputs: drawn.append(inputs[0]))
        return made

    noises = []
    ours = train("A GAN", given, "faults.audit=false")["model"]

    theirs = nn.ModuleDict(networks())
    critic, generator = theirs.values()
    for_critic, for_generator = (
        Adam(it.parameters(), 2e-4, (0.5, 0.999)) for it in theirs.values()
    )
    noise = (torch.cat(noises[0][i : i + 2]) for i in itertools.count(0, 2))  # Of two slices.
    for real in (X.split(BATCH) * EPOCHS)[::2]:
        for_critic.zero_grad()
        softplus(-critic(real)).mean().backward()
        softplus(critic(generator(next(noise)).detach())).mean().backward()
        for_critic.step()
        for_generator.zero_grad()
        softplus(-critic(generator(next(noise)))).mean().backward()
        for_generator.step()
    for name, start in networks().items():
        assert_same_training(ours[name], theirs[name], start)
