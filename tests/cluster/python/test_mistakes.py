"""What a script gets wrong when it is moved onto Pawl, and what it is told."""

import functools
import math
import re
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader

import pawl.torch
from pawl.torch import _budget, _fingerprints

X = torch.ones(8, 2)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def layers():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))


def rightly(model, task):
    model.zero_grad()
    model(X).mean().backward()
    task.push(0)


def in_one_call(model, task):
    task.push_backward(model(X).mean())


def with_local_steps(model, task):
    model(X).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    task.push_delta(0)


def skipping_later_tasks(model, task):
    if task.step == 0:
        model(X).mean().backward()
    task.push(0)


def without_backward(model, task):
    task.push(model(X).mean())


def with_another_model(model, task):
    task.push_backward(layers()(X).mean())


def stepping_before_the_push(model, task):
    model(X).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    task.push(0)


def stepping_after_the_push(model, task):
    rightly(model, task)
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def with_a_new_head(model, task):
    model[1] = nn.Linear(2, 1)
    rightly(model, task)


def without_local_steps(model, task):
    model(X).mean().backward()
    task.push_delta(0)


def clipping_after_the_push(model, task):
    in_one_call(model, task)
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)


LOOPS = {
    clipping_after_the_push: "set train.clip_norm",
    rightly: None,
    in_one_call: None,
    with_local_steps: None,
    skipping_later_tasks: None,
    without_backward: "call loss.backward()",
    with_another_model: "the model that joined has no gradient",
    stepping_before_the_push: "remove optimizer.step()",
    stepping_after_the_push: "remove optimizer.step()",
    with_a_new_head: "'1.weight' was added after join",
    without_local_steps: "no weight has changed",
}


@pytest.mark.parametrize("body", LOOPS)
def test_only_a_loop_that_does_not_train_is_warned_once_at_its_own_line(served, body):
    run, model = served(steps=3, slices=1), layers()
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pawl.torch.join(model, samples=8, job=run.job) as member,
    ):
        for task in member:
            body(model, task)
    run.finish()
    told = [(LOOPS[body] in str(w.message), w.filename) for w in caught]
    assert told == ([(True, __file__)] if LOOPS[body] else [])


def varied():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 300), nn.Dropout(), nn.Linear(300, 300), nn.Linear(300, 1))
    model[2].requires_grad_(False)
    model.half_precision = nn.Parameter(torch.ones(3, dtype=torch.bfloat16))
    model.turned = nn.Parameter(torch.rand(3, 4).t())
    model.tied = model.turned
    model.register_buffer("average", torch.zeros(2))
    model.register_buffer("count", torch.tensor(0))
    model.register_buffer("fleeting", torch.zeros(2), persistent=False)
    model.plain, model.queue = torch.zeros(2), torch.rand(1000, 64)
    model.alias = model[0].bias.detach()
    return model.to(DEVICE)


def fused_step(model):
    model[0].bias.grad = torch.ones_like(model[0].bias)
    torch.optim.AdamW([model[0].bias], fused=True).step()


def renewed(model, name):
    setattr(model, name, nn.Parameter(getattr(model, name).detach().clone()))


# What a script does after one late push, and what it is told.
CHANGES = [
    (lambda m: m[0].weight.data[299, 1].add_(1e-4), "changed '0.weight' after joining"),
    (lambda m: m[0].weight.data.clamp_(max=0.7), "changed '0.weight' after joining"),
    (lambda m: setattr(m[3].bias, "data", m[3].bias + 1), "changed '3.bias' after joining"),
    (lambda m: m[3].reset_parameters(), "'3.weight' after joining.* goes for '3.bias'$"),
    (lambda m: m.half_precision.data.add_(1), "changed 'half_precision' after joining"),
    (lambda m: m.turned.data[0].zero_(), "changed 'turned' after joining"),
    (fused_step, "changed '0.bias' after joining"),
    (lambda m: m[2].weight.add_(1), "changed frozen tensor '2.weight'"),
    (lambda m: m[2].weight.data[299, 299].add_(1), "changed frozen tensor '2.weight'"),
    (lambda m: setattr(m[2].bias, "data", m[0].bias.data), "changed frozen tensor '2.bias'"),
    (lambda m: m.average.add_(1), "changed 'average' outside a task"),
    (lambda m: setattr(m, "count", m.count + 1), "changed 'count' outside a task"),
    (lambda m: m.fleeting.data.add_(1), "'fleeting' changes from task to task"),
    (lambda m: setattr(m, "plain", m.plain + 1), "'plain' changes from task to task"),
    (lambda m: m.register_buffer("late", torch.ones(1)), "'late' was added after join"),
    (lambda m: m.append(nn.PReLU().to(DEVICE)), "'4.weight' was added after join"),
    (lambda m: m.__setitem__(2, nn.Identity()), "'2.weight' was removed or moved"),
    (lambda m: m.__setitem__(0, nn.Sequential(m[0])), "'0.weight' was removed or moved"),
    (lambda m: setattr(m, "queue", m.queue.roll(1, 0)), "'queue' changes from task to task"),
    (lambda m: renewed(m, "tied"), "'turned' was untied after join"),
    (lambda m: m.eval(), r"'1' is trained in eval mode.* call model.train\(\)"),
    (lambda m: m[1].eval(), None),
    (lambda m: m[0].requires_grad_(False), None),
    (lambda m: renewed(m, "half_precision"), None),
    (lambda m: m.load_state_dict(m.state_dict()), None),
    (lambda m: setattr(m, "scratch", None), None),
    (lambda m: setattr(m, "scratch", torch.rand(2)), None),
]


def warnings_of(run, model, body, before=lambda: None):
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pawl.torch.join(model, samples=8, job=run.job) as member,
    ):
        before()
        for task in member:
            body(task)
    run.finish()
    assert member.finished and {warning.filename for warning in caught} <= {__file__}
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(("change", "message"), CHANGES)
def test_one_change_at_a_late_step_is_named(served, change, message):
    model = varied()

    def body(task):
        model.average += 1
        task.push_backward(model(X.to(DEVICE)).mean())
        if task.step == 7:
            change(model)

    told = warnings_of(served(steps=10, slices=1, lr=1e-6), model, body)
    assert [bool(re.search(message, text)) for text in told] == [True] * bool(message)


def test_changes_in_tasks_that_were_too_short_to_watch_are_named_at_the_end(served, monkeypatch):
    monkeypatch.setattr(_budget, "_SECONDS_FOR_EACH_PART", 1000)
    model = varied().extend(nn.Identity() for _ in range(40))

    def body(task):
        task.push_backward(model(X.to(DEVICE)).mean())
        if task.step == 4:
            model[2].bias.add_(1)
            model.register_buffer("late", torch.ones(1))

    told = warnings_of(served(steps=8, slices=1), model, body)
    assert [re.findall("'([\\w.]+)'", text) for text in told] == [["2.bias"], ["late"]]
    assert torch.equal(model[2].bias, varied()[2].bias)


def test_the_sums_that_a_gpu_takes_show_a_small_change_and_no_other(served, monkeypatch):
    monkeypatch.setattr(_fingerprints, "_is_in_host_memory", lambda _: False)
    model = varied()
    model.register_buffer("mask", torch.tensor([torch.nan, -torch.inf]))
    model.register_buffer("flags", torch.ones(0, dtype=torch.bool))

    def body(task):
        task.push_backward(model(X.to(DEVICE)).mean())
        if task.step == 2:
            model[0].weight.data[299, 1] *= 1.000001
            model.count.data += 1

    told = warnings_of(served(steps=4, slices=1), model, body)
    assert [re.findall("'([\\w.]+)'", text) for text in told] == [["0.weight"], ["count"]]


def test_state_that_starts_as_none_is_named_and_a_result_is_not(served):
    model = layers()
    model.center = model.auxiliary_loss = None
    nn.utils.spectral_norm(model[0]).requires_grad_(False)

    def body(task):
        model.auxiliary_loss = model(X).mean()
        model.center = model.auxiliary_loss.detach() + task.step
        task.push_backward(model.auxiliary_loss)

    (told,) = warnings_of(served(steps=3, slices=1), model, body)
    assert told.startswith("'center' changes from task to task") and "same goes" not in told


def test_a_frozen_change_is_named_also_beside_an_evaluation(served):
    run, model = served(steps=2, slices=1), varied()
    with (
        pytest.warns(match="changed frozen tensor '2.weight'"),
        pawl.torch.join(
            model, samples=8, job=run.job, evaluate=lambda _: {}, eval_samples=1
        ) as member,
    ):
        for task in member:
            task.push_backward(model(X.to(DEVICE)).mean())
            model[2].weight.data += task.step
    run.finish()


def test_eval_mode_for_a_moment_and_a_base_from_inference_mode_are_no_mistakes(served):
    model = varied()
    with torch.inference_mode():
        model.base = nn.Parameter(torch.ones(2), requires_grad=False)

    def body(task):
        model(X.to(DEVICE)).mean().backward()
        model.eval()
        task.push(0)
        model.train().zero_grad(set_to_none=False)

    assert not warnings_of(served(steps=2), model, body)


def test_weights_that_are_loaded_after_the_join_are_named(served):
    model = layers()
    load = functools.partial(model.load_state_dict, layers().state_dict())
    (told,) = warnings_of(served(steps=1), model, functools.partial(rightly, model), load)
    assert "'0.weight' after joining" in told and "Load or initialise weights before" in told


def test_pruning_after_the_join_is_named(served):
    model = layers()
    cut = functools.partial(prune.l1_unstructured, model[0], "weight", 0.5)
    told = warnings_of(served(steps=2), model, functools.partial(in_one_call, model), cut)
    assert "'0.weight_orig' was added after join" in told[0]


@pytest.mark.parametrize("made", ["before", "during"])
def test_a_parameter_outside_the_model_is_named(served, made):
    model, bystander = layers(), layers()
    bystander(X).sum().backward()
    outside = {"temperature": torch.ones(3, requires_grad=True)} if made == "before" else {}

    def body(task):
        loss = model(X.clone().requires_grad_()).mean()
        if task.step == 4:
            outside.setdefault("temperature", nn.Parameter(torch.ones(3)))
        if task.step >= 4:
            loss = loss * outside["temperature"].sum()
        loss.backward()
        task.push(loss.item())

    (told,) = warnings_of(served(steps=6, slices=1), model, body)
    assert told.startswith("'temperature' of shape (3,) got a gradient")


def test_a_run_that_skips_most_steps_says_so_early_and_names_its_optimizer(served):
    run = served(steps=60, slices=1, on_nonfinite="skip", optimizer=None)
    with pawl.join({"w": [0.0]}, samples=8, job=run.job) as member:
        for task in member:
            task.gradients["w"][:] = math.inf if task.step % 5 else 1
            task.push(0)
    run.finish()
    log = run.processes[0].output
    assert re.findall(r"(\d+ of \d+) steps trained nothing", log) == ["40 of 50", "48 of 60"]
    assert "optimizer: sgd (the default; set optimizer.kind in the job for another), lr 0.01" in log


def test_a_worker_command_that_never_joins_is_named(new_run):
    run = new_run(worker_command=[sys.executable, "-c", "pass"], workers=1, max_restarts=1)
    supervisor = run.start()
    assert supervisor.wait() == 1
    assert "must run a script that calls pawl.torch.join" in supervisor.last_lines


def test_workers_order_a_set_alike_or_are_warned(new_run, monkeypatch):
    program = """
import os, sys, pawl
os.environ["PYTHONHASHSEED"] = "0"  # Too late to matter.
print("order", list(set("abcdefghij")))
with pawl.join({"w": [0.0]}, samples=8, job=sys.argv[1] if sys.argv[1:] else None) as run:
    for task in run:
        task.push(0)
"""
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    run = new_run(worker_command=[sys.executable, "-c", program], min_workers=2)
    run.train()
    first, second = re.findall("order (.*)", run.processes[0].output)
    assert first == second and "PYTHONHASHSEED" not in run.processes[0].output
    by_hand = run.spawn("by-hand", [sys.executable, "-c", program, run.job])
    assert by_hand.wait() == 0 and "start every worker with PYTHONHASHSEED=1" in by_hand.output


def test_batches_are_watched_too_and_a_loop_over_epochs_is_warned(served):
    run, model = served(steps=1, slices=1), layers()
    with pawl.torch.join(model, samples=8, job=run.job) as member:
        with pytest.warns(match="remove optimizer.step"):
            for task, _ in member.batches(X):
                stepping_after_the_push(model, task)
        with pytest.warns(match="one loop covers every epoch"):
            assert not list(member.batches(X))
    run.finish()


def test_a_break_under_pawl_run_is_explained(new_run):
    program = """
import pawl
with pawl.join({"w": [0.0]}, samples=8) as run:
    for task in run:
        break
"""
    run = new_run(worker_command=[sys.executable, "-c", program], workers=1, shards=1)
    supervisor = run.start()
    supervisor.wait_for_output("left its loop before the run's end")
    supervisor.terminate()


def test_wrong_arguments_in_the_loop_are_named(served):
    run, model = served(steps=1, slices=1), layers()
    with (
        pytest.raises(pawl.InputError, match="what evaluate returns must be a dict"),
        pawl.torch.join(model, samples=8, job=run.job, evaluate=len, eval_samples=1) as member,
    ):
        for task in member:
            mistakes = {
                "loss must be a tensor, not float": lambda task: task.push_backward(0.0),
                "reason must be a string": lambda _: member.pause(30).__enter__(),
                "positive duration": lambda _: member.pause("why", [1]).__enter__(),
                "pass the data set inside yours": lambda _: next(member.batches(DataLoader(X))),
            }
            for message, mistake in mistakes.items():
                with pytest.raises(pawl.InputError, match=message):
                    mistake(task)
            rightly(model, task)
    run.processes[0].terminate()


def holding_ddp():
    """One that needs no process group."""
    wrapper = object.__new__(nn.parallel.DistributedDataParallel)
    nn.Module.__init__(wrapper)
    return nn.Sequential(wrapper)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pawl.torch.join(layers(), samples=X), r"len\(data\), not Tensor$"),
        (lambda: pawl.torch.join(layers(), samples=1, job={}), "job file's path, not dict"),
        (lambda: pawl.torch.join(layers(), samples=1, overrides=[1]), "overrides must be a list"),
        (lambda: pawl.torch.join(layers(), samples=1, evaluate=X), "must be a function"),
        (lambda: pawl.torch.join(layers(), samples=1, frozen=True), '"kept" or "local"'),
        (lambda: pawl.torch.join(layers(), samples=1, data_version=6), "must be a string"),
        (lambda: pawl.torch.join(holding_ddp(), samples=1), "pass the module inside it"),
        (lambda: pawl.join(dict(layers().named_parameters()), samples=1), "pawl.torch.join"),
        (lambda: pawl.torch.load("runs/job", layers()), "must be a torch.nn.Module, not str"),
        (lambda: pawl.load(None), "must be a path"),
    ],
)
def test_wrong_arguments_outside_a_run_are_named(mistake, message):
    with pytest.raises(pawl.InputError, match=message):
        mistake()
