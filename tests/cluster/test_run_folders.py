"""Run folders that are removed, moved, copied, partly out of sight, or on object storage."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness.mounts import hiding, with_mounts
from harness.processes import BIN, descendants, freeze, kill, thaw, wait_until
from harness.proxy import listener, port_of

GONE = "was removed, moved or replaced"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def held_run(new_run, **settings):
    run = new_run(every_steps=4, **settings)
    run.use_faulty_disk()
    gate = run.hold(7)
    pawl = run.start()
    gate.wait(2)
    run.wait_for("checkpoint", step=4)
    return run, gate, pawl


def empty(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def swap_for_a_copy(folder):
    shutil.copytree(folder.rename(folder.with_name("moved")), folder)


LOSSES = {
    "removed": shutil.rmtree,
    "moved": lambda folder: folder.rename(folder.with_name("moved")),
    "emptied": empty,
    "swapped": swap_for_a_copy,
}


@pytest.mark.parametrize("how", LOSSES)
def test_f44_a_run_stops_when_it_loses_its_folder_and_spares_the_next(new_run, how, policy):
    run, gate, old = held_run(new_run, on_worker_loss=policy, keep=1)
    everyone = descendants()
    freeze(*everyone)
    LOSSES[how](run.dir)
    successor = new_run(dir=run.dir, steps=6)
    successor.dir = run.dir
    assert successor.train() == successor.clean_digest()
    before = contents(run.dir)

    gate.release()
    thaw(*everyone)
    assert old.wait() == 1
    assert GONE in old.output.splitlines()[-1]
    assert contents(run.dir) == before


def test_f44_a_moved_folder_resumes_at_its_new_place(new_run):
    run, gate, old = held_run(new_run)
    run.dir = run.dir.rename(run.folder / "moved")
    assert GONE in run.wait_for("run_failed").cause
    gate.release()
    assert old.wait() == 1
    assert not (run.folder / "run").exists()
    assert run.train(dir=run.dir) == run.clean_digest()
    assert run.steps_of("resumed") == [4]


@pytest.mark.parametrize(
    ("op", "path"), [("rename", "checkpoints/removing-step-4"), ("mkdir", "checkpoints/saving-*")]
)
def test_f44_a_call_that_is_under_way_does_not_reach_the_next_run(new_run, op, path):
    run, gate, old = held_run(new_run, keep=1, heartbeat_timeout=600)
    disk = run.disk_cue("hold", op, path, times=1)
    gate.release()
    disk.wait()
    everyone = descendants()
    freeze(*everyone)
    shutil.rmtree(run.dir)
    successor = new_run(dir=run.dir, steps=4)
    successor.dir = run.dir
    successor.train()
    before = contents(run.dir)

    disk.release()
    thaw(*everyone)
    assert old.wait() == 1
    assert contents(run.dir) == before


@pytest.mark.parametrize("next_run", [False, True], ids=["alone", "beside_the_next"])
def test_f44_a_restart_neither_makes_the_folder_anew_nor_enters_the_next_run(new_run, next_run):
    run, gate, old = held_run(new_run)
    victims = [run.shard_pid(0), run.shard_pid(1), *gate.wait(2)]
    freeze(old.pid)
    kill(*victims)
    gate.release()
    shutil.rmtree(run.dir)
    if next_run:
        successor = new_run(dir=run.dir)
        successor.dir = run.dir
        next_gate = successor.hold(2)
        successor.start()
        next_gate.wait(2)

    thaw(old.pid)
    assert old.wait() == 1
    assert GONE in old.output.splitlines()[-1]
    if not next_run:
        assert not run.dir.exists()
        return
    assert (run.dir / "coordinator").exists()
    next_gate.release()
    assert successor.finish() == successor.clean_digest()
    assert len(successor.events("worker_joined")) == 2


@pytest.fixture
def other_file_system():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize(
    ("how", "policy"),
    [
        ("beside", "rollback"),
        ("beside", "continue"),
        ("elsewhere", "continue"),
        ("hard_links", "rollback"),
        ("fixed_address", "continue"),
    ],
)
def test_f45_the_workers_of_a_copy_wait_for_its_own_coordinator(
    new_run, other_file_system, how, policy
):
    settings = {"on_worker_loss": policy}
    if how == "fixed_address":
        with listener() as free:
            settings["coordinator"] = f"127.0.0.1:{port_of(free)}"
    run, gate, _ = held_run(new_run, **settings)
    copy = new_run(**settings)
    if how == "elsewhere":
        copy.dir = other_file_system / "run"
    subprocess.run(["cp", "-al" if how == "hard_links" else "-a", run.dir, copy.dir], check=True)

    impatient = copy.start_worker("impatient", dir=copy.dir, give_up_after=2)
    early = copy.start_worker("early", dir=copy.dir)
    assert impatient.wait() == 1
    assert "of which this is a copy" in impatient.last_lines
    if how == "fixed_address":
        # This withdraws the copied address, and cannot publish one while the port is taken.
        assert copy.start(dir=copy.dir, max_restarts=0).wait() == 1
        assert not (copy.dir / "coordinator").exists()
        impatient = copy.start_worker("impatient", dir=copy.dir, give_up_after=2)
        assert impatient.wait() == 1
        assert "none has published its address" in impatient.last_lines
    gate.release()
    assert run.finish() == run.clean_digest()
    assert {event.worker for event in run.events("worker_joined")} == {"worker-0", "worker-1"}

    for index in range(2):
        copy.start_shard(index, dir=copy.dir)
    assert copy.finish() == run.clean_digest()
    assert copy.name_of(early.pid) == "early"


@pytest.mark.parametrize("has_address", [True, False], ids=["with_address", "without"])
def test_a_worker_given_address_and_secret_ignores_a_leftover_copy(new_run, tmp_path, has_address):
    run = new_run()
    run.start_shards()
    remote = dict(coordinator=f"127.0.0.1:{run.coordinator_port()}", secret_file=run.dir / "secret")
    leftover = tmp_path / "leftover"
    leftover.mkdir()
    for name in ["id", "coordinator"] if has_address else ["id"]:
        shutil.copy(run.dir / name, leftover)
    run.start_worker("only", dir=leftover, **remote)
    assert run.finish() == run.clean_digest()


def test_a_childs_binding_is_one_line_and_its_path_may_hold_spaces(new_run):
    run = new_run()
    run.dir = run.folder / "a run"
    gate = run.hold(2)
    pawl = run.start(dir=run.dir)
    pid, _ = gate.wait(2)
    variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
    (binding,) = [text for text in variables if text.startswith("PAWL_RUN_FOLDER=")]
    assert "\n" not in binding and binding.split(" ", 2)[2] == str(run.dir)

    victims = [run.shard_pid(0), run.shard_pid(1), *gate.wait(2)]
    freeze(pawl.pid)
    kill(*victims)
    shutil.rmtree(run.dir)
    thaw(pawl.pid)
    assert pawl.wait() == 1
    assert not run.dir.exists()


def test_hosts_may_mount_one_folder_at_different_paths(new_run, tmp_path):
    run = new_run()
    run.dir.mkdir()
    view = tmp_path / "view"
    view.mkdir()
    host = with_mounts(["--bind", run.dir, view], hiding(run.dir))
    run.start_shard(0)
    run.spawn(
        "shard-1", [*host, BIN / "ps_server", "--job", run.job, "--shard=1", f"run.dir={view}"]
    )
    run.start_worker("only", [*host, *run.settings["worker_command"]], dir=view)
    assert run.finish() == run.clean_digest()


@pytest.mark.parametrize("proof", ["address.lock", "status"], ids=["locks", "no_locks"])
def test_a_worker_on_another_host_joins_with_or_without_locks(new_run, other_file_system, proof):
    """Links from another file system show it the live files, as a network file system would."""
    run = new_run()
    for name in "id", "secret", "coordinator", proof:
        (other_file_system / name).symlink_to(run.dir / name)
    run.start_shards()
    run.start_worker("only", dir=other_file_system)
    assert run.finish() == run.clean_digest()


def test_a_worker_on_a_host_without_locks_reports_its_failure_to_join(new_run, other_file_system):
    run = new_run()
    for name in "id", "secret", "coordinator", "status":
        (other_file_system / name).symlink_to(run.dir / name)
    first, _ = run.start_shards()
    run.shard_pid(1)
    # The job has no model.kind.
    assert run.start_worker("unfit", [BIN / "worker"], dir=other_file_system).wait() == 2
    first.wait_for_output("the built-in worker needs")
    run.start_worker("fit")
    assert run.finish() == run.clean_digest()


def start_shard_with(run, mount):
    return run.spawn(
        "shard-1", [*with_mounts(mount), BIN / "ps_server", "--job", run.job, "--shard=1"]
    )


@pytest.mark.parametrize("hidden", ["checkpoints", "checkpoints/step-4/shard-1"])
def test_f43_a_shard_that_cannot_see_a_checkpoint_is_dismissed(new_run, hidden, policy):
    run = new_run(every_steps=4, on_worker_loss=policy)
    gate = run.hold(6)
    _, first = run.start_shards()
    run.start_worker("only")
    gate.wait()
    run.wait_for("checkpoint", step=4)
    first.kill()
    gate.release()

    blind = start_shard_with(run, hiding(run.dir / hidden))
    assert blind.wait() == 75
    assert "mounts" in run.wait_for("shard_lost", shard=1, reason="error").detail
    assert sorted(os.listdir(run.dir / "checkpoints")) == ["step-0", "step-4"]
    run.start_shard(1)
    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed") == [4]


def test_f43_a_checkpoint_that_shard_0_cannot_check_stays_and_the_run_goes_on(new_run):
    run = new_run(every_steps=4)
    run.use_faulty_disk()
    gate = run.hold(6)
    first, second = run.start_shards()
    run.start_worker("only")
    gate.wait()
    run.wait_for("checkpoint", step=4)
    unreadable = run.disk_cue("full", "read", "checkpoints/step-4/shard-1/*", pid=first.pid)
    second.kill()
    gate.release()

    assert start_shard_with(run, hiding(run.checkpoint_path(4) / "shard-1")).wait() == 75
    first.wait_for_output("could not check the checkpoint at step 4")
    assert sorted(os.listdir(run.dir / "checkpoints")) == ["step-0", "step-4"]
    unreadable.release()
    run.start_shard(1)
    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed") == [4]


def test_f43_a_shard_that_cannot_see_a_save_is_dismissed(new_run):
    run = new_run()
    (run.dir / "checkpoints").mkdir(parents=True)
    run.start_shard(0)
    run.start_worker("only")
    assert start_shard_with(run, hiding(run.dir / "checkpoints")).wait() == 75
    assert "cannot see" in run.wait_for("shard_lost", shard=1, reason="error").detail
    run.start_shard(1)
    assert run.finish() == run.clean_digest()


@contextlib.contextmanager
def rclone_mount(run, store, place, *flags):
    """Mounts the local folder `store`. Yields the start of a command that sees it at `place`."""
    if not shutil.which("rclone") or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs rclone and FUSE")
    place.mkdir()
    run.environment |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    }
    command = ["rclone", "--config=/dev/null", f"--cache-dir={place}-cache", "mount", *flags]
    rclone = run.spawn("rclone", [*with_mounts(), *command, store, place])
    mounts = Path(f"/proc/{rclone.pid}/mountinfo")
    wait_until(lambda: f" {place} " in mounts.read_text(), "the mount")
    yield ["nsenter", f"--target={rclone.pid}", "--mount"]
    rclone.kill()


@pytest.mark.parametrize("cache", ["off", "full"])
@pytest.mark.parametrize("used", [False, True], ids=["new", "copied_there"])
def test_a_folder_on_object_storage_is_refused_with_the_cause(new_run, tmp_path, cache, used):
    run = new_run()
    if used:
        run.train(steps=4)
    before = contents(run.dir)
    place = tmp_path / "bucket"
    with rclone_mount(run, run.folder, place, f"--vfs-cache-mode={cache}") as inside:
        pawl = run.spawn("pawl", [*inside, BIN / "pawl", "run", run.job, f"run.dir={place}/run"])
        assert pawl.wait() == 2
    for words in "run.dir", "fuse.rclone", "not atomic", "NFS":
        assert words in pawl.last_lines
    assert contents(run.dir) == before
