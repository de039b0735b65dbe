"""Slices and metrics that are means over something other than their samples."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import pawl.torch

SAMPLES, LENGTH, WORDS = 24, 6, 5
dice = torch.Generator().manual_seed(0)
TOKENS = torch.randint(WORDS, (SAMPLES, LENGTH), generator=dice)
LENGTHS = torch.randint(1, LENGTH + 1, (SAMPLES,), generator=dice)
LENGTHS[[0, 1, 12, 13, 14, 15]] = 0
LABELS = TOKENS.roll(1, 0).masked_fill(torch.arange(LENGTH) >= LENGTHS[:, None], -100)
JOB = dict(batch_size=8, steps=6, shuffle=False, optimizer="sgd", lr=0.5)


def language_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(WORDS, 4), nn.Linear(4, WORDS))


def token_mean(model, indices):
    """It is NaN, and so is its gradient, where there is no label."""
    labels = LABELS[indices].flatten()
    losses = cross_entropy(model(TOKENS[indices]).flatten(0, 1), labels, reduction="none")
    tokens = (labels != -100).sum()
    return (losses * (labels != -100) / tokens).sum(), tokens


@pytest.mark.parametrize(
    "settings",
    [
        dict(slices=1),
        dict(slices=4, shards=2),
        dict(slices=3, clip_norm=0.1),
        dict(slices=1, mode="async", max_staleness=0),
    ],
    ids=str,
)
@pytest.mark.parametrize("how", ["push", "push_backward"])
def test_any_number_of_slices_follows_the_whole_batch(served, settings, how):
    run, model, twin = served(**JOB | settings), language_model(), language_model()

    def evaluate(indices):
        loss, tokens = token_mean(model, indices)
        return {
            "loss": pawl.Mean(loss, weight=tokens),
            "by_sample": LENGTHS[indices].float().mean(),
        }

    options = dict(job=run.job, evaluate=evaluate, eval_samples=SAMPLES)
    with pawl.torch.join(model, samples=SAMPLES, **options) as member:
        for task in member:
            loss, tokens = token_mean(model, task.indices)
            if how == "push":
                loss.backward()
            getattr(task, how)(loss, {"again": pawl.Mean(loss, tokens)}, weight=tokens)
    run.finish()

    optimizer = torch.optim.SGD(twin.parameters(), lr=0.5)
    for event, batch in zip(run.events("step"), torch.arange(SAMPLES).split(8) * 2, strict=True):
        optimizer.zero_grad()
        loss, _ = token_mean(twin, batch)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(twin.parameters(), settings.get("clip_norm", math.inf))
        optimizer.step()
        expected = pytest.approx((loss.item(), loss.item(), norm.item()), rel=1e-5)
        assert (event.loss, event.again, event.grad_norm) == expected
    assert_close(model.state_dict(), twin.state_dict())
    evaluation = run.events("eval")[-1]
    assert evaluation.loss == pytest.approx(token_mean(twin, range(SAMPLES))[0].item(), rel=1e-5)
    assert evaluation.by_sample == pytest.approx(LENGTHS.float().mean().item())


def test_the_samples_as_the_weight_give_the_same_digest_as_none(served):
    digests = set()
    for weighted in False, True:
        run, model = served(), language_model()
        with pawl.torch.join(model, samples=SAMPLES, job=run.job) as member:
            for task in member:
                weight = len(task.indices) if weighted else None
                task.push_backward(model(TOKENS[task.indices]).square().mean(), weight=weight)
        digests.add(run.finish())
    assert len(digests) == 1


@pytest.mark.parametrize("weight", [0, None])
def test_a_step_with_no_label_counts_and_changes_no_weight(served, weight, capfd):
    run = served(optimizer="adamw", weight_decay=0.5, steps=3)
    model = language_model()
    with pawl.torch.join(model, samples=SAMPLES, job=run.job) as member:
        for task in member:
            ignored = torch.full((LENGTH,), -100)
            task.push_backward(cross_entropy(model(TOKENS[0]), ignored), weight=weight)
    run.finish()
    assert run.events("run_finished")[-1].step == 3 and not run.events("step")
    assert_close(model.state_dict(), language_model().state_dict(), rtol=0, atol=0)
    assert "warning: 3 of 3 steps trained nothing" in run.processes[0].output
    assert capfd.readouterr().err.count("such slices get weight 0") == (weight is None)


def test_an_empty_mean_makes_no_row(served):
    run = served(steps=1, slices=2)
    with pawl.join({}, tables={"rows": pawl.Table(1)}, samples=16, job=run.job) as member:
        for task in member:
            task.add_row_gradients("rows", [task.slice], [[task.slice]])
            task.push(1 if task.slice else math.nan)
    run.finish()
    assert pawl.load(run.dir)["rows.keys"].tolist() == [1]


def test_a_loss_of_nan_with_a_gradient_is_still_a_failure(served):
    run, model = served(), language_model()
    with (
        pytest.raises(pawl.Error, match="the loss is NaN or infinite"),
        pawl.torch.join(model, samples=SAMPLES, job=run.job) as member,
    ):
        for task in member:
            task.push_backward(model(TOKENS).mean() + math.nan)
    assert run.processes[0].wait() == 1


def test_buffers_are_still_means_over_samples(served):
    run, model = served(steps=1, slices=2), language_model()
    model.register_buffer("level", torch.zeros(1))
    model.register_buffer("count", torch.tensor(0))
    with pawl.torch.join(model, samples=16, job=run.job) as member:
        for task in member:
            model.level += 2 + 2 * task.slice
            model.count += 1
            task.push_backward(model(TOKENS).mean(), weight=5 * task.slice)
    run.finish()
    assert (model.level.item(), model.count.item()) == (3, 1)


def test_arrays_and_rows_are_weighted_alike(served):
    run = served(steps=1, optimizer="sgd", lr=1)
    tables = {"rows": pawl.Table(1, init_scale=0)}
    with pawl.join({"w": [0.0]}, tables=tables, samples=16, job=run.job) as member:
        for task in member:
            gradient, weight = [(1, 3), (5, 1), (math.nan, 0)][task.slice]
            task.gradients["w"][:] = gradient
            task.add_row_gradients("rows", [7, task.slice], np.full((2, 1), gradient))
            for wrong in -1, math.nan, math.inf, 1e-30, [1, 2]:
                with pytest.raises(pawl.InputError, match="the weight of"):
                    task.push(0, weight=wrong)
                with pytest.raises(pawl.InputError, match="the weight of metric 'm'"):
                    task.push(0, {"m": pawl.Mean(0, wrong)})
            task.push(gradient, weight=weight)
    run.finish()
    saved = pawl.load(run.dir)
    assert saved["w"].tolist() == [-2] and saved["rows.keys"].tolist() == [0, 1, 7]
    assert saved["rows.values"].ravel().tolist() == [-0.75, -1.25, -2]


def test_push_delta_takes_a_weight(served):
    run, model = served(steps=1, slices=2, optimizer="sgd", lr=1), nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    with pawl.torch.join(model, samples=16, job=run.job) as member:
        for task in member:
            model.weight.data += [1, 5][task.slice]
            task.push_delta(0, weight=[3, 1][task.slice])
    run.finish()
    assert model.weight.item() == 2
