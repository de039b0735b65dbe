"""PyTorch workers, with dropout, BatchNorm and augmentation, under `pawl run` and its faults."""

import re
import shutil
from pathlib import Path

from harness.processes import call, wait_until
from harness.run import SHORT_S
from programs import torch_worker
from safetensors.torch import load_file

WORKER = ["python", torch_worker.__file__]
EXAMPLES = Path(__file__).parents[3] / "examples"


def test_f1_f4_f20_each_fault_is_named_and_the_digest_stays(new_run, policy):
    timeouts = dict(heartbeat_timeout=SHORT_S, stall_warning=1.5, stall_timeout=3)
    loaders = ["--loaders=1"] if policy == "continue" else []
    run = new_run(
        worker_command=WORKER + loaders, on_worker_loss=policy, backup_tasks=False, **timeouts
    )
    faults = {"die": "disconnected", "freeze": "heartbeat", "stick": "stalled"}
    faults["nan"] = "bad_gradient"
    gates = [(run.hold(2 * i + 1), run.hold(2 * i + 2)) for i in range(len(faults))]
    run.start(min_workers=2)
    expected = []
    for (fault, reason), (before, at_fault) in zip(faults.items(), gates, strict=True):
        # A worker's first task has a longer deadline, so the victim pushes once.
        victim = run.let_one_push(before)
        wait_until(lambda v=victim, cue=at_fault: v in cue.hits(), "the victim's next task")
        at_fault.tell(victim, fault)
        at_fault.release()
        expected.append((run.name_of(victim), reason))
        run.wait_for("worker_evicted", count=len(expected))

    assert run.finish() == run.clean_digest(worker_command=WORKER)
    assert run.evictions() == expected
    warning = run.wait_for("stall_warning", step=6)
    assert warning.workers == [expected[2][0]]
    assert "computing" in warning.detail and "0.weight" in warning.detail
    out = run.folder / "model.safetensors"
    assert call("pawl", "ckpt", "export", run.dir, "--out", out).returncode == 0
    model = torch_worker.make_model()
    model.load_state_dict(load_file(out), strict=True)
    assert model[1].num_batches_tracked == 12


def test_f18_an_exception_reaches_the_report_with_its_text(new_run):
    run = new_run(worker_command=WORKER, workers=1, shuffle=False)
    run.cue("fail", step=5, slice=1)
    pawl = run.start()

    assert pawl.wait() == 1
    assert re.search(
        r"step 5 \(samples 88, .*KeyError: 'flux capacitor' \(at worker_cues.py:\d+\)",
        pawl.last_lines,
    )


def test_f9_a_changed_model_ends_a_resumed_run_at_once(new_run):
    run = new_run(worker_command=["python", "train.py"], workers=1, steps=1)
    program = "import pawl\nfor task in pawl.join({'w': %s}, samples=9):\n    task.push(0)"
    (run.folder / "train.py").write_text(program % [[0.0, 0.0]])
    run.train()
    (run.folder / "train.py").write_text(program % [[0.0], [0.0]])
    pawl = run.start(steps=2)

    assert pawl.wait() == 2
    assert "'w' is (1, 2) in the run and (2, 1)" in pawl.last_lines
    assert "restarting" not in pawl.output


def test_the_diloco_example_learns(new_run):
    run = new_run()
    shutil.copytree(EXAMPLES / "diloco", run.folder, dirs_exist_ok=True)
    run.start(dir=run.dir, steps=2, workers=1, schedule="constant")
    run.finish(patience_s=180)
    assert run.events("eval")[-1].loss < 3.5
