"""What users type and read: flags, bad input, exit statuses and events."""

import gzip
import re
import socket
import time

import numpy as np
import pytest
from harness.data import idx_bytes, write_safetensors
from harness.processes import BIN, call, kill

COMMANDS = {
    "pawl": ["run", "status", "report", "launch", "predict", "eval", "ckpt"],
    "pawl status": ["--json"],
    "pawl predict": ["--data", "--out", "--keep"],
    "pawl eval": ["--data", "--json"],
    "pawl run": ["section.key=value"],
    "pawl ckpt": ["list", "show", "verify", "diff", "export"],
    "ps_server": ["--job", "--shard", "--listen", "--advertise", "--listen_fd"],
    "worker": ["--job", "--name", "--device"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_only_pawls_own_flags(command):
    shown = call(*command.split(), "--help")
    assert shown.returncode == 0
    assert all(word in shown.stdout for word in COMMANDS[command])
    assert not re.search("flagfile|logtostderr", shown.stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_an_unknown_flag_or_no_arguments_exits_2(command):
    refused = call(*command.split(), "--frobnicate")
    assert refused.returncode == 2 and "--frobnicate" in refused.stderr
    assert call(*command.split()).returncode == 2


def test_a_flag_has_one_value_and_that_is_no_flag():
    for flags, cause in (["--data=a", "--data=b"], "twice"), (["--out", "--data"], "needs a value"):
        refused = call("pawl", "predict", "run", *flags)
        assert refused.returncode == 2 and cause in refused.stderr


BAD_LINES = {
    "optimizer.momentun = 0.9": ["optimizer.momentun", "momentum"],
    'train.clip_norm = "big"': ["train.clip_norm"],
    "checkpoint.keep = 0": ["checkpoint.keep"],
    'faults.stall_timeout = "soon"': ["faults.stall_timeout"],
    "optimizer.eps = = 1": [],
}


@pytest.mark.parametrize("line", BAD_LINES)
def test_every_program_names_the_file_line_and_key_of_a_bad_job(new_run, dataset, line):
    run = new_run(**dataset.mlp())
    run.job.write_text(run.job.read_text() + line + "\n")
    for process in run.start(), run.start_shard(0), run.start_worker("only"):
        assert process.wait() == 2
        assert f"job.toml:{len(run.settings) + 1}" in process.last_lines
        assert all(word in process.last_lines for word in BAD_LINES[line])
    assert not run.dir.exists()


def assert_refused(run, key, *words):
    """`pawl run` exits 2 before training, and its last lines point at this key of the job."""
    pawl = run.start()
    assert pawl.wait() == 2
    line = [text.split()[0] for text in run.job.read_text().splitlines()].index(key) + 1
    for word in f"job.toml:{line}", key, *words:
        assert word in pawl.last_lines
    assert not run.events("step")
    return pawl


BAD_FILES = {
    "truncated": ("train", lambda array: idx_bytes(array)[:-9]),
    "truncated_gzip": ("train", lambda array: gzip.compress(idx_bytes(array))[:-99]),
    "not_idx": ("eval", lambda _: b"<html>404</html>"),
    "fewer_labels": ("train_labels", lambda array: idx_bytes(array[:-1])),
    "other_width": ("eval", lambda array: idx_bytes(array[:, :3])),
}


@pytest.mark.parametrize("problem", BAD_FILES)
def test_bad_data_exits_2_and_is_named(new_run, dataset, tmp_path, problem):
    key, contents = BAD_FILES[problem]
    (tmp_path / "bad.idx").write_bytes(contents(dataset.arrays[key]))
    run = new_run(**dataset.mlp(**{key: tmp_path / "bad.idx"}))
    assert_refused(run, f"data.{key}", "bad.idx")


def test_f3_a_bad_file_name_is_the_last_word_and_the_rest_are_consequences(
    new_run, dataset, tmp_path
):
    # Large, so that its load is still going on when the other one fails.
    large = tmp_path / "large.gz"
    large.write_bytes(gzip.compress(idx_bytes(np.zeros((103, 1000, 1000), np.uint8)), 1))
    run = new_run(**dataset.mlp(train=large, eval_labels=tmp_path / "lables.gz"))
    pawl = assert_refused(run, "data.eval_labels", "No such file")

    *earlier, last = pawl.output.splitlines()
    assert "lables.gz" in last
    assert all("consequence" in line for line in earlier if "cancelled" in line.lower())


@pytest.mark.parametrize(
    ("key", "settings", "word"),
    [
        ("optimizer.group", dict(group=[dict(match="layer.0.*", frozen=True)]), "layer.0.*"),
        ("model.init_from", dict(init_from="absent.safetensors"), "absent.safetensors"),
        ("model.init_from", dict(init_from="other.safetensors"), "layers.0.weight"),
        ("cluster.secret_file", dict(secret_file="absent.secret"), "absent.secret"),
    ],
)
def test_a_job_that_does_not_fit_its_model_or_files_exits_2(new_run, dataset, key, settings, word):
    run = new_run(**dataset.mlp(**settings))
    write_safetensors(run.folder / "other.safetensors", {"layers.0.weight": np.ones((20, 8))})
    assert_refused(run, key, word)


def test_a_worker_command_that_does_not_exist_exits_2(new_run):
    assert_refused(new_run(worker_command=["./trian.py"]), "cluster.worker_command", "trian.py")


def test_a_worker_command_that_keeps_crashing_fails_the_run_with_its_own_words(new_run):
    crash = ["sh", "-c", "echo No module named tortch >&2; exit 1"]
    pawl = new_run(worker_command=crash, max_restarts=1).start()
    assert pawl.wait() == 1
    assert "tortch" in pawl.last_lines


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_saved_on_windows_works(new_run, dataset, encoding):
    run = new_run(**dataset.mlp())
    (run.folder / "my data").symlink_to(dataset.files["train"].parent)
    text = re.sub(r'"/.*/(\w+\.gz)"', r"'my data\\\1'", run.job.read_text())
    assert "'my data\\train.gz'" in text
    run.job.write_text("# Café\n" + text, encoding=encoding, newline="\r\n")
    assert run.train() == run.clean_digest()


def test_paths_in_overrides_start_at_the_current_folder(new_run, tmp_path):
    run = new_run()
    pawl = run.spawn("pawl", [BIN / "pawl", "run", "job0/job.toml", "run.dir=2024"], cwd=tmp_path)
    assert pawl.wait() == 0
    assert (tmp_path / "2024" / "events.jsonl").exists() and not run.dir.exists()
    assert not re.search("[\x1b\r]", pawl.log.read_bytes().decode()), "a log is not a terminal"


NUMBER = (int, float)
EVENT_FIELDS = {
    "run_started": dict(step=int),
    "shard_joined": dict(shard=int, pid=int, host=str, address=str),
    "worker_joined": dict(worker=str, pid=int, host=str),
    "step": dict(step=int, loss=NUMBER, lr=NUMBER, grad_norm=NUMBER, mean_index=NUMBER),
    "checkpoint": dict(step=int, digest=str, stall_ms=NUMBER, bytes_written=int),
    "worker_evicted": dict(worker=str, reason=str, detail=str),
    "shard_lost": dict(shard=int, reason=str),
    "resumed": dict(step=int),
    "run_stopped": dict(step=int, digest=str),
    "run_finished": dict(step=int, digest=str),
}


def test_events_have_their_documented_fields_across_faults_and_a_resume(new_run):
    began = time.time()
    run = new_run(log_every_steps=3, shuffle=False, slices=3)
    gate = run.hold(5)
    pawl = run.start()
    kill(gate.wait(2)[0])
    run.wait_for("worker_evicted")
    kill(run.shard_pid(1))
    run.wait_for("shard_lost")
    run.wait_for("shard_joined", count=3)
    pawl.terminate()  # One worker is still in its own code, which must not hold up the stop.
    gate.release()
    run.train()

    for kind, fields in EVENT_FIELDS.items():
        assert run.events(kind), kind
        for event in run.events(kind):
            assert all(isinstance(getattr(event, key), fields[key]) for key in fields), event
    assert all(began <= event.time <= time.time() for event in run.events())
    assert run.events()[-1].event == "run_finished"
    assert len(run.events("run_started")) == 2
    assert set(run.steps_of("step")) == {3, 6, 9, 12}
    # The third batch is samples 32 to 47, in slices of 6, 5 and 5.
    assert run.wait_for("step", step=3).mean_index == pytest.approx(39.5)
    for event in run.events("shard_joined"):
        assert re.fullmatch(r"tcp://127\.0\.0\.1:\d+", event.address)
        assert event.host == socket.gethostname()
