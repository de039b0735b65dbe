"""The script of `pawl launch slurm`, through sbatch on a real Slurm."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import processes
from harness.run import SHORT_S, Run
from harness.sandbox import ODD, Sandbox, launch
from harness.slurm import Slurm

SAVED_ONLY_BY_A_STOP = 5


@pytest.fixture
def nodes():
    return ["CPUs=16"]


@pytest.fixture
def slurm(tmp_path, nodes):
    with tempfile.TemporaryDirectory() as sockets, Sandbox(tmp_path / "slurm") as sandbox:
        yield Slurm(sandbox, Path(sockets), nodes)
    for output in sorted(sandbox.folder.glob("*.out")):
        print(f"== {output.name}\n{output.read_text()}")


def write_script(slurm, run, *overrides):
    slurm.sandbox.environment["PAWL_TEST_CUES"] = run.environment["PAWL_TEST_CUES"]
    script = slurm.sandbox.folder / "job.sh"
    script.write_text(launch("slurm", run.job.name, *overrides, cwd=run.folder))
    return script


def wait_for(slurm, run, kind, count=1):
    return slurm.sandbox.wait_until(lambda: run.events(kind)[count - 1 :], f"{kind} {count}")[0]


def task_of(pid):
    """The supervisor, which is the child of the shell that Slurm started."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def variable_of(pid, name):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)[name]


def expect_clean_end(slurm, run, job):
    slurm.wait_for_empty_queue()
    assert slurm.field(job, "State") == "COMPLETED"
    assert run.finish() == run.clean_digest()


def test_killed_tasks_and_requeued_and_added_workers_change_nothing(slurm, new_run):
    run = new_run()
    gate = run.hold(SAVED_ONLY_BY_A_STOP)
    sizes = ["launch.shard.cpus=2", "launch.shard.memory=1G", "launch.worker.memory=2G"]
    script = write_script(slurm, run, *sizes)
    job = slurm.submit(script)
    worker, _ = gate.wait(2)
    first, second = slurm.workers()
    assert (slurm.field(job, "NumCPUs"), slurm.field(first, "MinMemory")) == ("4", "2G")

    processes.kill(task_of(worker))
    wait_for(slurm, run, "worker_joined", 3)
    slurm.call("scontrol", "requeue", second)
    slurm.call("bash", script, "add", "1")
    wait_for(slurm, run, "worker_left")
    wait_for(slurm, run, "worker_joined", 5)
    assert slurm.field(second, "RestartCnt") == "1"
    processes.kill(task_of(run.shard_pid(0)))
    wait_for(slurm, run, "run_started", 2)
    gate.release()
    expect_clean_end(slurm, run, job)
    assert slurm.field(job, "RestartCnt") == "0"
    assert len(slurm.workers("COMPLETED")) == 3


@pytest.mark.parametrize("nodes", [3 * ["CoresPerSocket=8 ThreadsPerCore=2"]], ids=["3x8x2"])
def test_shards_share_cores_on_their_own_nodes_and_workers_get_all_of_their_job(slurm, new_run):
    run = new_run(shards=5, workers=1, slices=2, min_workers=2)
    gate = run.hold(1)
    script = write_script(
        slurm,
        run,
        'launch.shard.slurm_args=["--nodes=3", "--ntasks-per-node=2"]',
        'launch.worker.slurm_args=["--cpus-per-gpu=2"]',
        "launch.worker.gpus=2",
    )
    job = slurm.submit(script)
    workers = gate.wait(2)
    places = [variable_of(run.shard_pid(index), "SLURMD_NODENAME") for index in range(5)]
    assert places == ["n0", "n0", "n1", "n1", "n2"]
    assert sorted(variable_of(pid, "CUDA_VISIBLE_DEVICES") for pid in workers) == ["0", "1"]
    assert variable_of(workers[0], "SLURM_CPUS_ON_NODE") == "4"
    gate.release()
    expect_clean_end(slurm, run, job)


@pytest.mark.parametrize("nodes", [3 * ["CPUs=16"]], ids=["3"])
def test_twins_are_on_other_nodes_and_outlive_one(slurm, new_run):
    run = new_run(replicas=2, max_restarts=0)
    gate = run.hold(5)
    job = slurm.submit(write_script(slurm, run, 'launch.worker.slurm_args=["--nodelist=n2"]'))
    gate.wait(2)
    pids = [run.shard_pid(index, replica) for replica in (0, 1) for index in (0, 1)]
    assert [variable_of(pid, "SLURMD_NODENAME") for pid in pids] == ["n0", "n0", "n1", "n1"]
    slurm.call("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test")
    wait_for(slurm, run, "failed_over", 2)
    gate.release()
    expect_clean_end(slurm, run, job)
    assert run.repeats_no_step() and slurm.field(job, "RestartCnt") == "0"


@pytest.mark.parametrize("cause", ["requeue", "preemption"])
def test_a_requeued_job_saves_first_and_resumes(slurm, new_run, cause):
    run = new_run()
    gate = run.hold(SAVED_ONLY_BY_A_STOP)
    job = slurm.submit(write_script(slurm, run))
    gate.wait(2)
    if cause == "requeue":
        slurm.call("scontrol", "requeue", job)
    else:
        slurm.submit("--partition=urgent", "--ntasks=16", "--wrap=true")
    assert wait_for(slurm, run, "run_stopped").step == SAVED_ONLY_BY_A_STOP
    gate.release()
    expect_clean_end(slurm, run, job)
    assert slurm.field(job, "RestartCnt") == "1"
    assert run.steps_of("resumed")[-1] == SAVED_ONLY_BY_A_STOP


def test_the_run_saves_before_its_time_limit_and_the_next_job_resumes(slurm, new_run):
    run = new_run()
    gate = run.hold(SAVED_ONLY_BY_A_STOP)
    script = write_script(slurm, run, 'launch.shard.slurm_args=["--time=60"]')
    job, successor = slurm.submit(script), slurm.submit(script)
    gate.wait(2)
    slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    assert wait_for(slurm, run, "run_stopped").step == SAVED_ONLY_BY_A_STOP
    gate.release()
    expect_clean_end(slurm, run, successor)
    assert run.steps_of("resumed")[-1] == SAVED_ONLY_BY_A_STOP


def test_odd_text_stays_text_and_a_worker_in_the_queue_is_cancelled(slurm, tmp_path):
    run = Run(tmp_path / f"{ODD}\n#SBATCH --hold\n#PBS -h\n\\", dir="elsewhere")
    run.dir = tmp_path / ODD
    seen = tmp_path / "seen"
    text = f"{ODD}\r\n#PBS -h\n\\"
    wrapper = ["sh", "-c", 'printf %s "$1" >"$0"; shift; exec "$@"', str(seen), text]
    command = json.dumps(wrapper + run.settings["worker_command"], ensure_ascii=False)
    comment = json.dumps([f"--comment={ODD} \\n"], ensure_ascii=False)
    script = write_script(
        slurm,
        run,
        f"run.dir={run.dir}",
        f"cluster.worker_command={command}",
        f"launch.shard.slurm_args={comment}",
        f"launch.worker.slurm_args={comment}",
        f"launch.worker.image={text}",
        "launch.worker.cpus=10",  # The node has room for one.
    )
    gate = run.hold(1)
    job = slurm.submit(script)
    gate.wait()
    (worker,) = slurm.workers("RUNNING")
    assert slurm.field(job, "Comment") == slurm.field(worker, "Comment") == f"{ODD} \\n"
    slurm.call("scontrol", "hold", *slurm.workers("PENDING"))
    gate.release()
    expect_clean_end(slurm, run, job)
    assert seen.read_bytes() == text.encode()


def start_one_of_two_workers(slurm, run):
    """Returns the ids of the shards' job, of the worker that waits, and of the one that is held."""
    job = slurm.submit(write_script(slurm, run, 'launch.worker.slurm_args=["--hold"]'))
    early, held = slurm.wait_until(slurm.workers, "the workers' jobs")
    slurm.call("scontrol", "release", early)
    log = slurm.sandbox.folder / f"slurm-{early}.out"
    slurm.wait_until(lambda: log.exists() and f"waiting for job {job}" in log.read_text(), "a wait")
    assert "worker-0" not in slurm.call("squeue", "--steps", "--format=%j")
    return job, early, held


def test_an_early_worker_starts_its_supervisor_only_after_the_shards(slurm, new_run):
    run = new_run(min_workers=2)
    job, _, held = start_one_of_two_workers(slurm, run)
    slurm.call("scontrol", "release", held)
    expect_clean_end(slurm, run, job)


def test_an_early_worker_does_not_wait_for_a_job_that_is_gone(slurm, new_run):
    job, early, _ = start_one_of_two_workers(slurm, new_run(min_workers=2, give_up_after=SHORT_S))
    # So that the script cannot cancel its workers.
    marker = f"job{int(job):05}/slurm_script".encode()
    scripts = [pid for pid in processes.descendants() if marker in command_of(pid)]
    processes.kill(scripts[0])
    slurm.wait_until(lambda: early in slurm.workers("FAILED"), "the worker to give up")


def test_a_task_with_no_restarts_left_stops_the_run_and_fails_the_job(slurm, new_run):
    run = new_run(max_restarts=0)
    gate = run.hold(1)
    job = slurm.submit(write_script(slurm, run))
    gate.wait(2)
    processes.kill(task_of(run.shard_pid(1)))
    slurm.wait_for_empty_queue()
    assert slurm.field(job, "State") == "FAILED"
    assert "has no restarts left" in (slurm.sandbox.folder / f"slurm-{job}.out").read_text()


def report_every_step_as_out_of_memory(slurm):
    """Has srun exit 1, as it does once a cgroup has killed any process of its step."""
    environment = slurm.sandbox.environment
    srun = slurm.sandbox.folder / "bin" / "srun"
    srun.parent.mkdir()
    srun.write_text(f'#!/bin/sh\n{shutil.which("srun", path=environment["PATH"])} "$@"\nexit 1\n')
    srun.chmod(0o755)
    environment["PATH"] = f"{srun.parent}{os.pathsep}{environment['PATH']}"


@pytest.mark.parametrize(("event", "policy"), [("kills", "continue"), ("preemption", "rollback")])
def test_f52_the_supervisors_verdict_counts_and_not_sruns(slurm, new_run, event, policy):
    report_every_step_as_out_of_memory(slurm)
    run = new_run(on_worker_loss=policy)
    gate = run.hold(SAVED_ONLY_BY_A_STOP)
    job = slurm.submit(write_script(slurm, run))
    gate.wait(2)
    if event == "kills":
        processes.kill(task_of(run.shard_pid(1)))
        wait_for(slurm, run, "shard_joined", 3)
        # As a cgroup may kill a whole step, with the shell that tells the verdict.
        supervisor = task_of(run.shard_pid(1))
        processes.kill(task_of(supervisor), supervisor)
        wait_for(slurm, run, "shard_joined", 4)
    else:
        slurm.submit("--partition=urgent", "--ntasks=16", "--wrap=true")
        wait_for(slurm, run, "run_stopped")
    gate.release()
    expect_clean_end(slurm, run, job)
    assert slurm.field(job, "RestartCnt") == ("0" if event == "kills" else "1")


@pytest.mark.parametrize(
    ("lives", "status"), [("0", 0), ("2", 2), ("1", 1), ("143", 143), ("137 0", 0), ("137 2", 2)]
)
def test_f52_a_task_ends_or_starts_again_by_its_supervisors_status(
    new_run, tmp_path, lives, status
):
    """`lives` are the statuses of a stand-in for the supervisor, one for each start."""
    (tmp_path / "lives").write_text("\n".join(lives.split()) + "\n")
    supervisor = tmp_path / "supervisor"
    supervisor.write_text(
        f"#!/bin/sh\ncd {tmp_path}; read status <lives; sed -i 1d lives; echo said; exit $status\n"
    )
    supervisor.chmod(0o755)
    script = launch("slurm", new_run(shards=1).job).replace(
        "pawl_run=(", f"pawl_run=({supervisor} ", 1
    )
    stand_ins = """
        srun() { while [[ $1 == --* ]]; do shift; done; "$@"; return 1; }
        sbatch() { cat >/dev/null; }
        squeue() { :; }
        scancel() { :; }
        scontrol() { echo n0; }
        SLURM_JOB_ID=7 SLURM_TASKS_PER_NODE=1
    """
    done = subprocess.run(
        ["bash", "-c", stand_ins + script], timeout=processes.PATIENCE_S, stdout=subprocess.PIPE
    )
    assert (done.returncode, done.stdout) == (status, b"said\n" * len(lives.split()))


def test_a_failure_of_srun_itself_is_retried_after_a_pause(new_run):
    stand_ins = """
        srun() { echo srun; return 1; }
        sleep() { (($1 < 2)) || echo pause; }
        sbatch() { cat >/dev/null; }
        squeue() { :; }
        scancel() { :; }
        scontrol() { echo n0; }
        SLURM_JOB_ID=7 SLURM_TASKS_PER_NODE=1
    """
    script = launch("slurm", new_run(shards=1, max_restarts=2).job)
    done = subprocess.run(
        ["bash", "-c", stand_ins + script], timeout=processes.PATIENCE_S, stdout=subprocess.PIPE
    )
    assert (done.returncode, done.stdout) == (1, b"srun\npause\nsrun\npause\nsrun\n")


def test_a_shard_that_exits_2_ends_the_others_at_once(slurm, new_run):
    run = new_run()
    gate = run.hold(1)
    job = slurm.submit(write_script(slurm, run))
    gate.wait(2)
    run.job.write_text("not a job")
    processes.kill(task_of(run.shard_pid(1)))
    slurm.wait_for_empty_queue()
    assert "ExitCode=2:0" in slurm.call("scontrol", "show", "job", job)
    assert run.events("run_stopped")


@pytest.mark.parametrize(
    ("statuses", "worst"), [("1 2 143", 2), ("2 1 0", 2), ("143 1 143", 1), ("0 130 0", 130)]
)
def test_the_job_exits_with_the_status_that_says_most(new_run, statuses, worst):
    script = launch("slurm", new_run(shards=3).job)
    stand_ins = f"""
        statuses=({statuses})
        srun() {{ return "${{statuses[index]}}"; }}
        sbatch() {{ cat >/dev/null; }}
        squeue() {{ :; }}
        scancel() {{ :; }}
        scontrol() {{ echo n0; }}
        SLURM_JOB_ID=7 SLURM_TASKS_PER_NODE=3
    """
    done = subprocess.run(["bash", "-c", stand_ins + script], timeout=processes.PATIENCE_S)
    assert done.returncode == worst


def test_the_script_explains_itself_outside_slurm(new_run):
    run = new_run()
    script = launch("slurm", run.job)
    done = subprocess.run(["bash", "-s", "add", "x"], input=script, text=True, capture_output=True)
    assert (done.returncode, done.stderr[:13]) == (2, "Usage: sbatch")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "expected slurm or kubernetes"),
        (["pbs", "job.toml"], "unknown scheduler 'pbs'"),
        (["slurm"], "expected a job file"),
        (["slurm", "missing.toml"], "missing.toml"),
        (["slurm", "job.toml", "launch.worker.gpu=1"], "launch.worker.gpus"),
        (["kubernetes", "job.toml", "cluster.secret_file=missing"], "cluster.secret_file"),
    ],
)
def test_bad_input_prints_nothing_to_submit(new_run, arguments, complaint):
    done = processes.call("pawl", "launch", *arguments, cwd=new_run().folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
