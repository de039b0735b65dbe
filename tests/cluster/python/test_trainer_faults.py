"""pawl.transformers.Trainer under `pawl run`.

Every worker takes seconds to import transformers. PAWL_TEST_TRAINER=1 adds the tests that start
many, and those with distilgpt2, which print their figures.
"""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import transformers
from harness.cues import complete_lines
from harness.processes import is_alive, kill, send, wait_until
from test_pretrained import GPT, from_hub
from trainer_script import ARGUMENTS, language_model, make

from pawl.transformers import Trainer

PROGRAMS = Path(__file__).parents[1] / "programs"
SLOW_S = 900
STEPS = 12
long = pytest.mark.skipif(not os.environ.get("PAWL_TEST_TRAINER"), reason="PAWL_TEST_TRAINER=1")
RECIPE = dict(
    max_steps=STEPS,
    eval_strategy="steps",
    eval_steps=2,
    save_strategy="steps",
    save_steps=2,
    load_best_model_at_end=True,
    patience=4,
    include_num_input_tokens_seen="all",
)
TRACKED = dict(report_to=["mlflow", "tensorboard"], disable_tqdm=False)


@pytest.fixture
def new_job(new_run, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    unset = dict.fromkeys(["steps", "batch_size", "optimizer", "lr", "log_every_steps"])

    def new(options, **settings):
        command = [sys.executable, str(PROGRAMS / "trainer_script.py"), json.dumps(options)]
        return new_run(**unset | {"shards": 1, "worker_command": command} | settings)

    return new


def lines_of(run, name):
    """(pid, text) of each line that the script has noted."""
    rows = [line.split(" ", 1) for line in complete_lines(run.folder / "cues" / name)]
    return [(int(pid), text) for pid, text in rows]


def reported(run, name):
    """(pid, step) of each log with that name."""
    logs = [(pid, json.loads(text)) for pid, text in lines_of(run, "reported")]
    return [(pid, log["step"]) for pid, log in logs if name in log]


def in_mlflow(tmp_path, name):
    """The steps of a metric, in the store's only run, which must have been ended."""
    (run,) = (tmp_path / "mlruns" / "0").glob("*/metrics")
    assert "status: 3" in (run.parent / "meta.yaml").read_text()
    return [int(line.split()[2]) for line in (run / name).read_text().splitlines()]


def finish(run):
    return run.finish(SLOW_S)


def start_with_gates(run, *steps):
    """A worker that is killed must then come back before the run goes on."""
    gates = [run.hold(step, slice=0) for step in steps]
    run.start(min_workers=2)
    return gates


def wait_at(run, gate, step):
    """Returns the listener's pid, once the run is held after that step and has reported it."""

    def reporters():
        return gate.hits() and [pid for pid, at in reported(run, "loss") if at == step]

    return wait_until(reporters, f"the report of step {step}", SLOW_S)[-1]


def kill_at(run, gate, step, *, listener):
    pid = wait_at(run, gate, step)
    others = [it.pid for it in run.events("worker_joined") if it.pid != pid and is_alive(it.pid)]
    kill(pid if listener else others[-1])
    gate.release()


def weights_of(model):
    return torch.cat([p.detach().cpu().flatten() for p in model.parameters() if p.requires_grad])


def distance_from_stock(run, options):
    """Of the model that the script saved, as a share of the stock Trainer's update."""
    accumulation = ARGUMENTS["gradient_accumulation_steps"] * run.settings["slices"]
    options = options | {"gradient_accumulation_steps": accumulation}
    stock = make(transformers.Trainer, run.folder / "stock", **options)
    start = weights_of(stock.model)
    stock.train()
    model, out = options.get("model", {}), run.folder / "out"
    if model.get("lora"):
        import peft

        base = language_model(model.get("pretrained"))
        saved = peft.PeftModel.from_pretrained(base, out, is_trainable=True)
    else:
        saved = transformers.AutoModelForCausalLM.from_pretrained(out)
    state = transformers.TrainerState.load_from_json(out / "trainer_state.json")
    for name in "global_step", "best_global_step", "num_input_tokens_seen", "total_flos":
        assert getattr(state, name) == getattr(stock.state, name), name
    assert options.get("stream") or state.epoch == stock.state.epoch
    end = weights_of(stock.model)
    return float((weights_of(saved) - end).norm() / (end - start).norm())


def test_a_killed_listener_changes_neither_the_result_nor_the_tracked_run(new_job, tmp_path):
    clean = new_job(RECIPE, workers=1)
    clean.start()
    digest = finish(clean)
    assert distance_from_stock(clean, RECIPE) < 1e-3
    steps = clean.events("run_finished")[0].step
    assert 6 < steps < STEPS, "the recipe stops early, on a count from before the kill"

    run = new_job(RECIPE | TRACKED, on_worker_loss="continue", backup_tasks=False, slices=None)
    (gate,) = start_with_gates(run, 5)
    kill_at(run, gate, 5, listener=True)
    assert finish(run) == digest

    assert len({pid for pid, _ in reported(run, "loss")}) == 2
    assert in_mlflow(tmp_path, "loss") == list(range(1, steps + 1))
    assert in_mlflow(tmp_path, "eval_loss") == list(range(2, steps + 1, 2))
    assert in_mlflow(tmp_path, "train_loss") == [steps]
    out = run.folder / "out"
    assert len(list((out / "runs").iterdir())) == 1
    written = [Path(folder).name for _, folder in lines_of(run, "writers")]
    assert written == [*(f"checkpoint-{step}" for step in range(2, steps + 1, 2)), "out"]
    model = (out / "model.safetensors").read_bytes()
    assert model == (clean.folder / "out" / "model.safetensors").read_bytes()


@long
@pytest.mark.parametrize("listener", [False, True], ids=["other", "listener"])
def test_a_rollback_repeats_steps_in_mlflow_only_with_a_new_listener(new_job, tmp_path, listener):
    options = dict(max_steps=8, model=dict(dropout=0.1), bf16=True, eval_on_start=True)
    clean = new_job(options, workers=1)
    clean.start()
    run = new_job(options | TRACKED, every_steps=4, backup_tasks=False)
    (gate,) = start_with_gates(run, 6)
    run.wait_for("checkpoint", step=4, patience_s=SLOW_S)
    kill_at(run, gate, 6, listener=listener)
    assert finish(run) == finish(clean)
    assert run.steps_of("resumed") == [4]
    assert in_mlflow(tmp_path, "loss") == [1, 2, 3, 4, 5, 6, *([5, 6] if listener else []), 7, 8]


@long
@pytest.mark.parametrize("policy", ["continue", "rollback"])
def test_a_stream_gives_the_stock_weights_through_a_kill(new_job, policy):
    options = dict(max_steps=8, stream=True)
    run = new_job(options, on_worker_loss=policy, backup_tasks=False)
    (gate,) = start_with_gates(run, 4)
    kill_at(run, gate, 4, listener=False)
    finish(run)
    assert distance_from_stock(run, options) < 1e-3


@long
def test_a_listener_that_dies_in_a_save_leaves_no_partial_folder(new_job):
    run = new_job(dict(max_steps=6, save_strategy="steps", save_steps=2), on_worker_loss="continue")
    gate = run.hold(4, slice=1, times=1)
    run.start(min_workers=2)
    kill(*wait_until(gate.hits, "the save", SLOW_S))
    finish(run)
    out = run.folder / "out"
    folders = [path for path in out.iterdir() if path.is_dir()]
    expected = {"checkpoint-2", "checkpoint-4", "checkpoint-6"}
    if "checkpoint-4 is missing" in run.processes[0].output:
        expected.remove("checkpoint-4")
    assert {folder.name for folder in folders} == expected
    assert all((folder / "trainer_state.json").exists() for folder in folders)


@long
def test_a_stopped_run_saves_no_model_and_resumes(new_job):
    clean = new_job(RECIPE, workers=1)
    clean.start()
    run = new_job(RECIPE, backup_tasks=False)
    (gate,) = start_with_gates(run, 5)
    wait_at(run, gate, 5)
    send(signal.SIGTERM, run.processes[0].pid)
    gate.release()
    assert run.processes[0].wait(SLOW_S) == 128 + signal.SIGTERM
    assert not (run.folder / "out" / "model.safetensors").exists()
    run.start()
    assert finish(run) == finish(clean)
    assert (run.folder / "out" / "model.safetensors").exists()


@long
def test_one_slice_has_the_digest_of_a_local_run(new_job, tmp_path):
    options = RECIPE | dict(model=dict(dropout=0.1))
    make(Trainer, tmp_path / "local", **options).train()
    events = (tmp_path / "local" / "_pawl" / "run" / "events.jsonl").read_text().splitlines()
    run = new_job(options, slices=1, audit=1)
    run.start()
    assert finish(run) == json.loads(events[-1])["digest"]
    assert not run.events("audit_failed") and not run.events("not_repeatable")


@long
def test_a_job_that_contradicts_the_arguments_is_refused(new_job):
    run = new_job(RECIPE, workers=1, epochs=3)
    process = run.start()
    assert process.wait(SLOW_S) == 2
    assert "the job sets train.epochs" in process.output


@long
@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora"])
def test_distilgpt2_has_the_stock_weights_and_one_digest_through_kills(new_job, lora):
    model = dict(pretrained=from_hub(GPT), lora=lora)
    options = dict(model=model, max_steps=6, learning_rate=1e-3 if lora else 5e-5)
    clean = new_job(options, workers=1, keep=1)
    clean.start()
    digest = finish(clean)
    distance = distance_from_stock(clean, options)
    print(f"distance from the stock Trainer: {distance:.2g} of the update")
    assert distance < 1e-3
    for policy in "continue", "rollback":
        run = new_job(options, on_worker_loss=policy, backup_tasks=False, keep=1, every_steps=3)
        first, second = start_with_gates(run, 1, 4)
        kill_at(run, first, 1, listener=True)
        kill_at(run, second, 4, listener=False)
        assert finish(run) == digest
        assert len(run.evictions()) == 2
