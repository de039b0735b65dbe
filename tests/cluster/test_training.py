"""What a run without faults computes."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness import reference
from harness.data import write_safetensors
from harness.processes import BIN, SANITIZED, call
from harness.run import scripted_worker

SGD = dict(optimizer="sgd", lr=0.1)
GROUPS = [
    dict(match=["*.bias"], weight_decay=0, lr_multiplier=2),
    dict(match=["layers.1.*"], kind="adagrad", gradient_multiplier=3),
    dict(match=["layers.1.bias", "layers.2.bias"], lr_multiplier=0.5),
    dict(match=["layers.0.weight"], frozen=True),
]
RECIPES = {
    "sgd": dict(SGD, weight_decay=0.01),
    "momentum": dict(SGD, momentum=0.8, weight_decay=0.01),
    "nesterov": dict(SGD, momentum=0.8, nesterov=True),
    "adam": dict(optimizer="adam", betas=[0.8, 0.95], eps=1e-3, weight_decay=0.05),
    "adamw": dict(optimizer="adamw", weight_decay=0.5),
    "adagrad": dict(optimizer="adagrad", lr=0.05, weight_decay=0.01),
    "rmsprop": dict(optimizer="rmsprop", lr=0.003, alpha=0.9),
    "rmsprop_momentum": dict(optimizer="rmsprop", lr=0.001, momentum=0.7, weight_decay=0.01),
    "cosine": dict(SGD, schedule="cosine", warmup_steps=3, min_lr=0.01),
    "linear": dict(SGD, schedule="linear", schedule_steps=9, min_lr=0.02),
    "step": dict(SGD, schedule="step", warmup_steps=2, decay_every_steps=4, decay_factor=0.5),
    "clip_global": dict(SGD, clip_norm=0.7),
    "clip_tensor": dict(SGD, clip_norm=0.2, clip_scope="tensor"),
    "groups": dict(optimizer="adam", weight_decay=0.1, clip_norm=0.7, group=GROUPS),
    "drop_last": dict(SGD, drop_last=True),
}


def random_weights(*widths):
    random = np.random.default_rng(2)
    weights = {}
    for k, (inputs, outputs) in enumerate(zip(widths, widths[1:], strict=False)):
        weights[f"layers.{k}.weight"] = random.normal(0, inputs**-0.5, (outputs, inputs))
        weights[f"layers.{k}.bias"] = random.normal(0.1, 0.1, outputs)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_follows_the_float64_reference(new_run, dataset, tmp_path, recipe):
    start = random_weights(20, 8, 6, 3)
    write_safetensors(tmp_path / "start.safetensors", start)
    # 103 samples: six batches in slices of 6, 5 and 5, then one in slices of 3, 2 and 2.
    batches = dict(epochs=2, batch_size=16, slices=3, shuffle=False)
    run = new_run(
        **dataset.mlp(init_from=tmp_path / "start.safetensors", **batches, **RECIPES[recipe])
    )
    run.train()

    expected, history = reference.train(run.settings, start, *dataset.samples("train"))
    actual = run.weights()
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name])
    assert_close([(e.loss, e.lr, e.grad_norm) for e in run.events("step")], history)
    (evaluation,) = run.events("eval")
    loss, accuracy, _ = reference.differentiate(expected, *dataset.samples("eval"))
    assert_close((evaluation.loss, evaluation.accuracy), (loss, accuracy))


def test_fine_tuning_keeps_a_frozen_body_and_starts_a_new_head(new_run, dataset, tmp_path):
    pretrained = random_weights(20, 8, 6, 10)
    write_safetensors(tmp_path / "start.safetensors", pretrained)
    fresh = new_run(**dataset.mlp())
    fresh.train()
    run = new_run(
        **dataset.mlp(init_from=tmp_path / "start.safetensors", init_exclude=["layers.2.*"]),
        group=[dict(match=["layers.0.*"], frozen=True)],
    )
    run.train()

    unloaded, first, last = fresh.weights(0), run.weights(0), run.weights()
    for name in first:
        source = unloaded if name.startswith("layers.2.") else pretrained
        assert np.array_equal(first[name], source[name]), name
        assert np.array_equal(first[name], last[name]) == name.startswith("layers.0."), name


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("shards", [1, 2, 3])
def test_the_numbers_of_shards_and_workers_do_not_change_the_digest(
    new_run, dataset, shards, workers
):
    # The middle layer has three chunks.
    job = dataset.mlp(hidden=[400, 400], slices=5, clip_norm=0.5, epochs=2)
    run = new_run(**job, shards=shards, workers=workers, min_workers=workers)
    assert run.train() == run.clean_digest()
    assert len(run.events("worker_joined")) == workers


def test_the_digest_notices_the_seed_the_slices_and_one_step(new_run):
    run = new_run()
    changes = [{}, dict(seed=1), dict(slices=3), dict(steps=11)]
    assert len({run.clean_digest(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize("samples", [103, 98], ids=["short_batch", "fewer_samples_than_slices"])
def test_f31_each_sample_counts_once_an_epoch(new_run, samples):
    worker = scripted_worker({"tally": (samples,)}, samples=samples)
    run = new_run(worker_command=worker, epochs=2, slices=5, workers=3, optimizer="sgd", lr=1)
    run.cue("trace")
    run.train()

    slices = {(step, index): indices for _, step, index, indices in run.pushes()}
    assert all(slices.values())
    batches = [sum((v for k, v in sorted(slices.items()) if k[0] == s), []) for s in range(14)]
    epochs = [sum(batches[:7], []), sum(batches[7:], [])]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(samples))
    assert epochs[0] != epochs[1]
    expected = np.zeros(samples)
    for batch in batches:
        expected[batch] += 1 / len(batch)
    assert_close(run.weights()["tally"], expected)
    assert run.steps_of("run_finished") == [14]


def test_f36_a_slice_with_no_gradient_for_a_tensor_counts_as_zero(new_run):
    worker = scripted_worker({"other": (9,), "tally": (16,)}, samples=16)
    run = new_run(worker_command=worker, steps=4, shuffle=False, optimizer="sgd", lr=1)
    run.cue("skip", tensor="tally", slice=1)
    run.train()
    assert run.weights()["tally"].tolist() == [4 / 16] * 8 + [0] * 8


def test_f36_a_tensor_with_no_gradient_at_all_is_left_alone(new_run):
    run = new_run(optimizer="adamw", weight_decay=0.1, every_steps=6)
    for tensor in "long", "rare":
        run.cue("skip", tensor=tensor, from_step=6)
    run.train()

    before, after = run.weights(6), run.weights(12)
    assert {name for name in after if np.array_equal(before[name], after[name])} == {"long", "rare"}


@pytest.mark.skipif(SANITIZED, reason="it would take too long")
def test_the_example_reaches_the_published_accuracy(new_run):
    """0.8833 is the figure for an MLP in Fashion-MNIST's own README."""
    example = Path(__file__).parents[2] / "examples" / "fashion_mnist.toml"
    run = new_run()
    run.spawn("pawl", [BIN / "pawl", "run", example, f"run.dir={run.dir}"])
    run.finish(patience_s=300)
    assert run.events("eval")[-1].accuracy >= 0.8833
    assert json.loads(call("pawl", "ckpt", "show", run.dir, "--json").stdout)["step"] == 2350
