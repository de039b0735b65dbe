"""With the default settings, a script that does not repeat gets one warning."""

import types
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import pawl.torch
from pawl.torch import _arithmetic


@pytest.mark.parametrize("cause", ["nothing", "generator", "state"])
def test_the_first_tensor_that_differs_is_named(served, cause):
    run = served(audit=None)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 1))
    unseeded, calls = np.random.default_rng(), 0
    with pawl.torch.join(model, samples=48, job=run.job) as member:
        for task in member:
            calls += 1
            noise = {"nothing": 0, "generator": unseeded.random(), "state": calls}[cause]
            task.push_backward(model(torch.randn(4, 3)).mean() + noise * model[3].bias.sum())
    run.finish()
    found = [event.tensor for event in run.events("not_repeatable")]
    assert found == ([] if cause == "nothing" else ["3.bias"])
    assert run.processes[0].output.count("warning") == len(found)


def test_f51_state_that_tasks_leave_behind_convicts_nobody(served, fork_worker, policy):
    def train(name, **options):
        torch.manual_seed(0)
        model = nn.Linear(3, 1)
        model.register_buffer("longest", torch.ones(()), persistent=False)
        with (
            warnings.catch_warnings(action="ignore"),
            pawl.torch.join(model, samples=48, name=name, **options) as member,
        ):
            for task in member:
                # As dynamic RoPE keeps the longest sequence that this worker has had.
                model.longest.clamp_(min=2 if name == "b" and task.step >= 3 else 1)
                task.push_backward(model(torch.ones(3) * model.longest).sum())

    run = served(audit=1, min_workers=3, on_worker_loss=policy)
    workers = [fork_worker(run, name, train) for name in "abc"]
    run.finish()
    for worker in workers:
        worker.join()
    (found,) = run.events("not_repeatable")
    assert found.tensor == "weight" and "The likely cause is 'longest'" in found.detail
    assert not run.evictions() and not run.events("audit_failed")


def test_rows_are_audited_too(served):
    run = served(audit=None, slices=1)
    unseeded = np.random.default_rng()
    with pawl.join({}, tables={"t": pawl.Table(2)}, samples=16, job=run.job) as member:
        for task in member:
            task.add_row_gradients("t", [5], unseeded.random((1, 2)))
            task.push(0)
    run.finish()
    assert [event.tensor for event in run.events("not_repeatable")] == ["t"]


def test_other_threads_at_a_resume_are_named(served):
    run = served(steps=2)
    for steps, threads in (2, 1), (4, 2):
        torch.set_num_threads(threads)
        shard = run.start_shard(0, steps=steps) if steps > 2 else run.processes[0]
        model = nn.Linear(3, 1)
        overrides = [f"train.steps={steps}"]
        with pawl.torch.join(model, samples=48, job=run.job, overrides=overrides) as member:
            for task in member:
                task.push_backward(model(torch.ones(3)).sum())
        torch.set_num_threads(1)
        run.finish()
    (warning,) = [line for line in shard.output.splitlines() if "warning" in line]
    assert warning.index("threads: 2") < warning.index("began with") < warning.index("threads: 1")


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("is_cuda", [False, True])
def test_a_model_on_a_gpu_is_told_to_use_deterministic_kernels(monkeypatch, is_cuda, deterministic):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    model = types.SimpleNamespace(parameters=lambda: [types.SimpleNamespace(is_cuda=is_cuda)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        _arithmetic.warn_unless_deterministic(model)
    assert len(caught) == (is_cuda and not deterministic)
