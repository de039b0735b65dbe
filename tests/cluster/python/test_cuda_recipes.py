"""Own updates and the Trainer on a GPU, beside plain PyTorch there. Without a GPU these skip."""

import pytest
import recipes
import torch
import transformers
from test_own_update import UNSET, distance
from test_trainer_faults import (
    RECIPE,
    SLOW_S,
    finish,
    kill_at,
    new_job,  # noqa: F401  A fixture.
    start_with_gates,
    weights_of,
)
from trainer_script import make

from pawl.transformers import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

ON_GPU = dict(use_cpu=False, dataloader_pin_memory=True, full_determinism=True)
ARGUMENTS = {
    "f32": {},
    "bf16": dict(bf16=True),
    "fp16": dict(fp16=True),
    "recomputed": dict(gradient_checkpointing=True),
    "lora": dict(model=dict(lora=True)),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", recipes.RECIPES)
def test_a_recipe_trains_as_in_plain_pytorch_and_through_a_kill(new_run, name):
    ours, theirs, start = (recipes.RECIPES[name]("cuda") for _ in range(3))
    events = []
    recipes.train_on_pawl(ours, local=True, on_event=events.append)
    assert events[-1]["step"] == recipes.train_plainly(theirs)
    assert distance(ours.model, theirs.model, start.model) < 1e-4

    worker = ["python", recipes.__file__, name, "--device=cuda"]
    run = new_run(**UNSET, worker_command=worker, every_steps=2, backup_tasks=False)
    death = run.cue("die", step=5, slice=0, times=1)
    run.start(min_workers=2)
    assert run.finish(SLOW_S) == events[-1]["digest"]
    assert death.hits() and len(run.evictions()) == 1


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_trainer_has_the_stock_weights(tmp_path, name):
    options = ON_GPU | ARGUMENTS[name] | dict(max_steps=8, eval_strategy="steps", eval_steps=4)
    stock = make(transformers.Trainer, tmp_path / "stock", **options)
    start = weights_of(stock.model)
    stock.train()
    ours = make(Trainer, tmp_path / "ours", **options)
    ours.train()
    assert next(ours.model.parameters()).is_cuda
    end = weights_of(stock.model)
    apart = (weights_of(ours.model) - end).norm() / (end - start).norm()
    print(f"distance from the stock Trainer: {apart:.2g} of the update")
    assert apart < 1e-3


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_kill_leaves_the_trainers_digest_as_it_was(new_job, policy, precision):  # noqa: F811
    options = RECIPE | ON_GPU | {"model": dict(dropout=0.1), precision: True}
    clean = new_job(options, workers=1)
    clean.start()
    run = new_job(options, on_worker_loss=policy, backup_tasks=False, every_steps=2)
    (gate,) = start_with_gates(run, 3)
    kill_at(run, gate, 3, listener=True)
    assert finish(run) == finish(clean)
    assert len(run.evictions()) == 1
