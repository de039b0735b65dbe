"""What is refused, or warned of, with the user's own update."""

import collections
import re

import pytest
import torch
from torch import nn

import pawl.torch


class Holder:
    def __init__(self, value):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def train(model, in_task=lambda run, task: None, settings=None, **options):
    settings = {"train.steps": 4} | (settings or {})
    with pawl.torch.join(model, samples=4, local=True, settings=settings, **options) as run:
        for task in run:
            model(torch.ones(1)).sum().backward()
            in_task(run, task)
            task.push(0)


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.1, **options)


@pytest.mark.parametrize(
    "value, words",
    [
        (
            [print],
            "state 'mine.value.0' is a builtin_function_or_method, which cannot be saved without",
        ),
        (collections.namedtuple("Pair", "a b")(1, 2), "'mine.value' is a Pair"),
        (torch.ones(2).to_sparse(), "'mine.value' is a Tensor of torch.sparse_coo"),
    ],
)
def test_state_that_needs_pickling_is_refused_at_the_join(value, words):
    with pytest.raises(pawl.InputError, match=re.escape(words)):
        pawl.torch.join(nn.Linear(1, 1), samples=1, update=print, state={"mine": Holder(value)})


@pytest.mark.parametrize(
    "options, words",
    [
        (dict(on_eval=print, evaluate=print, eval_samples=1), "need update= or optimizer="),
        (dict(update=print, on_eval=print), "on_eval= needs evaluate="),
        (dict(update=sgd(nn.Linear(1, 1)).step), "pass optimizer= instead"),
        (dict(optimizer=sgd(nn.Linear(1, 1))), "the SGD has no parameter of the model that joined"),
        (dict(state={"mine": Holder(1)}), "need update= or optimizer="),
        (dict(update=print, optimizer=sgd(nn.Linear(1, 1))), "optimizer= is short for"),
        (dict(optimizer=[]), "several need update="),
        (dict(update=print, state={"count": 3}), "state_dict and load_state_dict, not int"),
        (dict(update=print, settings={"train.mode": "async"}), "cannot be used with the workers"),
        (dict(settings={"faults.on_nonfinite": "update"}), "join with their own update"),
        (
            dict(update=print, settings={"optimizer.group": [{"match": "bias"}]}),
            "give their optimizer",
        ),
    ],
)
def test_arguments_that_do_not_fit_are_named(options, words):
    with pytest.raises(pawl.InputError, match=words):
        train(nn.Linear(1, 1), **options)


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_in_the_loop_is_refused(fused):
    model = nn.Linear(1, 1)
    optimizer = sgd(model, fused=fused)
    with pytest.raises(pawl.InputError, match="changed 'weight' outside update="):
        train(model, lambda run, task: optimizer.step(), optimizer=optimizer)


def test_an_update_that_changes_a_frozen_tensor_is_refused():
    model = nn.Linear(1, 1)
    model.bias.requires_grad_(False)
    with pytest.raises(pawl.InputError, match="frozen tensor 'bias'.* list it in state="):
        train(model, update=lambda _: model.bias.data.add_(1))


@pytest.mark.parametrize("own", [False, True])
def test_stop_is_refused_in_the_loop(own):
    with pytest.raises(pawl.InputError, match="is for update= and on_eval="):
        train(nn.Linear(1, 1), lambda run, task: run.stop(), update=print if own else None)


@pytest.mark.parametrize("missing", ["SGD", "StepLR"])
def test_what_the_update_uses_and_the_state_lacks_is_named(missing):
    model = nn.Linear(1, 1)
    optimizer = sgd(model, momentum=0.9)
    parts = {"SGD": optimizer, "StepLR": torch.optim.lr_scheduler.StepLR(optimizer, 100)}
    state = {name: part for name, part in parts.items() if name != missing}
    with pytest.warns(UserWarning, match=f"changes a {missing} that is not in state=") as caught:
        train(model, update=lambda _: [part.step() for part in parts.values()], state=state)
    assert len(caught) == 1


def test_a_state_that_does_not_load_what_it_saved_is_named():
    holder = Holder(torch.tensor(0.1))
    holder.load_state_dict = lambda state: setattr(holder, "value", state["value"].half().float())
    with pytest.warns(UserWarning, match="does not give back .* in 'mine.value'"):
        train(nn.Linear(1, 1), update=print, state={"mine": holder})


def test_a_run_cannot_change_its_kind_or_its_state(tmp_path):
    (job := tmp_path / "job.toml").touch()
    model = nn.Linear(1, 1)
    train(model, job=job, optimizer=sgd(model))
    with pytest.raises(pawl.InputError, match="the run has its own update"):
        train(model, job=job, settings={"train.steps": 8})
    with pytest.raises(pawl.InputError, match=r"has \['optimizer'\], and this worker's has \[\]"):
        train(model, job=job, settings={"train.steps": 8}, update=print)


def test_the_jobs_optimizer_is_said_to_have_no_effect(capsys):
    train(nn.Linear(1, 1), update=print, settings={"optimizer.lr": 0.5})
    assert "own update, which leaves optimizer.lr without effect" in capsys.readouterr().err


@pytest.mark.parametrize("listed", [False, True])
def test_a_scheduler_in_the_loop_is_refused(listed):
    model = nn.Linear(1, 1)
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    state = {"optimizer": optimizer} | ({"scheduler": scheduler} if listed else {})

    def late(run, task):
        if task.step == 3:
            scheduler.step()

    with pytest.raises(pawl.InputError, match="steps a scheduler outside update="):
        train(model, late, update=lambda _: optimizer.step(), state=state)
    with pytest.raises(pawl.InputError, match="nothing would step the scheduler"):
        train(model, optimizer=optimizer, state={"scheduler": scheduler})


def test_a_task_that_changes_the_state_is_refused():
    holder = Holder(torch.zeros(1))
    with pytest.raises(pawl.InputError, match="a task or an evaluation changed state 'mine'"):
        train(
            nn.Linear(1, 1), lambda *_: holder.value.add_(1), update=print, state={"mine": holder}
        )


@pytest.mark.parametrize(
    "words", ["left the gradients, which are cleared", "adds a parameter group"]
)
def test_an_update_that_cannot_work_as_meant_is_named(words):
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD([model.weight], lr=0.1)

    def update(step):
        if "group" in words and step == 1:
            optimizer.add_param_group({"params": [model.bias]})
        if "group" in words or step % 2:
            optimizer.step()

    with pytest.warns(UserWarning, match=words) as caught:
        train(model, update=update, state={"optimizer": optimizer})
    assert len(caught) == 1
