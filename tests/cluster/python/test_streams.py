"""run.stream: each sample counts once, whoever reads it."""

import collections
import dataclasses
import functools
import json
import warnings

import pytest
import torch
from datasets.io.json import JsonDatasetReader
from harness import processes
from harness.cues import complete_lines
from harness.processes import PATIENCE_S
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader
from worker_cues import append_line, obeying_cues

import pawl.torch

LENGTHS = 61, 90  # Of the two streams.
JOB = dict(steps=None, batch_size=8, slices=2, optimizer=None, lr=None, backup_tasks=False)


class Tally(nn.Module):
    """A step lowers the weight of each of its samples by 1."""

    def __init__(self):
        super().__init__()
        self.counts = nn.Parameter(torch.zeros(sum(LENGTHS)))

    @torch.no_grad()
    def update(self, step):
        gradient = self.counts.grad
        self.counts -= (gradient / gradient[gradient > 0].min()).round()


def train(open_stream, **options):
    model = Tally()
    with pawl.torch.join(model, samples=None, update=model.update, **options) as run:
        for task, batch in run.stream(open_stream):
            with obeying_cues(run, task, model.counts[batch["id"]].mean()) as loss:
                task.push_backward(loss)
    assert run.finished
    return model


def ids_of(stream):
    return range(sum(LENGTHS[:stream]), sum(LENGTHS[: stream + 1]))


def noting(sample):
    append_line("read", sample["id"])
    return sample


def reads(run):
    lines = complete_lines(run.folder / "cues" / "read")
    return collections.Counter(int(line.split()[1]) for line in lines)


def from_files(folder, shuffled=False):
    files = [folder / f"part-{k}.jsonl" for k in range(2)]
    for k, file in enumerate(files):
        file.write_text("".join(json.dumps({"id": i}) + "\n" for i in ids_of(k)))

    def open_stream(k, n):
        whole = JsonDatasetReader(str(files[k]), cache_dir=str(folder), streaming=True).read()
        return (whole.shuffle(seed=1, buffer_size=16) if shuffled else whole).map(noting)

    return open_stream


def generated(k, n):
    return (noting({"id": i}) for i in ids_of(k))


def loaded(k, n):
    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return LENGTHS[k]

        def __getitem__(self, index):
            return noting({"id": ids_of(k)[index]})

    return StatefulDataLoader(Samples(), batch_size=None)


def test_a_streamed_file_counts_once_through_lost_workers_and_shards(
    served, fork_worker, tmp_path, policy
):
    open_stream = from_files(tmp_path)
    run = served(**JOB, shards=2, on_worker_loss=policy, every_steps=4)
    run.cue("die", step=6, slice=1, times=1)
    gate = run.hold(13, slice=1)
    workers = [fork_worker(run, name, lambda **o: train(open_stream, **o)) for name in "abc"]
    run.wait_for("worker_evicted")
    gate.wait()
    run.wait_for("checkpoint", step=12)
    processes.kill(run.processes[1].pid)
    run.processes[1].wait()
    gate.release()
    run.start_shard(1)
    run.finish()
    for worker in workers:
        worker.join(PATIENCE_S)
    assert pawl.load(run.dir)["counts"].tolist() == [-1] * sum(LENGTHS)
    assert run.wait_for("run_finished").step == 23
    assert len(run.evictions()) == len(run.losses()) == 1
    # Only a worker that began the stream read its start.
    assert reads(run)[ids_of(1)[0]] <= 3 and reads(run)[ids_of(1)[40]] <= 2


@pytest.mark.parametrize("kind", ["datasets", "torchdata", "generator", "shuffled", "prebuilt"])
def test_a_takeover_seeks_where_that_is_exact_and_otherwise_reads_past(
    served, fork_worker, tmp_path, kind, recwarn
):
    streams = {"torchdata": loaded, "generator": generated}
    open_stream = streams.get(kind) or from_files(tmp_path, shuffled=kind != "datasets")
    if kind == "prebuilt":
        open_stream = functools.cache(open_stream)
    run = served(**JOB, on_worker_loss="continue")
    run.cue("die", step=10, times=1)
    fork_worker(run, "a", lambda **o: train(open_stream, **o)).join()
    assert train(open_stream, job=run.job).counts.tolist() == [-1] * sum(LENGTHS)
    run.finish()
    again = sum(reads(run).values()) - sum(LENGTHS)
    if kind in ("datasets", "torchdata"):
        assert again <= 2 * 8  # The last committed batch, and the lost one.
    else:
        assert again >= 80
    warned = [w for w in recwarn if "does not take stream" in str(w.message)]
    assert len(warned) == (kind in ("shuffled", "prebuilt"))


def test_a_stream_that_does_not_repeat_is_refused(served, fork_worker):
    run = served(**JOB, on_worker_loss="continue")
    run.cue("die", step=3, times=1)
    fork_worker(run, "a", lambda **o: train(generated, **o)).join()
    with pytest.raises(
        pawl.InputError, match="has other samples for step 2 than the run trained on"
    ):
        train(lambda k, n: ({"id": i} for i in reversed(ids_of(k))), job=run.job)
    run.processes[0].terminate()
    assert run.processes[0].wait() == 143


def test_the_shards_optimizer_weighs_a_short_batch_by_its_samples():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    streams, events = [[1.0, 2.0, 3.0], [10.0] * 7], []
    settings = {
        "train.batch_size": 4,
        "optimizer.lr": 1,
        "train.steps": 3,
        "run.log_every_steps": 1,
    }
    with pawl.torch.join(
        model, samples=None, local=True, settings=settings, on_event=events.append
    ) as run:
        for task, batch in run.stream(lambda k, n: streams[k], collate_fn=torch.tensor):
            assert batch.tolist() == [streams[task.slice][i] for i in task.indices]
            task.push_backward(model(batch[:, None]).mean(), {"mean": batch.mean()})
    means = [23 / 4, 23 / 3, 10]
    assert [event["mean"] for event in events if event["event"] == "step"] == pytest.approx(means)
    assert model.weight.item() == pytest.approx(-sum(means))


@pytest.mark.parametrize(
    "samples, settings, loop, words",
    [
        (None, {}, iter, "join.. got no samples"),
        (4, {}, lambda run: run.stream(generated), "joined with samples=None"),
        (None, {}, lambda run: run.stream(generated, num_workers=2), "no num_workers"),
        (
            None,
            {},
            lambda run: run.stream(lambda k, n: None),
            "an iterable of samples, not NoneType",
        ),
        (None, {}, lambda run: run.stream(lambda k, n: []), "every stream is empty"),
        (
            None,
            {"train.epochs": 2},
            lambda run: run.stream(generated),
            "train.epochs cannot be used with streams",
        ),
        (
            None,
            {"optimizer.schedule": "cosine"},
            lambda run: run.stream(generated),
            "needs the run's length",
        ),
        (
            None,
            {"train.batch_size": 1},
            lambda run: run.stream(generated),
            "some streams would never be read",
        ),
    ],
)
def test_what_streams_cannot_do_is_named(samples, settings, loop, words):
    with (
        pytest.raises(pawl.InputError, match=words),
        pawl.torch.join(Tally(), samples=samples, local=True, settings=settings) as run,
    ):
        next(loop(run))


def test_an_open_that_ignores_its_part_is_named_whatever_the_samples_are():
    sample = dataclasses.make_dataclass("Sample", ["id"])

    def count_warnings(open_stream):
        model = Tally()
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            pawl.torch.join(
                model, samples=None, local=True, settings={"train.batch_size": 4}
            ) as run,
        ):
            for task, _ in run.stream(open_stream, collate_fn=list):
                task.push_backward(model.counts.sum())
        return sum("two streams have the same batch" in str(w.message) for w in caught)

    assert count_warnings(lambda k, n: map(sample, range(k, 4, n))) == 0
    assert count_warnings(lambda k, n: map(sample, range(2))) == 1
