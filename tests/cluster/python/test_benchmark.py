"""tools/bench at tiny sizes: what it reports and what it checks, and never how fast."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from driver.s3_server import WEED
from harness.links import why_no_links
from harness.processes import BIN, PATIENCE_S

TOOLS = Path(__file__).resolve().parents[3] / "tools"


@pytest.fixture
def bench(tmp_path):
    def run(*words, build=BIN.parent):
        scratch = tmp_path / "scratch"
        scratch.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "bench", "--rounds=1", "--steps=3", *words]
        command += [f"--build={build}", f"--scratch={scratch}", f"--out={tmp_path}"]
        environment = {**os.environ, "PYTHONPATH": str(TOOLS)}
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=3 * PATIENCE_S
        )
        assert not list(scratch.iterdir())
        return done

    return run


@pytest.fixture
def measure(bench, tmp_path):
    def run(section, *words):
        done = bench(section, *words)
        assert done.returncode == 0, done.stderr
        results = json.loads((tmp_path / "results.json").read_text())["sections"][section]
        assert all(name in done.stdout for name in [*results["rows"], *results["ratios"]])
        return results

    return run


def test_every_contender_ends_a_step_with_the_exact_weights(measure, tmp_path):
    results = measure("step", "--sizes=4kB,1100kB")
    names = ["pawl", "pawl-tcp", "pawl-bf16", "pawl-curve", "gloo", "bare-zmq", "bare-shm"]
    assert list(results["rows"]) == [f"{s}: {name}" for s in ("4 kB", "1100 kB") for name in names]
    assert results["exact_copies"] == 2 * len(results["rows"])
    [(name, ratio)] = [item for item in results["ratios"].items() if "target" in item[1]]
    assert (name, ratio["target"]) == ("4 kB: gloo / pawl", "at least 1")
    assert ratio["met"] == (ratio["value"] >= 1)
    assert "PyTorch gloo" in ElementTree.parse(tmp_path / "step.svg").getroot().itertext()


def test_twins_are_timed_and_their_kills_repeat_no_step(measure):
    results = measure("twins", "--only=bare,killed_dense,killed_rows", "--sizes=4kB", "--rows=9000")
    assert {"4 kB over shm: twins / alone", "4 kB over tcp: twins / alone"} == {*results["ratios"]}
    assert {"pause with 4 kB: shard 0", "pause with 9,000 rows: its twin"} < {*results["rows"]}
    assert results["exact_copies"] == 8


def test_a_checkpoint_is_timed_and_resumed_from(measure):
    results = measure("checkpoint", "--checkpoint_size=1MiB")
    assert {"pause: pawl / torch.save, with fsync", "load: pawl / plain read"} < {
        *results["ratios"]
    }
    assert results["exact_copies"] == 4


@pytest.mark.skipif(not WEED.exists(), reason="there is no SeaweedFS")
def test_a_store_is_timed_beside_rclone_and_a_folder(measure):
    results = measure("store", "--checkpoint_size=1MiB")
    assert {"write: store / rclone copy", "load: store / rclone copy"} < set(results["ratios"])
    assert "own cores: pause with a store / pause with a folder" in results["ratios"]
    assert results["exact_copies"] == 12


def test_growth_reports_every_part(measure):
    models = ["--byte_sizes=4kB,8kB", "--tensor_sizes=4kB", "--tensors=7", "--memory_size=8MB"]
    results = measure("growth", *models, "--workers=4", "--simulated_workers=5")
    rows = {name: row["median"] for name, row in results["rows"].items()}
    assert {"step at 1 MB: 4 workers", "coordinator's CPU per step: 5 workers"} < set(rows)
    assert {"step per byte: 8 kB / 4 kB", "step at 4 kB: 7 tensors / 1 tensor"} < {
        *results["ratios"]
    }
    assert rows["shard's memory, shm: bound"] == 24
    assert results["exact_copies"] == 10 * 2 + 4


def test_cold_tables_are_measured_and_keep_their_digest(measure):
    results = measure("large_tables", "--rows=26000", "--only=cold", "--steps=5")
    assert "deepfm: step, cold / step, in memory" in set(results["ratios"])


def test_tables_are_measured_and_train_as_under_ddp(measure):
    results = measure("tables", "--rows=1000,2000")
    rows = {name: row["median"] for name, row in results["rows"].items()}
    assert rows["save of 2,000 rows: full"] > 2000 * 136 / 1e6
    assert rows["skewed loss: pawl"] == pytest.approx(rows["skewed loss: ddp"], rel=1e-3)
    assert {"time per row: 2,000 rows / 1,000 rows", "skewed step: ddp / pawl"} < {
        *results["ratios"]
    }


def test_a_frozen_base_adds_no_bytes_to_a_step_or_a_later_save(measure):
    results = measure("frozen", "--base_size=4MB")
    rows = {name: row["median"] for name, row in results["rows"].items()}
    assert rows["first save: bf16"] > 4 > 1 > rows["first save: bf16, local"]
    for base in "no base", "bf16", "uint8", "bf16, local":
        # The adapter has 98.3 kB, and AdamW two more such arrays.
        assert 196 < rows[f"bytes in a step: {base}"] < 210
        assert 0.294 < rows[f"largest later save: {base}"] < 0.31
    assert "transformer: checks / step" in results["ratios"]


def test_replicas_train_as_under_ddp_and_one_joins(measure):
    results = measure("replicas", "--gpt_width=6", "--gpt_tokens=4")
    assert list(results["ratios"]) == ["step: ddp / pawl", "joining: pause / copy of a snapshot"]


needs_links = pytest.mark.skipif(bool(why_no_links()), reason=str(why_no_links()))


@needs_links
def test_every_type_crosses_slow_links_to_the_exact_weights(measure):
    results = measure("links", "--only=four_hosts,threads", "--link_size=100kB")
    assert results["exact_copies"] == 4 * 5 + 8
    assert "4 hosts: gloo / update= with int8" in results["ratios"]


@needs_links
def test_the_pause_after_a_kill_is_measured_beside_torchft(measure):
    assert list(measure("fault_pause")["ratios"]) == ["longest step: torchft / pawl"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="FBGEMM has no wheel for this CPU")
def test_tables_end_as_fbgemms_and_clicks_are_learnt_as_by_vowpal_wabbit(measure):
    results = measure("peers", "--rows=2600", "--clicks=3000")
    assert "rows of 64: pawl / fbgemm" in results["ratios"]
    assert results["ratios"]["log loss: pawl / vowpal wabbit"]["value"] == pytest.approx(1, abs=0.2)


def test_the_shards_adamw_trains_as_under_ddp(measure):
    results = measure("gpt", "--only=against_ddp", "--gpt_width=6", "--gpt_tokens=4")
    assert list(results["ratios"]) == ["step: ddp / pawl"]


def test_int8_is_compared_with_f32(measure):
    rows = measure("narrow", "--only=int8_fashion")["rows"]
    wide, narrow = (rows[f"fashion_mnist.toml: {dtype}"]["median"] for dtype in ("f32", "int8"))
    assert narrow == pytest.approx(wide, abs=3) and wide > 20


def test_the_gpu_check_kills_a_worker_and_compares_with_pytorch():
    command = [sys.executable, TOOLS / "gpu_bench/check.py", "--device=cpu", "--build", BIN.parent]
    done = subprocess.run(
        [*command, "--only=own update, bf16"],
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_S,
    )
    assert done.returncode == 0 and done.stdout.startswith("== ok"), done.stdout + done.stderr


def test_a_rank_that_has_done_its_work_skips_finalization(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import atexit, os, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "atexit.register(os.abort)  # As gloo's threads may, if they still need the GIL.\n"
        "print('done')\n"
    )
    command = [
        sys.executable,
        TOOLS / "bench/torch_launch.py",
        tmp_path / "store",
        "1",
        "0",
        script,
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=PATIENCE_S
    )
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_a_rank_leaves_nothing_in_shared_memory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    from bench.processes import Group

    marks = "/dev/shm/__KMP_REGISTERED_LIB"
    with Group(tmp_path, PATIENCE_S) as group:
        rank = group.start("rank", "sh", "-c", f"touch {marks}_$$_{os.getuid()}")
        group.wait()
    assert not Path(f"{marks}_{rank.process.pid}_{os.getuid()}").exists()


def test_audits_are_measured_beside_none(measure):
    assert list(measure("audits")["ratios"]) == ["audits: default / none", "audits: 2% / none"]


def test_both_modes_are_measured_with_a_straggler(measure):
    assert list(measure("modes", "--only=straggler")["ratios"]) == ["straggler: async / sync"]


def test_wrong_weights_fail_the_benchmark(bench, tmp_path):
    programs = tmp_path / "build/bin"
    programs.mkdir(parents=True)
    (programs / "pawl_bench").symlink_to(BIN / "pawl_bench")
    (programs / "ps_server").write_text(f'#!/bin/sh\nexec "{BIN}/ps_server" "$@" optimizer.lr=1\n')
    (programs / "ps_server").chmod(0o755)
    done = bench("--only=pawl", "--sizes=4kB", build=programs.parent)
    assert done.returncode == 1
    assert "Pawl at 4 kB ended with 1000 wrong weights of 1000" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["steps"], "'steps' is not one of step, links"),
        (["--sizes=100"], "'100' is not a whole number of one of kB"),
        (["jobs", "--only=gloo"], "--only names a part of step"),
        (["--workers=3"], "'3' is not one of 2, 4"),
    ],
)
def test_bad_options_are_named(bench, words, message):
    done = bench(*words)
    assert done.returncode == 2
    assert message in done.stderr
