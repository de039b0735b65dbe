"""`pawl run --role`: a supervisor for each part of a run, all on loopback."""

import contextlib
import fcntl
import json
import signal
from pathlib import Path

import pytest
from harness.hosts import start_role
from harness.processes import freeze, is_alive, kill, send, wait_until
from harness.proxy import listener, port_of
from harness.run import SHORT_S, scripted_worker

STOPPED = 128 + signal.SIGTERM


def start_shards(run):
    return [start_role(run, "shard", f"--index={index}") for index in (0, 1)]


def start_parts(run):
    """The supervisors of shard 0, shard 1 and two workers."""
    return [*start_shards(run), start_role(run, "worker", "--workers=2")]


def start_without_folder(run, *flags):
    address = f"127.0.0.1:{run.coordinator_port()}"
    remote = dict(coordinator=address, secret_file=run.dir / "secret", dir=run.folder / "absent")
    return start_role(run, "worker", *flags, **remote)


def test_parts_take_their_index_from_the_scheduler_and_late_ones_exit_0(new_run, dataset):
    run = new_run(**dataset.mlp(), min_workers=3)
    start_role(run, "worker", "--workers=2", variables={"OMPI_COMM_WORLD_RANK": 4})
    start_role(run, "worker", "--workers=1", variables={"JOB_COMPLETION_INDEX": 4})
    start_role(run, "shard", variables={"TF_CONFIG": json.dumps({"task": {"index": 1}})})
    start_role(run, "shard", variables={"SLURM_PROCID": 0})

    assert run.finish() == run.clean_digest()
    names = {event.worker for event in run.events("worker_joined")}
    assert len(names) == 3 and all(name.startswith("worker-4.") for name in names)
    for late in start_parts(run):
        assert late.wait() == 0
        assert "already finished" in late.output


@pytest.mark.parametrize(
    ("flags", "variables", "complaint"),
    [
        (["shard"], {}, "needs an index"),
        (["shard"], {"SLURM_PROCID": 0, "JOB_COMPLETION_INDEX": 1}, "SLURM_PROCID is 0, but"),
        (["shard", "--index=2"], {}, "no shard 2"),
        (["shard", "--index=-1"], {}, "--index"),
        (["worker", "--health_file=/proc/absent/alive"], {}, "/proc/absent/alive"),
        (["worker", "cluster.secret_file=absent"], {}, "cluster.secret_file"),
    ],
)
def test_bad_input_is_named_and_starts_nothing(new_run, flags, variables, complaint):
    run = new_run()
    part = start_role(run, *flags, variables=variables)
    assert part.wait() == 2
    assert complaint in part.last_lines
    assert not run.dir.exists()


@pytest.mark.parametrize("victim", ["shard 0", "shard 1", "worker"])
@pytest.mark.parametrize("fault", [kill, freeze])
def test_a_dead_or_frozen_process_is_replaced_by_its_own_supervisor(new_run, victim, fault):
    run = new_run(heartbeat_timeout=SHORT_S)
    gate, later = run.hold(5), run.hold(9)
    start_parts(run)
    workers = gate.wait(2)
    pid = workers[0] if victim == "worker" else run.shard_pid(int(victim[-1]))
    fault(pid)
    gate.release()
    later.wait(2)
    wait_until(lambda: not is_alive(pid), f"{victim} to be killed")
    later.release()

    assert run.finish() == run.clean_digest()
    assert sum(part.output.count("restarting ") for part in run.processes) == 1


def test_an_inherited_socket_survives_restarts(new_run):
    run = new_run()
    gate = run.hold(5)
    addresses = []
    for index in 0, 1:
        with listener() as bound:
            addresses.append(f"tcp://127.0.0.1:{port_of(bound)}")
            start_role(run, "shard", f"--index={index}", inherit=bound)
    start_role(run, "worker", "--workers=1")
    gate.wait()
    kill(run.shard_pid(0), run.shard_pid(1))
    gate.release()

    assert run.finish() == run.clean_digest()
    for index, address in enumerate(addresses):
        assert [event.address for event in run.events("shard_joined", shard=index)] == [address] * 2


@pytest.mark.parametrize("index", [0, 1])
def test_sigterm_to_a_shards_supervisor_saves_and_stops_every_part(new_run, index):
    run = new_run()
    gate = run.hold(5)
    parts = [*start_shards(run), start_without_folder(run, "--workers=2")]
    gate.wait(2)
    send(signal.SIGTERM, parts[index].pid)
    assert run.wait_for("run_stopped").step == 5
    gate.release()
    assert [part.wait() for part in parts] == [STOPPED] * 3

    start_parts(run)
    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed") == [5]


def exiting_0():
    """As a Python worker does on a stop: its loop ends, and so does its script."""
    return ["sh", "-c", '"$@"; exit 0', "sh", *scripted_worker()]


@pytest.mark.parametrize("whole", [True, False], ids=["whole_run", "role"])
def test_a_stop_is_a_stop_though_the_workers_exit_0(new_run, whole):
    run = new_run(worker_command=exiting_0())
    gate = run.hold(5)
    if whole:
        parts = [run.start()]
    else:
        parts = [*start_shards(run), start_role(run, "worker", "--workers=1")]
        parts.append(start_without_folder(run, "--workers=1"))
    gate.wait(2)
    send(signal.SIGTERM, parts[0].pid)
    run.wait_for("run_stopped")
    gate.release()
    for part in parts:
        assert part.wait() == STOPPED
        assert "finished" not in part.output and "restarting" not in part.output


def test_a_stop_reaches_a_part_whose_worker_has_not_joined(new_run):
    run = new_run(heartbeat_timeout=SHORT_S)
    first, _ = start_shards(run)
    run.wait_for("shard_joined", count=2)
    # Only a supervisor that hears the coordinator kills a worker for not joining.
    idle = dict(worker_command=["sh", "-c", "sleep 600"], startup_timeout=SHORT_S)
    part = start_role(run, "worker", "--workers=1", **idle)
    part.wait_for_output("did not join")
    first.terminate()
    assert [process.wait() for process in run.processes] == [STOPPED] * 3


def test_sigterm_to_a_workers_supervisor_lets_the_run_go_on(new_run):
    run = new_run()
    gate = run.hold(5)
    *_, leaving = start_parts(run)
    gate.wait(2)
    leaving.terminate()
    run.wait_for("worker_left", count=2)
    gate.release()
    start_without_folder(run, "--workers=1")

    assert run.finish() == run.clean_digest()
    assert not run.evictions() and not run.events("resumed")
    assert not (run.folder / "absent").exists()


def test_a_failed_run_ends_every_part_with_the_root_cause(new_run):
    run = new_run(heartbeat_timeout=SHORT_S)
    run.cue("nan", step=4)
    parts = [*start_shards(run), start_without_folder(run, "--workers=2")]
    cause = run.wait_for("run_failed").cause
    for part in parts:
        assert part.wait() == 1
        assert cause in part.output.splitlines()[-1]


def test_parts_that_find_no_coordinator_give_up_and_say_so(new_run):
    run = new_run(give_up_after=SHORT_S)
    for part in start_role(run, "shard", "--index=1"), start_role(run, "worker", "--workers=1"):
        assert part.wait() == 1
        assert "no coordinator" in part.output.splitlines()[-1]


@contextlib.contextmanager
def lingering_lock(run, role):
    run.dir.mkdir()
    with (run.dir / f"{role}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("role", ["supervisor", "coordinator"])
def test_shard_0_outwaits_a_lock_that_lingers(new_run, tmp_path, role):
    run = new_run()
    alive = tmp_path / "alive"
    with lingering_lock(run, role):
        part = start_role(run, "shard", "--index=0", f"--health_file={alive}")
        part.wait_for_output(f"already has a {role}.*waiting up to")
        alive.unlink()
        wait_until(alive.exists, "the health file again")
    start_role(run, "shard", "--index=1")
    start_role(run, "worker", "--workers=2")
    assert run.finish() == run.clean_digest()


def test_the_wait_for_a_lock_is_bounded_obeys_signals_and_is_only_for_a_role(new_run):
    run = new_run()
    with lingering_lock(run, "supervisor"):
        stopped = start_role(run, "shard", "--index=0")
        stopped.wait_for_output("waiting up to")
        stopped.terminate()
        whole = run.start()
        for refused in whole, start_role(run, "shard", "--index=0", give_up_after=SHORT_S):
            assert refused.wait() == 1
            assert "already has a supervisor" in refused.output.splitlines()[-1]
        assert "waiting" not in whole.output


def test_the_health_file_is_touched_again_and_again(new_run, tmp_path):
    alive = tmp_path / "it's <alive>"
    part = start_role(new_run(), "worker", "--workers=1", f"--health_file={alive}")
    wait_until(alive.exists, "the health file")
    made = alive.stat().st_mtime_ns
    wait_until(lambda: alive.stat().st_mtime_ns != made, "a newer time")
    alive.unlink()
    wait_until(alive.exists, "the health file again")
    part.terminate()


@pytest.mark.parametrize("whole", [True, False], ids=["whole_run", "role"])
def test_workers_get_one_gpu_each(new_run, whole):
    run = new_run()
    gate = run.hold(1)
    visible = {"CUDA_VISIBLE_DEVICES": "3,GPU-5ab"}
    if whole:
        run.environment |= visible
        supervisor = run.start()
    else:
        start_shards(run)
        supervisor = start_role(run, "worker", variables=visible)

    variables = [Path(f"/proc/{pid}/environ").read_bytes().split(b"\0") for pid in gate.wait(2)]
    given = [entry for each in variables for entry in each if entry.startswith(b"CUDA_VISIBLE_")]
    assert sorted(given) == [b"CUDA_VISIBLE_DEVICES=3", b"CUDA_VISIBLE_DEVICES=GPU-5ab"]
    assert "libcu" not in Path(f"/proc/{supervisor.pid}/maps").read_text()
    gate.release()
    run.finish()
