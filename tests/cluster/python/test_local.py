"""local=True: a script that is the only worker of a shard of its own."""

import gc
import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import recipes
import torch
from harness import processes
from harness.processes import PATIENCE_S, descendants, wait_until
from jupyter_client.manager import KernelManager

import pawl

STEPS = 12
# It takes the job's path, if any, from its arguments.
SCRIPT = f"""
import os, sys, time
import numpy as np
import pawl

def join():
    job = sys.argv[1] if sys.argv[1:] else None
    settings = {{"train.steps": {STEPS}, "train.batch_size": 4}}
    return pawl.join({{"w": np.ones(3)}}, samples=8, settings=settings, local=True, job=job)

def train(run, at_step_5):
    for task in run:
        if (task.step, task.slice) == (5, 0):
            at_step_5()
        task.gradients["w"][:] = task.weights["w"]
        task.push(0)

def hold():
    print("held", flush=True)
    time.sleep(1000)
"""


def join(**options):
    settings = {"train.steps": STEPS, "train.batch_size": 4, "optimizer.lr": 0.5}
    return pawl.join({"w": np.ones(3)}, samples=8, settings=settings, local=True, **options)


def halve(run, until=None):
    """Each step halves the weights. Returns the steps of its tasks. It leaves the loop after the
    first task of step `until`."""
    steps = set()
    for task in run:
        steps.add(task.step)
        task.gradients["w"][:] = task.weights["w"]
        task.push(0)
        if task.step == until:
            break
    return sorted(steps)


def is_final(run):
    return run.finished and run.weights["w"].tolist() == [0.5**STEPS] * 3


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.toml").write_text('run.dir = "run"\n')
    return tmp_path / "job.toml"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def start(tmp_path, scratch):
    def start_script(ending, *arguments):
        command = [sys.executable, "-c", SCRIPT + ending, *arguments]
        environment = {**os.environ, "TMPDIR": str(scratch)}
        return processes.Process(command, tmp_path / "script.log", env=environment)

    return start_script


def events(folder, kind):
    rows = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    return [row for row in rows if row["event"] == kind]


def digest(folder):
    return events(folder, "run_finished")[-1]["digest"]


@pytest.fixture(scope="module")
def clean_digest():
    return digest(recipes.train_on_pawl(recipes.Muon(), local=True).dir)


# A debugger and a notebook.

LOOP = """
recipe = recipes.Muon()
with pawl.torch.join(
    recipe.model, samples=recipes.SAMPLES, update=recipe.update, state=recipe.state,
    settings=recipe.settings, local=True, job=job,
) as run:
    for task in run:
        loss = recipe.backward(task.indices)
        if (task.step, task.slice) == (5, 1):
            {}
        task.push(loss)
print("finished" if run.finished else "unfinished", "in", run.dir)
"""
IMPORTS = f"""
import sys, time
sys.path.append({os.path.dirname(recipes.__file__)!r})
import pawl.torch, recipes
"""


def test_a_breakpoint_may_outlast_every_timeout_of_the_job(job, tmp_path, clean_digest):
    timeouts = "heartbeat_timeout", "stall_warning", "stall_timeout", "startup_timeout"
    with job.open("a") as file:
        file.writelines(f'faults.{name} = "200ms"\n' for name in timeouts)
        file.write('faults.give_up_after = "500ms"\n')
    script = tmp_path / "train.py"
    script.write_text(f"{IMPORTS}job = {str(job)!r}{LOOP.format('breakpoint()')}")
    commands = [
        "p f'at {task.step}, {len(task.indices)} samples'",
        "!time.sleep(1)",
        # A native debugger, or Ctrl-Z, stops the heartbeats too.
        "!import os; os.system(f'kill -STOP {os.getpid()}; sleep 1; kill -CONT {os.getpid()}')",
        "step",
        "return",
        "continue",
    ]
    done = subprocess.run(
        [sys.executable, script],
        input="\n".join(commands) + "\n",
        env={**os.environ, "PYTHONBREAKPOINT": "pdb.set_trace"},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_S,
    )
    assert done.returncode == 0, done.stderr
    assert "'at 5, 4 samples'" in done.stdout and "--Return--" in done.stdout
    assert "***" not in done.stdout  # How pdb reports a command that failed.
    folder = tmp_path / "run"
    assert digest(folder) == clean_digest
    assert events(folder, "stall_warning") == events(folder, "worker_evicted") == []
    assert len(events(folder, "worker_joined")) == 1


class Notebook:
    def __init__(self, folder):
        self.manager = KernelManager(
            transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json")
        )
        self.manager.start_kernel(env={**os.environ, "IPYTHONDIR": str(folder / "ipython")})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE_S)

    def run(self, cell):
        """Returns the exception's name, if any, and the output. A cell may ask for an interrupt."""
        texts = []

        def hear(message):
            texts.append(message["content"].get("text", ""))
            if "interrupt me" in texts[-1]:
                self.manager.interrupt_kernel()

        reply = self.client.execute_interactive(
            cell, output_hook=hear, timeout=PATIENCE_S, stop_on_error=False
        )
        return reply["content"].get("ename"), "".join(texts)

    def train(self):
        """Returns the digest."""
        error, output = self.run(LOOP.format("pass"))
        assert error is None, output
        found = digest(Path(re.search(r"^finished in (.*)", output, re.MULTILINE)[1]))
        assert found in output  # The shard's lines reach the cell.
        return found

    def children(self):
        return descendants(self.manager.provisioner.pid)


@pytest.fixture
def notebook(tmp_path_factory):
    kernel = Notebook(tmp_path_factory.mktemp("k"))  # A socket's path must be short.
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel()


def test_the_loop_runs_again_and_again_in_one_notebook_kernel(notebook, job, clean_digest):
    assert notebook.run(IMPORTS + "job = None")[0] is None
    assert [notebook.train(), notebook.train()] == [clean_digest] * 2
    wait = "print('interrupt me', flush=True); time.sleep(1000)"
    for path in None, str(job):
        notebook.run(f"job = {path!r}")
        for line, error in (wait, "KeyboardInterrupt"), ("1 / 0", "ZeroDivisionError"):
            assert notebook.run(LOOP.format(line))[0] == error
            assert notebook.children() == []
        assert notebook.train() == clean_digest


# The shard's life.


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_the_shard_ends_with_a_script_that_gets_a_signal(start, number):
    script = start("with join() as run: train(run, hold)")
    script.wait_for_output("held")
    assert len(descendants(script.pid)) == 1
    processes.send(number, script.pid)
    assert script.wait() in (-number, 128 + number)
    wait_until(lambda: not descendants(), "the shard to end")


def test_the_shard_ends_with_a_killed_script_whose_child_keeps_its_connections(start):
    script = start(
        "with join() as run: train(run, lambda: os.fork() and time.sleep(1000) or hold())"
    )
    script.wait_for_output("held")
    script.kill()
    wait_until(lambda: len(descendants()) == 1, "the shard to end")
    [child] = processes.kill_descendants().values()
    assert "ps_server" not in child


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("with join() as run: train(run, lambda: 1 / 0)", 1),
        ("train(join(), lambda: 1 / 0)", 1),
        ("run = join(); train(run, sys.exit)", 0),
        ("run = join(); train(run, lambda: None)", 0),
        ("run = join()", 0),
    ],
)
def test_a_script_leaves_no_shard_and_no_folder(start, scratch, ending, status):
    script = start(ending)
    assert script.wait() == status
    assert descendants() == []
    assert list(scratch.iterdir()) == []


def test_a_script_that_holds_the_weights_and_has_no_with_can_end(start):
    script = start(
        "import torch, pawl.torch\n"
        "run = pawl.torch.join(torch.nn.Linear(1, 1), samples=999, update=print, local=True)\n"
        "for task in run: task.push(1 / (2 - task.step))"
    )
    assert script.wait() == 1
    assert "ZeroDivisionError" in script.output
    assert descendants() == []


def test_a_forked_child_that_exits_leaves_the_run_alone(start):
    script = start(
        "with join() as run: train(run, lambda: os.waitpid(os.fork() or sys.exit(), 0))\n"
        "print(run.finished, pawl.load(run.dir)['w'].shape)"
    )
    assert script.wait() == 0
    assert "True (3,)" in script.output


def test_a_run_that_is_dropped_ends_its_shard():
    run = join()
    halve(run, until=5)
    assert len(descendants()) == 1
    del run
    gc.collect()
    assert descendants() == []


def test_a_run_outlives_the_thread_that_joined():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(join()))
    thread.start()
    thread.join()
    with runs[0] as run:
        halve(run)
    assert is_final(run)


def test_a_killed_shard_is_an_error():
    with pytest.raises(pawl.Error, match="shard was killed by signal 9"), join() as run:
        halve(run, until=5)
        processes.kill(*descendants())
        halve(run)
    assert not run.finished


def test_a_killed_shard_is_an_error_under_the_users_own_update():
    class Killer(recipes.Recipe):
        def update(self, step):
            super().update(step)
            if step == 5:
                processes.kill(*descendants())

    with pytest.raises(pawl.Error, match="shard was killed by signal 9"):
        recipes.train_on_pawl(Killer(), local=True)


def test_a_killed_shard_does_not_hide_the_scripts_own_exception():
    with pytest.raises(ZeroDivisionError), join() as run:
        halve(run, until=5)
        processes.kill(*descendants())
        _ = 1 / 0


def test_a_run_needs_no_standard_error(monkeypatch, tmp_path):
    with (tmp_path / "closed").open("w") as closed:
        monkeypatch.setattr(sys, "stderr", closed)
    with join() as run:
        halve(run)
    assert is_final(run)


# With a job.


def test_a_second_run_resumes_and_a_third_loads_the_result(job):
    with join(job=job) as run:
        assert halve(run, until=5) == [0, 1, 2, 3, 4, 5]
    assert not run.finished
    for steps in list(range(5, STEPS)), []:
        with join(job=job) as run:
            assert halve(run) == steps
        assert is_final(run)


def test_the_users_own_state_is_resumed_and_then_loaded(job, clean_digest):
    class Noting(recipes.Muon):
        def __init__(self, interrupt_at=None):
            super().__init__()
            self.interrupt_at, self.steps = interrupt_at, []

        def backward(self, indices):
            if len(self.steps) == self.interrupt_at:
                raise KeyboardInterrupt
            return super().backward(indices)

        def update(self, step):
            self.steps.append(step)
            super().update(step)

    # The save of step 4 is whole before that of step 8 begins.
    job.write_text(job.read_text() + "checkpoint.every_steps = 4\n")
    with pytest.raises(KeyboardInterrupt):
        recipes.train_on_pawl(Noting(interrupt_at=9), local=True, job=job)
    second, third = Noting(), Noting()
    assert digest(recipes.train_on_pawl(second, local=True, job=job).dir) == clean_digest
    assert recipes.train_on_pawl(third, local=True, job=job).finished
    assert second.steps[0] >= 4
    assert (second.steps, third.steps) == (list(range(second.steps[0], recipes.STEPS)), [])
    exactly = {"rtol": 0, "atol": 0}
    torch.testing.assert_close(third.model.state_dict(), second.model.state_dict(), **exactly)
    for name in "muon", "adamw":
        ours, theirs = (recipe.state[name].state_dict()["state"] for recipe in (third, second))
        torch.testing.assert_close(ours, theirs, **exactly)


def test_a_folder_that_a_local_run_holds_is_refused(job):
    with join(job=job) as run:
        halve(run, until=5)
        with pytest.raises(pawl.Error, match="already has a coordinator"):
            join(job=job, name="intruder")
        halve(run)
    assert is_final(run)
    assert [event["worker"] for event in events(run.dir, "worker_joined")] == [run.name]


def test_a_wrong_setting_is_refused_by_name():
    with pytest.raises(pawl.InputError, match="train.stepz"):
        join(overrides=["train.stepz=1"])


def test_it_is_refused_under_pawl_run(new_run):
    run = new_run(worker_command=[sys.executable, "-c", SCRIPT + "join()"], workers=1)
    supervisor = run.start()
    assert supervisor.wait() == 2
    assert "local=True starts a run of its own" in supervisor.output
