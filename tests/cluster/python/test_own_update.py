"""The user's own update: equal to plain PyTorch, and the same on any workers and after faults."""

import functools
import json
import re
import signal
import time

import pytest
import recipes
import torch
from harness import processes
from harness.cues import complete_lines
from harness.processes import PATIENCE_S, call, wait_until
from harness.run import SHORT_S
from safetensors.torch import load_file
from torch import nn
from worker_cues import append_line, obeying_cues

import pawl.torch

# The script supplies these.
UNSET = dict(steps=None, batch_size=None, slices=None, optimizer=None, lr=None)


def flat(tensors):
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors])


def distance(ours, theirs, start):
    """As a share of the update."""
    ours, theirs, start = (flat(model.parameters()) for model in (ours, theirs, start))
    return (ours - theirs).norm() / (theirs - start).norm()


def ended_well(workers):
    for worker in workers:
        worker.join(PATIENCE_S)
    return [worker.exitcode for worker in workers] == [0] * len(workers)


def training(name):
    return lambda **options: recipes.train_on_pawl(recipes.RECIPES[name](), **options)


@functools.cache
def local_result(name):
    recipe, events = recipes.RECIPES[name](), []
    run = recipes.train_on_pawl(recipe, local=True, on_event=events.append)
    assert run.finished and events[-1]["event"] == "run_finished"
    return recipe, events[-1], run.dir


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", recipes.RECIPES)
def test_a_recipe_trains_as_in_plain_pytorch(name):
    ours, finished, _ = local_result(name)
    theirs, start = recipes.RECIPES[name](), recipes.RECIPES[name]().model
    assert finished["step"] == recipes.train_plainly(theirs)
    assert distance(ours.model, theirs.model, start) < 1e-4
    if name == "averaged":
        assert distance(ours.ema, theirs.ema, start) < 1e-4
    if name == "plateau":
        assert finished["step"] < recipes.STEPS
        assert ours.optimizer.param_groups[0]["lr"] == theirs.optimizer.param_groups[0]["lr"]
    if name == "scaler":
        assert ours.scaler.state_dict() == theirs.scaler.state_dict()
        assert next(iter(ours.optimizer.state.values()))["step"] == recipes.STEPS - 1


@pytest.mark.parametrize("name", recipes.RECIPES)
def test_the_digest_is_the_same_on_any_number_of_workers(served, fork_worker, name):
    expected = local_result(name)[1]["digest"]
    for count in 1, 2, 5:
        run = served(**UNSET, shards=count // 2 + 1, min_workers=count, every_steps=5, audit=None)
        workers = [fork_worker(run, f"w{i}", training(name)) for i in range(count)]
        assert run.finish() == expected and ended_well(workers)
        assert "warning" not in run.processes[0].output


def test_a_lost_worker_and_a_new_one_change_nothing(served, fork_worker, policy):
    expected = local_result("averaged")[1]["digest"]
    run = served(**UNSET, shards=2, on_worker_loss=policy, min_workers=2, backup_tasks=False)
    run.cue("die", step=7, slice=0, times=1)
    gate = run.hold(9)
    workers = {name: fork_worker(run, name, training("averaged")) for name in "ab"}
    workers.pop(run.wait_for("worker_evicted").worker).join()
    workers["c"] = fork_worker(run, "c", training("averaged"))
    run.wait_for("worker_joined", worker="c")
    gate.release()
    assert run.finish() == expected and ended_well(list(workers.values()))
    assert run.steps_of("resumed") == ([] if policy == "continue" else [0])
    assert not run.events("replica_differs")


def test_a_lost_worker_changes_nothing_with_int8_both_ways(served, fork_worker):
    narrow = dict(**UNSET, gradient_dtype="int8", weight_dtype="int8", backup_tasks=False)
    clean = served(**narrow, transport="tcp")
    fork_worker(clean, "a", training("averaged"))
    run = served(**narrow, shards=2, transport="auto", on_worker_loss="continue", min_workers=2)
    run.cue("die", step=7, slice=0, times=1)
    gate = run.hold(9)
    workers = {name: fork_worker(run, name, training("averaged")) for name in "abc"}
    workers.pop(run.wait_for("worker_evicted").worker).join()
    gate.release()
    assert run.finish() == clean.finish() != local_result("averaged")[1]["digest"]
    assert ended_well(list(workers.values()))


def test_the_last_replica_takes_the_run_back_to_its_checkpoint(served, fork_worker):
    # The shards keep 32 sums, so a later step cannot be reached from the first snapshot.
    def train(**options):
        recipe = recipes.Muon()
        recipe.settings = recipes.SETTINGS | {"train.steps": 45}
        recipes.train_on_pawl(recipe, **options)

    digests = []
    for step in None, 20, 40:
        run = served(**UNSET, on_worker_loss="continue")
        if step:
            run.cue("die", step=step, times=1)
            fork_worker(run, "a", train).join()
        survivor = fork_worker(run, "b", train)
        digests.append(run.finish())
        assert ended_well([survivor])
        assert run.steps_of("resumed") == ([0] if step == 40 else [])
    assert len(set(digests)) == 1
    assert "no worker is left that has the weights of step 40" in run.processes[0].output


def test_a_lost_shard_and_a_stop_change_nothing(served, fork_worker):
    expected = local_result("gan")[1]["digest"]
    run = served(**UNSET, shards=2, every_steps=4)
    before_kill, before_stop = run.hold(6), run.hold(13)
    worker = fork_worker(run, "a", training("gan"))
    before_kill.wait()
    run.wait_for("checkpoint", step=4)
    processes.kill(run.processes[1].pid)
    run.processes[1].wait()
    before_kill.release()
    run.start_shard(1)
    before_stop.wait()
    processes.send(signal.SIGTERM, run.processes[0].pid)
    wait_until(lambda: "take a snapshot" in (run.dir / "status").read_text(), "the stop")
    before_stop.release()
    assert [run.processes[i].wait() for i in (0, 2)] == [143, 143] and ended_well([worker])
    assert run.wait_for("run_stopped").step >= 13
    run.start_shard(0, shards=1)
    worker = fork_worker(run, "a", training("gan"))
    assert run.finish() == expected and ended_well([worker])


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("name", ["gan", "plateau"])
def test_the_workers_carry_the_run_over_a_lost_shard(served, fork_worker, name, replicas):
    expected = local_result(name)[1]["digest"]
    run = served(**UNSET, shards=2, min_workers=2, replicas=replicas)
    shards, gates = run.processes[:2], [run.hold(5), run.hold(9)]
    workers = [fork_worker(run, worker, training(name)) for worker in "ab"]
    for index, (gate, step) in enumerate(zip(gates, (5, 9), strict=True)):
        gate.wait()
        run.wait_for("step", step=step)
        if index > 0:
            run.wait_for("shard_joined", pid=run.processes[-1].pid)
        shards[index].kill()
        gate.release()
        if index == 0 or replicas == 1:
            run.start_shard(index)

    assert run.finish() == expected and ended_well(workers)
    assert run.repeats_no_step() and not run.evictions()
    assert [(event.shard, event.step) for event in run.events("failed_over")] == [(0, 5), (1, 9)]


def test_a_replica_that_drifts_is_named_and_reloads(served, fork_worker):
    def train(name, **options):
        recipe = recipes.Averaged()
        update = recipe.update

        def drifting(step):
            update(step)
            if name == "b" and step == 5:
                recipe.ema.n_averaged += 1

        recipe.update = drifting
        assert recipes.train_on_pawl(recipe, name=name, **options).finished
        assert recipe.ema.n_averaged == recipes.STEPS

    run = served(**UNSET, min_workers=3, every_steps=8, workers=4)
    gate = run.hold(2)
    workers = [fork_worker(run, name, train) for name in "abc"]
    gate.wait(3)
    gate.release()
    assert run.finish() == local_result("averaged")[1]["digest"] and ended_well(workers)
    (event,) = run.events("replica_differs")
    assert (event.step, event.workers) == (8, ["b"])
    assert "the state is not the same on b as on a, c" in event.detail


def test_its_checkpoints_serve_every_command(tmp_path):
    recipe, finished, folder = local_result("averaged")
    other = local_result("clamp")[2]
    assert call("pawl", "ckpt", "verify", folder).returncode == 0
    assert finished["digest"] in call("pawl", "ckpt", "list", folder).stdout
    shown = json.loads(call("pawl", "ckpt", "show", folder, "--json").stdout)
    assert shown["optimizer"] == shown["tensors"][0]["optimizer"] == "update"
    assert {"name": "optimizer.state.0.exp_avg", "shape": [32, 6], "dtype": "F32"} in shown["state"]
    differences = call("pawl", "ckpt", "diff", folder, other).stdout
    assert "state: optimizer.state.0.exp_avg: differs" in differences
    assert "state: ema.n_averaged: only in the first" in differences
    assert "optimizer.state.0.step" not in differences

    out = tmp_path / "model.safetensors"
    assert call("pawl", "ckpt", "export", folder, "--out", out).returncode == 0
    torch.testing.assert_close(load_file(out), dict(recipe.model.state_dict()), rtol=0, atol=0)
    loaded = recipes.mlp(6, 2)
    pawl.torch.load(loaded, folder)
    assert torch.equal(flat(loaded.parameters()), flat(recipe.model.parameters()))

    started = recipes.mlp(6, 2)
    optimizer = torch.optim.SGD(started.parameters(), lr=0)
    settings = {"model.init_from": folder}
    with pawl.torch.join(
        started, samples=1, optimizer=optimizer, local=True, settings=settings
    ) as run:
        for task in run:
            task.push_backward(started(recipes.X).sum())
    assert torch.equal(flat(started.parameters()), flat(recipe.model.parameters()))


def test_a_worker_that_comes_after_the_end_gets_the_final_state(served):
    run = served(**UNSET)
    first, late = recipes.Plateau(), recipes.Plateau()
    recipes.train_on_pawl(first, job=run.job)
    run.finish()
    assert recipes.train_on_pawl(late, job=run.job).finished
    torch.testing.assert_close(
        late.optimizer.state_dict()["state"], first.optimizer.state_dict()["state"]
    )
    assert late.plateau.state_dict() == first.plateau.state_dict()
    assert "already finished at step 10" in call("pawl", "run", run.job, "cluster.workers=0").stderr


def convolutions():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 1))
    model.unused = nn.Parameter(torch.ones(2))
    model[3].bias.requires_grad_(False)
    model.to(memory_format=torch.channels_last)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return model, torch.optim.AdamW(trained, weight_decay=0.1, fused=True, eps=1e-3)


def test_buffers_strides_and_missing_gradients_are_as_in_plain_pytorch(served, fork_worker):
    images = torch.randn(8, 2, 3, 3, generator=torch.Generator().manual_seed(1))

    def train(**options):
        model, optimizer = convolutions()
        with pawl.torch.join(model, samples=8, optimizer=optimizer, **options) as member:
            for task in member:
                with obeying_cues(member, task, model(images).square().mean()) as loss:
                    task.push_backward(loss)
        return model

    run = served(optimizer=None, lr=None, slices=1, batch_size=8, steps=6, every_steps=3)
    run.cue("die", step=4, times=1)
    fork_worker(run, "a", train).join()
    ours = train(job=run.job)
    run.finish()
    theirs, optimizer = convolutions()
    for _ in range(6):
        theirs.zero_grad()
        theirs(images).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert ours.unused.tolist() == [1, 1]


def test_tables_stay_with_the_jobs_optimizer(served):
    def train(**options):
        torch.manual_seed(0)
        model = nn.ModuleDict({"rows": pawl.torch.Embedding(2), "head": nn.Linear(2, 1)})
        if options:
            options = {"optimizer": torch.optim.SGD(model.head.parameters(), lr=0.1)}
        run = served(optimizer="sgd", lr=0.1, shards=2, every_steps=5)
        with pawl.torch.join(model, samples=40, job=run.job, **options) as member:
            for task in member:
                task.push_backward((model.head(model.rows(task.indices)) - 1).square().mean())
        run.finish()
        return pawl.load(run.dir)

    torch.testing.assert_close(train(own=True), train())


def test_an_update_may_keep_a_gradient():
    model, kept = nn.Linear(1, 1, bias=False), []
    options = dict(local=True, settings={"train.steps": 4})
    with pawl.torch.join(
        model, samples=2, update=lambda _: kept.append(model.weight.grad), **options
    ) as run:
        for task in run:
            task.push_backward(model.weight.sum() * task.step)
    assert flat(kept).tolist() == [0, 1, 2, 3]


def test_an_evaluation_may_swap_weights_in():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)

    def evaluate(indices):
        model.weight.fill_(100)
        return {"loss": 0}

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    settings = {"train.steps": 3, "train.eval_every_steps": 1}
    with pawl.torch.join(
        model,
        samples=2,
        evaluate=evaluate,
        eval_samples=1,
        optimizer=optimizer,
        local=True,
        settings=settings,
    ) as run:
        for task in run:
            task.push_backward(model.weight.sum())
    assert model.weight.item() == -3


def test_update_can_stop_the_run_and_gets_the_same_draws_again():
    def train():
        model, draws, heard = nn.Linear(1, 1), [], []

        def update(step):
            draws.append(torch.rand(()).item())
            if step == 2:
                run.stop()

        with pawl.torch.join(
            model, samples=2, update=update, on_eval=lambda *both: heard.append(both), local=True,
            evaluate=lambda _: {"score": 7}, eval_samples=1, settings={"train.steps": 9},
        ) as run:  # fmt: skip
            for task in run:
                task.push_backward(model(torch.rand(1)).sum())
        assert run.finished and heard == [(3, {"score": 7})]
        return draws

    draws = train()
    assert len(set(draws)) == 3 and train() == draws


class HeldGroup(recipes.Recipe):
    def make_state(self):
        self.rate = torch.tensor(0.0)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=self.rate)
        self.group = self.optimizer.param_groups[0]
        return {"optimizer": self.optimizer}

    def update(self, step):
        self.rate.fill_(0.01 / (1 + step))
        self.group["weight_decay"] = 0.1 * step
        self.optimizer.step()


class Switching(recipes.Recipe):
    def make_model(self):
        return nn.Sequential(nn.Linear(6, 8), nn.LeakyReLU(), nn.Linear(8, 2))

    def update(self, step):
        self.optimizer.step()
        if step in (2, 8):
            self.model[0].requires_grad_(step == 8)
            self.model[1].negative_slope = step / 10
            self.model.gain = 1 / step

    def loss(self, indices):
        return super().loss(indices) * getattr(self.model, "gain", 1)


class Narrow(recipes.Recipe):
    """NAdam keeps an f32 beside its bf16 moments."""

    settings = recipes.SETTINGS | {"train.slices": 1}

    def make_state(self):
        self.optimizer = torch.optim.NAdam(self.model.bfloat16().parameters(), lr=0.01)
        return {"optimizer": self.optimizer}

    def loss(self, indices):
        return (self.model(recipes.X[indices].bfloat16()) - recipes.Y[indices]).square().mean()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [HeldGroup, Switching, Narrow])
def test_a_recipe_that_loading_could_disturb_resumes_as_plain_pytorch_goes_on(tmp_path, kind):
    (job := tmp_path / "job.toml").touch()
    recipes.train_on_pawl(kind(), job=job, local=True, overrides=["train.steps=6"])
    ours, theirs = kind(), kind()
    recipes.train_on_pawl(ours, job=job, local=True)
    recipes.train_plainly(theirs)
    assert distance(ours.model, theirs.model, kind().model) < 1e-4


@pytest.mark.filterwarnings("error")
def test_on_finish_may_swap_the_average_in():
    recipe, seen = recipes.Averaged(), []

    def export():
        recipe.model.load_state_dict(recipe.ema.module.state_dict())
        seen.append(recipe.ema.training)

    assert recipes.train_on_pawl(recipe, local=True, on_finish=export).finished and seen == [True]
    final = local_result("averaged")[0].model
    assert torch.equal(flat(recipe.model.parameters()), flat(final.parameters()))


def test_a_quick_replica_cannot_win_the_vote_alone(served, fork_worker):
    def train(name, **options):
        recipe = recipes.Clamp()
        if name == "spare":
            recipe.update = lambda step: append_line("updates", step)
        recipes.train_on_pawl(recipe, name=name, **options)

    run = served(**UNSET | dict(slices=2), min_workers=2, backup_tasks=False)
    gate = run.hold(3)
    workers = [fork_worker(run, name, train) for name in "ab"]
    gate.wait(2)
    workers.append(fork_worker(run, "spare", train))
    updates = run.folder / "cues" / "updates"
    wait_until(lambda: len(complete_lines(updates)) == 3, "the spare to catch up")
    processes.send(signal.SIGTERM, run.processes[0].pid)
    # The status is rewritten now and then, and by then the spare has long had its copy.
    for _ in range(2):
        (run.dir / "status").unlink()
        wait_until((run.dir / "status").exists, "a new status")
    gate.release()
    assert run.processes[0].wait() == 143 and ended_well(workers)
    assert [event.workers for event in run.events("replica_differs")] == [["spare"]]


def test_an_update_that_fails_after_the_last_task_fails_the_run(served):
    def update(step):
        if step == 2:
            raise KeyError("flux capacitor")

    run = served(steps=3, workers=1, optimizer=None, lr=None)
    for _ in range(3):
        model = nn.Linear(1, 1)
        with (
            pytest.raises(KeyError),
            pawl.torch.join(model, samples=9, update=update, job=run.job) as member,
        ):
            for task in member:
                task.push_backward(model.bias.sum())
    assert run.processes[0].wait() == 1
    assert re.search("keeps failing at step 3.*flux capacitor", run.wait_for("run_failed").cause)


def test_a_slow_last_evaluation_and_slow_events_evict_nobody(served):
    model, heard = nn.Linear(1, 1), []

    def on_event(event):
        heard.append(event)
        time.sleep(SHORT_S / 4 * (len(heard) <= 6))

    run = served(steps=2, stall_timeout=SHORT_S, optimizer=None, lr=None)
    with pawl.torch.join(
        model, samples=9, update=lambda _: None, evaluate=lambda _: {}, eval_samples=1,
        on_eval=lambda *_: time.sleep(1.3 * SHORT_S), on_event=on_event, job=run.job,
    ) as member:  # fmt: skip
        for task in member:
            task.push_backward(model.bias.sum())
    run.finish()
    assert not run.evictions() and len(heard) == len(run.events())
