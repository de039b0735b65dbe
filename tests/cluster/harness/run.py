"""One job, its run folder and its processes."""

import json
import os
import types

from . import jobs
from .cues import Cue, complete_lines
from .data import read_safetensors
from .processes import BIN, PATIENCE_S, Process, call, wait_until
from .proxy import listener, port_of

# Eight chunks, so that each of three shards has some.
TENSORS = {"wide": (300, 500), "bias": (7,), "long": (140_000,), "rare": (5, 3)}

DEFAULTS = {
    "dir": "run",
    "log_every_steps": 1,
    "shards": 2,
    "workers": 2,
    "steps": 12,
    "batch_size": 16,
    "slices": 2,
    "optimizer": "adam",
    "lr": 0.01,
    "audit": False,  # Most tests direct and count single tasks.
}

# For tests that are about a timeout: short, yet far above a scheduler's delay on a busy machine.
SHORT_S = 1.5

_clean_digests = {}


def scripted_worker(tensors=TENSORS, samples=103, eval_samples=0):
    shapes = [f"--tensor={name}:{'x'.join(map(str, shape))}" for name, shape in tensors.items()]
    counts = [f"--samples={samples}", f"--eval_samples={eval_samples}"]
    return [str(BIN / "scripted_worker"), *shapes, *counts]


class Run:
    """Settings are the job's keys without their sections; see jobs.py. Without `model`, the workers
    are scripted ones. Settings given to a method that starts a process are overrides."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.dir = folder / "run"
        self.job = folder / "job.toml"
        self._cues = folder / "cues"
        self._cues.mkdir(parents=True)
        self.settings = {**DEFAULTS, **settings}
        if "epochs" in settings:
            del self.settings["steps"]
        if "model" not in settings:
            self.settings.setdefault("worker_command", scripted_worker())
        self.job.write_text(jobs.job_text(self.settings))
        self.environment = {**os.environ, "PAWL_TEST_CUES": str(self._cues)}
        self.processes = []
        # The longer of these two is also the deadline of the disk.
        if {"heartbeat_timeout", "stall_timeout"} <= settings.keys():
            self.preload(BIN / "quick_disk.so")

    # Starting processes.

    def spawn(self, label, command, **options):
        log = self.folder / f"{len(self.processes)}-{label}.log"
        self.processes.append(Process(command, log, env=self.environment, **options))
        return self.processes[-1]

    def start(self, **settings):
        return self.spawn("pawl", [BIN / "pawl", "run", self.job, *jobs.overrides(settings)])

    def start_shard(self, index, *flags, inherit=None, **settings):
        descriptors = [inherit.fileno()] if inherit else []
        command = [BIN / "ps_server", "--job", self.job, "--shard", index, *flags]
        command += [f"--listen_fd={descriptor}" for descriptor in descriptors]
        command += jobs.overrides(settings)
        return self.spawn(f"shard-{index}", command, pass_fds=descriptors)

    def start_shards(self):
        """With cluster.replicas = 2, the twins come last."""
        flags = [[], ["--replica=1"]][: self.settings.get("replicas", 1)]
        return [
            self.start_shard(k, *each) for each in flags for k in range(self.settings["shards"])
        ]

    def start_shard_behind(self, index, new_proxy):
        """Starts a shard whose data traffic goes through a new proxy, and returns the proxy."""
        with listener() as bound:
            proxy = new_proxy(port_of(bound))
            self.start_shard(index, "--advertise", proxy.address, inherit=bound)
        return proxy

    def start_worker(self, name, command=None, **settings):
        command = command or self.settings.get("worker_command", [BIN / "worker"])
        flags = [f"--job={self.job}", f"--name={name}", *jobs.overrides(settings)]
        return self.spawn(name, [*command, *flags])

    def start_workers(self, *names):
        return [self.start_worker(name) for name in names]

    def preload(self, library):
        """For the processes started from now on. It goes in front of earlier ones."""
        self.environment["LD_PRELOAD"] = f"{library} {self.environment.get('LD_PRELOAD', '')}"
        options = self.environment.get("ASAN_OPTIONS", "")
        self.environment["ASAN_OPTIONS"] = f"{options}:verify_asan_link_order=0"

    # Directing them.

    def cue(self, action, **conditions):
        """See programs/scripted_worker.cc. Cues apply in the order in which they were added."""
        return Cue(self._cues, "worker", {"do": action, **conditions})

    def hold(self, step, **conditions):
        """Keeps the run at this step, with no deadline running, until the cue is released."""
        return self.cue("hold", step=step, **conditions)

    def unstick(self):
        (self._cues / "unstick").touch()

    def use_faulty_disk(self):
        self.preload(BIN / "faulty_disk.so")

    def disk_cue(self, action, op, path, **conditions):
        """See programs/faulty_disk.cc. `path` is a pattern from the run folder."""
        assert "faulty_disk" in self.environment["LD_PRELOAD"]
        return Cue(
            self._cues, "disk", {"do": action, "op": op, "path": f"*/run/{path}", **conditions}
        )

    def pushes(self):
        """(pid, step, slice, samples) of each push that followed a "hold" or "trace" cue."""
        rows = [list(map(int, line.split())) for line in complete_lines(self._cues / "pushes")]
        return [(*row[:3], row[3:]) for row in rows]

    def let_one_push(self, gate):
        """Releases two held workers so that no backup task can replace the first one's push.
        Returns that worker's pid."""
        pid, _ = gate.wait(2)
        pushed = len(self.pushes())
        gate.tell(pid, "go")
        wait_until(lambda: pid in [push[0] for push in self.pushes()[pushed:]], f"{pid} to push")
        gate.release()
        return pid

    # Watching them.

    def events(self, kind=None, **fields):
        wanted = {**fields, "event": kind} if kind else fields
        rows = map(json.loads, complete_lines(self.dir / "events.jsonl"))
        return [types.SimpleNamespace(**row) for row in rows if wanted.items() <= row.items()]

    def steps_of(self, kind):
        return [event.step for event in self.events(kind)]

    def wait_for(self, kind, count=1, patience_s=PATIENCE_S, **fields):
        """Returns the count-th such event."""

        def found():
            ended = all(process.status is not None for process in self.processes)
            matches = self.events(kind, **fields)[count - 1 :]
            assert matches or not ended, f"everything exited with no {kind} {fields}"
            return matches

        return wait_until(found, f"event {count} of {kind} {fields}", patience_s)[0]

    def name_of(self, pid):
        return self.wait_for("worker_joined", pid=pid).worker

    def shard_pid(self, index, replica=0):
        self.wait_for("shard_joined", shard=index, replica=replica)
        return self.events("shard_joined", shard=index, replica=replica)[-1].pid

    def replace_shard(self, fault, index, replica, gate):
        """Under `pawl run`. It releases the gate, since a new coordinator needs a worker, and
        returns once the shard's successor has joined."""
        count = len(self.events("shard_joined", shard=index, replica=replica))
        fault(self.shard_pid(index, replica))
        gate.release()
        self.wait_for("shard_joined", count + 1, shard=index, replica=replica)

    def repeats_no_step(self):
        steps = self.steps_of("step")
        return steps == sorted(set(steps)) and not self.events("resumed")

    def coordinator_port(self):
        wait_until((self.dir / "coordinator").exists, "the coordinator's address")
        return int((self.dir / "coordinator").read_text().split()[0].rpartition(":")[2])

    def evictions(self):
        return [(event.worker, event.reason) for event in self.events("worker_evicted")]

    def losses(self):
        return [(event.shard, event.reason) for event in self.events("shard_lost")]

    def logs(self):
        parts = {p.log.name: p.output.splitlines() for p in self.processes}
        parts["events.jsonl"] = complete_lines(self.dir / "events.jsonl")
        return "\n".join(f"== {name}\n" + "\n".join(lines[-60:]) for name, lines in parts.items())

    # The result.

    def checkpoints(self):
        """Digests by step."""
        listed = call("pawl", "ckpt", "list", self.dir, "--json")
        assert listed.returncode == 0, listed.stderr
        return {entry["step"]: entry["digest"] for entry in json.loads(listed.stdout)}

    def checkpoint_path(self, step):
        return self.dir / "checkpoints" / f"step-{step}"

    def weights(self, step=None):
        source = self.dir if step is None else self.checkpoint_path(step)
        out = self.folder / f"export-{step}.safetensors"
        exported = call("pawl", "ckpt", "export", source, "--out", out)
        assert exported.returncode == 0, exported.stderr
        return read_safetensors(out)

    def finish(self, patience_s=PATIENCE_S):
        """Waits for every process that was started here. Those whose end the test has not already
        seen must exit 0. Returns the final digest."""
        for process in self.processes:
            if not process.awaited:
                assert process.wait(patience_s) == 0, process.log.name
        finished = self.events("run_finished")[-1]
        assert max(self.checkpoints().items()) == (finished.step, finished.digest)
        verified = call("pawl", "ckpt", "verify", self.dir)
        assert verified.returncode == 0, verified.stderr
        return finished.digest

    def train(self, **settings):
        self.start(**settings)
        return self.finish()

    def clean_digest(self, **changes):
        """Of the same job on one shard and one worker over TCP, with no fault."""
        settings = {**self.settings, **changes}
        command = {k: v for k, v in settings.items() if k == "worker_command"}
        settings = {**jobs.deciding_the_result(settings), **command}
        settings |= {"shards": 1, "workers": 1, "transport": "tcp"}
        key = jobs.job_text(dict(sorted(settings.items())))
        if key not in _clean_digests:
            clean = Run(self.folder / f"clean{len(_clean_digests)}", **settings)
            try:
                _clean_digests[key] = clean.train()
            except AssertionError as error:
                raise AssertionError(f"the clean run failed:\n{clean.logs()}") from error
        return _clean_digests[key]
