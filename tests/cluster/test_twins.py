"""cluster.replicas = 2: a lost shard costs no step."""

import json
import re
import signal

import pytest
from harness.processes import call, freeze, kill, send, wait_until
from harness.proxy import DOWN, UP
from harness.run import SHORT_S

DISMISSED = 75
SEATS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def hold_at(run, step):
    """Starts the run, and returns its gate once that step's event is in the log."""
    gate = run.hold(step)
    run.start()
    gate.wait(2)
    run.wait_for("step", step=step)
    return gate


def test_twins_leave_the_digest_and_save_each_shard_once(new_run):
    run = new_run(replicas=2, every_steps=5)
    assert run.train() == run.clean_digest()
    assert sorted((event.shard, event.replica) for event in run.events("shard_joined")) == SEATS
    assert not run.losses() and run.steps_of("step") == list(range(1, 13))
    saved = sorted(path.name for path in run.checkpoint_path(12).glob("shard-*"))
    assert saved == ["shard-0", "shard-1"]


@pytest.mark.parametrize("seat", SEATS, ids=str)
@pytest.mark.parametrize("fault", [kill, freeze])
def test_f58_a_lost_shard_and_then_its_twin_repeat_no_step(new_run, fault, seat):
    run = new_run(replicas=2, heartbeat_timeout=SHORT_S if fault is freeze else None)
    shard, replica = seat
    last, second, first = run.hold(10), run.hold(8), hold_at(run, 4)
    run.replace_shard(fault, shard, replica, first)
    second.wait(2)
    run.wait_for("step", step=8)
    run.replace_shard(fault, shard, 1 - replica, second)
    last.release()

    assert run.finish() == run.clean_digest()
    assert run.repeats_no_step() and not run.evictions()
    assert [(e.shard, e.step) for e in run.events("failed_over")] == [(shard, 4), (shard, 8)]
    lost = [(event.shard, event.replica) for event in run.events("shard_lost")]
    assert lost == [seat, (shard, 1 - replica)]


@pytest.mark.parametrize("shard", [0, 1])
def test_f59_with_both_twins_lost_the_run_resumes_from_its_checkpoint(new_run, shard):
    run = new_run(replicas=2, every_steps=4)
    gate = hold_at(run, 6)
    run.wait_for("checkpoint", step=4)
    twins = run.shard_pid(shard), run.shard_pid(shard, 1)
    freeze(*twins)
    kill(*twins)
    gate.release()

    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed") == [4]


def test_a_twin_that_is_not_replaced_carries_the_run_to_its_end(new_run):
    run = new_run(replicas=2, max_restarts=0)
    gate = hold_at(run, 5)
    kill(run.shard_pid(1), run.shard_pid(0, 1))
    run.wait_for("failed_over", 2)
    gate.release()

    assert run.finish() == run.clean_digest()
    assert run.repeats_no_step() and len(run.events("shard_joined")) == 4


def test_a_bad_gradient_still_rolls_back(new_run):
    run = new_run(replicas=2, every_steps=4, backup_tasks=False, on_worker_loss="continue")
    gate = hold_at(run, 6)
    run.wait_for("checkpoint", step=4)
    faulty, sound = gate.wait(2)
    gate.tell(faulty, "nan")
    gate.tell(sound, "go")
    run.processes[0].wait_for_output("trying again")
    gate.release()

    assert run.finish() == run.clean_digest()
    assert [reason for _, reason in run.evictions()] == ["bad_gradient"]
    assert run.steps_of("resumed") == [4] and not run.losses()


def test_a_worker_that_is_lost_during_a_failover_still_rolls_the_run_back(new_run):
    run = new_run(replicas=2, every_steps=4)
    gate = hold_at(run, 6)
    run.wait_for("checkpoint", step=4)
    kill(run.shard_pid(1))
    run.wait_for("failed_over")
    kill(gate.wait(2)[0])
    run.wait_for("resumed", step=4)
    gate.release()
    assert run.finish() == run.clean_digest()


def test_a_stop_outlasts_the_loss_of_a_shard(new_run):
    run = new_run(replicas=2, heartbeat_timeout=SHORT_S)
    gate = hold_at(run, 5)
    freeze(run.shard_pid(1))
    send(signal.SIGTERM, run.shard_pid(0))
    assert run.wait_for("run_stopped").step == 5
    gate.release()
    assert run.processes[0].wait() == 128 + signal.SIGTERM
    assert run.train() == run.clean_digest()


def test_a_coordinator_with_another_job_starts_from_the_checkpoint(new_run):
    run = new_run(replicas=2, every_steps=4)
    gate = run.hold(6)
    coordinator, *_ = run.start_shards()
    run.start_workers("a", "b")
    gate.wait(2)
    run.wait_for("checkpoint", step=4)
    coordinator.kill()
    run.start_shard(0, lr=0.5)
    gate.release()
    run.finish()
    assert run.steps_of("resumed") == [4]
    assert run.events("step", step=12)[0].lr == 0.5 and not run.events("failed_over")


def test_a_twin_that_cannot_reach_its_shard_is_the_one_to_go(new_run, new_proxy):
    run = new_run(replicas=2, heartbeat_timeout=SHORT_S, stall_timeout=SHORT_S, transport="tcp")
    gate = run.hold(5)
    run.start_shard(0)
    run.start_shard(0, "--replica=1")
    proxy = run.start_shard_behind(1, new_proxy)
    twin = run.start_shard(1, "--replica=1")
    run.wait_for("shard_joined", 4)
    run.start_workers("a", "b")
    gate.wait(2)
    proxy.cut(twin.pid, UP, DOWN)
    gate.release()

    assert twin.wait() == DISMISSED
    assert run.finish() == run.clean_digest()
    (lost,) = run.events("shard_lost")
    assert (lost.shard, lost.replica, lost.reason) == (1, 1, "stalled")
    assert "from its twin" in lost.detail and run.repeats_no_step()


def test_a_run_starts_without_its_twins_and_takes_them_later(new_run):
    run = new_run(replicas=2, shards=1, heartbeat_timeout=SHORT_S)
    gate = run.hold(5)
    coordinator = run.start_shard(0)
    run.start_workers("a", "b")
    gate.wait(2)
    assert "without shard 0.1" in coordinator.output
    run.start_shard(0, "--replica=1")
    run.wait_for("shard_joined", replica=1)
    coordinator.kill()
    run.start_shard(0)
    gate.release()
    assert run.finish() == run.clean_digest()
    assert run.steps_of("failed_over") == [5]


def test_status_and_report_tell_of_twins_and_a_stop_saves(new_run):
    run = new_run(replicas=2, shards=1)
    gate, earlier = run.hold(5), hold_at(run, 3)
    run.replace_shard(kill, 0, 0, earlier)
    gate.wait()

    def states():
        members = json.loads(call("pawl", "status", run.dir, "--json").stdout)["members"]
        return {each["name"]: each["state"] for each in members if each["role"] == "shard"}

    wait_until(lambda: states() == {"shard-0": "following", "shard-0.1": "serving"}, "the status")
    send(signal.SIGTERM, run.processes[0].pid)
    assert run.wait_for("run_stopped").step == 5
    gate.release()
    assert run.processes[0].wait() == 128 + signal.SIGTERM
    assert run.train(replicas=1) == run.clean_digest()

    page = run.folder / "report.html"
    assert call("pawl", "report", run.dir, "--out", page).returncode == 0
    text = page.read_text()
    assert "Failed over" in text and "shard 0.1" in text
    assert not re.search("Rolled back|unknown|undone", text)


def test_hosts_with_no_common_folder_fail_over_shard_0_to_a_new_host(new_run, network, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("the secret of this run")
    first, second, third, spare = (network.add_host() for _ in range(4))
    network.set_names(head=first)
    run = new_run(
        replicas=2, shards=1, coordinator="head:7000", secret_file=secret, transport="tcp",
        store=tmp_path / "store", heartbeat_timeout=SHORT_S,
    )  # fmt: skip
    gate = run.hold(5)

    def start_shard(host, replica):
        flags = ["--index=0", f"--replica={replica}", f"--listen={host.address}:0"]
        return host.start(run, "shard", *flags, dir=run.folder / host.name)

    head = start_shard(first, 0)
    start_shard(second, 1)
    third.start(run, "worker", "--workers=2", dir=run.folder / third.name)
    gate.wait(2)
    run.dir = run.folder / first.name
    run.wait_for("step", step=5)
    for host in second, third:
        host.drop_from(first)
    head.kill()
    network.set_names(head=spare)
    start_shard(spare, 0)
    run.dir = run.folder / spare.name
    gate.release()
    assert run.wait_for("failed_over").step == 5

    assert run.wait_for("run_finished").digest == run.clean_digest()
    assert run.steps_of("step") == list(range(6, 13))
    assert [process.wait() for process in run.processes[1:]] == [0, 0, 0]


@pytest.mark.parametrize("program", ["ps_server", "pawl"])
def test_a_replica_that_the_job_lacks_is_refused(new_run, program):
    run = new_run()
    words = {
        "ps_server": ["--job", run.job, "--shard=0"],
        "pawl": ["run", run.job, "--role=shard", "--index=0"],
    }
    refused = call(program, *words[program], "--replica=1")
    assert refused.returncode == 2
    assert "cluster.replicas is 1, so there is no replica 1" in refused.stderr
