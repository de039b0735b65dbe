"""Runs whose checkpoints are in a store: a real S3 server, or a folder."""

import contextlib
import itertools
import json
import random
import shutil
import signal

import pytest
from driver.s3_server import KEY_ID, SECRET_KEY
from harness import jobs, processes
from harness.processes import BIN, call, wait_until
from harness.proxy import listener, port_of
from harness.stores import FaultyRelay, S3Server

URL = "s3://bucket/runs/a"


def pawl(*arguments):
    done = call("pawl", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def digests(store):
    return {e["step"]: e["digest"] for e in json.loads(pawl("ckpt", "list", store, "--json"))}


def refusal(process):
    assert process.wait() == 2, process.output
    return process.last_lines


@pytest.fixture(params=["s3", "folder"])
def store(request, tmp_path):
    if request.param == "folder":
        return tmp_path / "store"
    request.getfixturevalue("s3")
    return URL


@pytest.fixture
def relay(s3, use_endpoint):
    with contextlib.closing(FaultyRelay(s3)) as made:
        use_endpoint(made.endpoint)
        yield made


def test_f55_the_store_alone_tells_of_a_run_and_resumes_it(new_run, store, tmp_path):
    run = new_run(store=store, every_steps=4, keep=2, steps=16)
    gate = run.hold(9)
    supervisor = run.start()
    run.wait_for("checkpoint", step=8)
    wait_until(lambda: json.loads(call("pawl", "status", store, "--json").stdout)["step"], "news")
    processes.kill(supervisor.pid, *processes.descendants(supervisor.pid))
    supervisor.wait()
    assert not (run.dir / "checkpoints").exists()
    shutil.rmtree(run.dir)
    gate.release()

    assert json.loads(call("pawl", "status", store, "--json").stdout)["checkpoint"]["step"] == 8
    assert run.train(shards=3, workers=1) == run.clean_digest()
    assert run.steps_of("resumed") == [8]
    shutil.rmtree(run.dir)

    assert list(digests(store)) == [12, 16]
    status = json.loads(pawl("status", store, "--json"))
    assert (status["state"], status["digest"]) == ("finished", run.clean_digest())
    pawl("report", store, "--out", tmp_path / "report.html")
    assert run.clean_digest() in (tmp_path / "report.html").read_text()
    assert run.start().wait() == 0
    assert not run.events("step")


def test_f55_hosts_that_share_no_folder_are_all_wiped(new_run, network, use_endpoint, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("correct horse battery staple\n")
    with contextlib.closing(S3Server(tmp_path / "s3", network.add_host())) as server:
        use_endpoint(server.endpoint)
        run = new_run(store=URL, every_steps=4, secret_file=secret, transport="tcp", workers=1)
        run.dir.mkdir()

        def start_hosts(count):
            hosts = [network.add_host() for _ in range(count)]
            settings = {"shards": count, "workers": count}
            settings["coordinator"] = f"{hosts[0].address}:7000"
            started = []
            for index, host in enumerate(hosts):
                host.shell('mount -t tmpfs none "$1"', run.dir)
                started.append(host.start(run, "shard", f"--index={index}", **settings))
                started.append(host.start(run, "worker", "--workers=1", **settings))
            return hosts, started

        def stored(host):
            listing = host.shell('"$1" ckpt list "$2" --json || true', BIN / "pawl", URL)
            return {entry["step"]: entry["digest"] for entry in json.loads(listing or "[]")}

        gate = run.hold(9)
        hosts, started = start_hosts(3)
        wait_until(lambda: 8 in stored(hosts[2]), "the checkpoint of step 8")
        for each in started:
            processes.kill(each.pid, *processes.descendants(each.pid))
            each.wait()
        for host in hosts:
            host.close()
        gate.release()

        hosts, started = start_hosts(2)
        assert [each.wait() for each in started] == [0] * 4
        assert '"event":"resumed","step":8' in hosts[0].shell('cat "$1"/events.jsonl', run.dir)
        assert stored(hosts[1])[12] == run.clean_digest()
        assert not any(run.dir.iterdir())


def test_what_is_unchanged_is_sent_once_and_what_is_unneeded_goes(new_run, relay, s3, tmp_path):
    data = tmp_path / "clicks.csv"
    data.write_text("y,c\n" + "".join(f"{n % 2},k{n}\n" for n in range(20_000)))
    table = {"model": "deepfm", "hidden": [2], "format": "csv", "label": "y", "categorical": ["c"]}
    run = new_run(store=URL, train=data, shuffle=False, shards=1, keep=1, batch_size=1000, **table)
    run.train(steps=20)
    whole = sum(s3.objects(f"{URL}/files").values())

    relay.requests.clear()
    run.train(steps=21)
    run.train(steps=22)
    assert sum(size for _, path, size, _ in relay.requests if "/files/" in path) < whole / 4

    run.train(steps=23, shards=2)
    assert 0.7 < sum(s3.objects(f"{URL}/files").values()) / whole < 1.4
    assert len(s3.objects(f"{URL}/pawl-index")) == 2


@pytest.mark.parametrize("fault", [500, 503, 409, "drop", "unanswered", "cut", "slow", "page"])
def test_f56_a_store_with_passing_faults_changes_nothing(new_run, relay, fault):
    chance = random.Random(1)
    share = 1 if fault == "page" else 0.1
    relay.fault = lambda *_: fault if chance.random() < share else None
    run = new_run(store=URL, every_steps=4, keep=1)
    gate = run.hold(6)
    run.start()
    run.wait_for("checkpoint", step=4)
    gate.wait()
    processes.kill(run.shard_pid(1))
    gate.release()

    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed") == [4]
    assert sum(request[3] == fault for request in relay.requests) > 5


def test_f56_training_goes_on_while_the_store_is_down(new_run, relay):
    run = new_run(store=URL, every_steps=4, steps=16)
    first, second = run.hold(5), run.hold(13)
    supervisor = run.start()
    run.wait_for("checkpoint", step=4)
    relay.fault = lambda *_: "drop"
    first.release()
    second.wait()
    assert URL in run.wait_for("checkpoint_failed").cause

    processes.kill(run.shard_pid(1))
    supervisor.wait_for_output("waiting for the store")
    relay.fault = lambda *_: None
    second.release()
    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed") == [4]


def test_f56_a_save_whose_upload_fails_is_never_listed(new_run, relay):
    run = new_run(store=URL, every_steps=4)
    first, second = run.hold(5), run.hold(9)
    run.start()
    run.wait_for("checkpoint", step=4)
    relay.fault = lambda method, path: 500 if method == "PUT" and "shard-1" in path else None
    first.release()
    run.wait_for("checkpoint_failed", step=8)
    assert list(digests(URL)) == [0, 4]

    relay.fault = lambda *_: None
    second.release()
    assert run.finish() == run.clean_digest()


def test_f56_a_store_that_never_answers_ends_the_run_with_its_name(new_run, relay):
    relay.fault = lambda *_: "drop"
    supervisor = new_run(store=URL, give_up_after=8).start()
    assert supervisor.wait() == 1
    assert URL in supervisor.output


def test_f57_a_frozen_coordinator_that_wakes_changes_nothing(new_run, s3):
    old, new = (new_run(store=URL, every_steps=2, keep=1, max_restarts=0) for _ in range(2))
    gate = old.hold(5)
    supervisor = old.start()
    old.wait_for("checkpoint", step=4)
    frozen = [supervisor.pid, *processes.descendants(supervisor.pid)]
    processes.freeze(*frozen)
    assert new.train(steps=8) == new.clean_digest(steps=8)
    files = s3.objects(f"{URL}/files")

    gate.release()
    processes.thaw(*frozen)
    assert supervisor.wait() == 1
    assert "another coordinator has taken over" in supervisor.last_lines
    assert old.steps_of("checkpoint")[-1] == 4
    assert s3.objects(f"{URL}/files").items() >= files.items()
    assert digests(URL) == {8: new.clean_digest(steps=8)}
    pawl("ckpt", "verify", URL)


def test_f57_of_two_that_start_together_one_finishes(new_run, store):
    runs = [new_run(store=store, every_steps=2, max_restarts=0) for _ in range(2)]
    gates = [run.hold(5) for run in runs]
    supervisors = [run.start() for run in runs]
    wait_until(lambda: any(each.status is not None for each in supervisors), "one to stop")
    for gate in gates:
        gate.release()

    loser, winner = sorted(supervisors, key=lambda each: -each.wait())
    assert (loser.status, winner.status) == (1, 0)
    assert "another coordinator has taken over" in loser.last_lines
    assert digests(store)[12] == runs[0].clean_digest()


def test_a_run_moves_to_a_store_and_never_starts_afresh_in_silence(new_run, store):
    run = new_run(every_steps=4)
    run.train(steps=8)
    for steps in 8, 12:
        assert f"pawl ckpt copy {run.dir} {store}" in refusal(run.start(store=store, steps=steps))

    pawl("ckpt", "copy", run.dir, store)
    assert digests(store) == run.checkpoints()
    assert run.start(store=store, steps=8).wait() == 0
    assert "already has a run" in call("pawl", "ckpt", "copy", run.dir, store).stderr
    assert run.train(store=store) == run.clean_digest()
    assert run.steps_of("resumed") == [8]
    for settings in {}, {"steps": 16}, {"store": f"{store}2"}, {"store": f"{store}2", "steps": 16}:
        assert f"keeps its checkpoints in {store};" in refusal(run.start(**settings))


def test_a_finished_run_whose_store_was_emptied_says_so(new_run, tmp_path):
    run = new_run(store=tmp_path / "store")
    run.train()
    shutil.rmtree(tmp_path / "store")
    assert "damaged or missing" in run_to_failure(run)


def test_a_signal_ends_the_wait_for_a_silent_store(new_run, use_endpoint):
    with listener() as silent:
        use_endpoint(f"http://127.0.0.1:{port_of(silent)}")
        supervisor = new_run(store=URL).start()
        silent.settimeout(processes.PATIENCE_S)
        with silent.accept()[0]:
            processes.send(signal.SIGTERM, supervisor.pid)
            assert supervisor.wait() == -signal.SIGTERM


def test_a_damaged_object_is_found_and_the_run_goes_back(new_run, s3, tmp_path):
    run = new_run(store=URL, every_steps=4, shards=1)
    run.train(steps=4)
    earlier = s3.objects(f"{URL}/files")
    run.train(steps=8)
    added = {k: size for k, size in s3.objects(f"{URL}/files").items() if k not in earlier}
    victim, copy = f"{URL}/files/{max(added, key=added.get)}", tmp_path / "object"
    s3.copy(victim, copy)
    contents = bytearray(copy.read_bytes())
    contents[len(contents) // 2] ^= 1
    copy.write_bytes(contents)
    s3.copy(copy, victim)

    assert call("pawl", "ckpt", "verify", URL).returncode == 1
    assert run.train() == run.clean_digest()
    assert run.steps_of("resumed")[-1] == 4


def test_mistakes_are_named_and_no_credential_is_told(new_run, s3, tmp_path):
    run = new_run(store=URL, steps=2)
    assert "no such bucket" in run_to_failure(run, store="s3://missing/a")
    assert "and no gs://" in refusal(run.start(store="gs://bucket/a"))
    refusal(run.start(store=f"s3://{KEY_ID}:{SECRET_KEY}@bucket/a"))
    s3.copy(run.job, "s3://bucket/runs/other/files/mine")
    assert "choose an empty place" in run_to_failure(run, store="s3://bucket/runs/other")
    assert list(s3.objects("s3://bucket/runs/other")) == ["files/mine"]
    assert "not in the store of any run" in call("pawl", "ckpt", "show", URL).stderr

    run.environment["AWS_SECRET_ACCESS_KEY"] = SECRET_KEY + "?"
    assert "check the AWS credentials" in run_to_failure(run)
    run.environment["AWS_SECRET_ACCESS_KEY"] = SECRET_KEY
    run.train()

    for name in s3.objects(URL):
        s3.copy(f"{URL}/{name}", run.folder / "stored" / name)
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    for path, secret in itertools.product(files, [KEY_ID, SECRET_KEY]):
        assert secret.encode() not in path.read_bytes(), path


def run_to_failure(run, **settings):
    supervisor = run.start(**settings)
    assert supervisor.wait() in (1, 2)
    return supervisor.last_lines


def test_a_supervisor_that_ends_during_a_request_to_the_store_keeps_its_exit_status(s3, new_run):
    """It asks for the run's record as it starts a worker, and this worker fails at once."""
    run = new_run(store="s3://bucket/runs/a")
    run.train()
    settings = {"worker_command": ["false"], "max_restarts": 0, "heartbeat_timeout": 0.1}
    words = ["run", run.job, "--role=worker", *jobs.overrides({**settings, "steps": 20})]
    assert [call("pawl", *words).returncode for _ in range(20)] == [1] * 20
