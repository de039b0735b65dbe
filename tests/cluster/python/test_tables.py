"""Sparse tables through NumPy: their rows, their checkpoints, and AUC."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
from harness.processes import call
from safetensors.numpy import load_file

import pawl

ENDS = [-(2**63), -1, 0, 2**32, 2**63 - 1]
COUNTING = dict(optimizer="sgd", lr=1, slices=1, shards=2)


def join(run, table=None, **options):
    tables = {"t": table or pawl.Table(2, init_scale=0)}
    return pawl.join({}, **{"tables": tables, "samples": 16, "job": run.job, **options})


def use(task, ids, dim=2):
    """Under COUNTING, adds 1 to a row for each use."""
    task.add_row_gradients("t", ids, np.full((*np.shape(ids), dim), -1))
    task.push(0)


def play(run, script, table=None, **options):
    """Uses script[step] in each step. Returns the finished member."""
    with join(run, table, **options) as member:
        for task in member:
            use(task, script[task.step], table.dim if table else 2)
    run.finish()
    return member


def rows_of(checkpoint):
    saved = pawl.load(checkpoint)
    return dict(zip(saved["t.keys"].tolist(), saved["t.values"][:, 0].tolist(), strict=True))


def ckpt(*arguments, status=0):
    result = call("pawl", "ckpt", *arguments)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_a_task_whose_lookup_was_interrupted_is_done_again(served):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = served(**{**COUNTING, "shards": 1}, steps=2)
    shard, steps = run.processes[0].pid, []
    previous = signal.signal(signal.SIGALRM, interrupt)
    with join(run) as member:
        for task in member:
            steps.append(task.step)
            if steps == [0]:
                os.kill(shard, signal.SIGSTOP)
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                with pytest.raises(KeyboardInterrupt):
                    task.lookup("t", [7])
                os.kill(shard, signal.SIGCONT)
            task.lookup("t", [7])
            use(task, [7])
    signal.signal(signal.SIGALRM, previous)
    run.finish()
    assert steps == [0, 0, 1] and rows_of(run.dir) == {7: 2}


def test_a_prefetch_waits_for_no_shard_and_brings_the_rows_of_every_table(served):
    run = served(**{**COUNTING, "shards": 1}, steps=3)
    shard = run.processes[0].pid
    tables = {"t": pawl.Table(2, init_scale=0), "u": pawl.Table(3, init_scale=0)}
    with join(run, tables=tables) as member:
        for task in member:
            os.kill(shard, signal.SIGSTOP)
            member.prefetch({"t": [7, 8], "u": [[9]]})
            os.kill(shard, signal.SIGCONT)
            assert task.lookup("t", [8, 7]).tolist() == [[0, 0], [task.step] * 2]
            os.kill(shard, signal.SIGSTOP)
            assert task.lookup("u", [9]).tolist() == [[2 * task.step] * 3]
            os.kill(shard, signal.SIGCONT)
            task.add_row_gradients("u", [9], np.full((1, 3), -2))
            use(task, [7])
    run.finish()
    assert rows_of(run.dir) == {7: 3}


def test_ids_of_any_value_and_shape_have_rows_of_their_own(served):
    run = served(**COUNTING, steps=2)
    with join(run) as member:
        for task in member:
            assert task.lookup("t", []).shape == (0, 2)
            assert task.lookup("t", 0).tolist() == [task.step] * 2
            assert task.lookup("t", np.uint64(2**64 - 1)).tolist() == [2 * task.step] * 2
            grid = np.array([[-1, 5], [0, 2**32]], np.int64).T
            assert np.array_equal(task.lookup("t", grid)[..., 1] > 0, (grid != 5) & task.step)
            task.add_row_gradients("t", np.int8(-1), [-1, -1])
            use(task, ENDS)
    run.finish()

    assert list(rows_of(run.dir).items()) == list(zip(ENDS, [2, 4, 2, 2, 2], strict=True))
    assert member.finished and member.lookup("t", [[7, -1]]).tolist() == [[[0, 0], [4, 4]]]


def test_a_first_row_depends_on_the_seed_the_table_and_the_id(served):
    def first_rows(ids, **settings):
        run = served(steps=1, slices=1, **settings)
        tables = {"t": pawl.Table(50, init_scale=0.5), "u": pawl.Table(50, init_scale=0.5)}
        with join(run, tables=tables) as member:
            for task in member:
                rows = task.lookup("t", ids), task.lookup("u", ids)
                task.push(0)
        run.finish()
        assert not rows_of(run.dir)
        return rows

    t, u = first_rows(range(100))
    assert 0.49 < np.abs(t).max() <= 0.5 and len(np.unique([t, u])) > 9900
    assert np.array_equal(first_rows(range(99, -1, -1), shards=3)[0], t[::-1])
    assert (first_rows(range(100), seed=1)[0] != t).mean() > 0.99


def test_a_lookup_may_be_larger_than_a_message(served):
    run, ids = served(**COUNTING, steps=2), np.arange(150) % 140
    with join(run, pawl.Table(1 << 16, init_scale=0)) as member:
        for task in member:
            rows = task.lookup("t", ids)
            use(task, ids, 1 << 16)
    run.finish()
    assert (rows == np.where(ids < 10, 2, 1)[:, None]).all()


def test_an_id_gets_its_row_with_the_use_that_reaches_min_count(served):
    run = served(**COUNTING, steps=4, min_count=3, every_steps=1, keep=4)
    play(run, [[1, 2, 2, 2, 3], [1, 3], [1], [1, 4]])

    rows = [rows_of(run.checkpoint_path(step)) for step in (1, 2, 3, 4)]
    assert rows == [{2: 3}, {2: 3}, {1: 1, 2: 3}, {1: 2, 2: 3}]


def test_a_row_expires_unless_it_is_trained_and_then_starts_anew(served):
    run = served(**COUNTING, steps=5, expire_after_steps=2, every_steps=1, keep=5)
    play(run, [[1, 2], [1], [1], [1, 2], []])

    rows = [rows_of(run.checkpoint_path(step)) for step in (2, 3, 4, 5)]
    assert rows == [{1: 2, 2: 1}, {1: 3}, {1: 4, 2: 1}, {1: 4, 2: 1}]


def test_evaluation_sees_zeros_for_new_ids_and_inserts_none(served):
    run = served(**COUNTING, steps=3, eval_every_steps=1)

    def evaluate(indices):
        known, unknown = member.lookup("t", [1, 99])
        return {"known": known[0], "unknown": np.abs(unknown).sum()}

    with join(run, pawl.Table(2, init_scale=0.01), evaluate=evaluate, eval_samples=9) as member:
        for task in member:
            assert task.lookup("t", 99).all()
            use(task, [1])
    run.finish()

    events = [(round(event.known), event.unknown) for event in run.events("eval")]
    assert events == [(1, 0), (2, 0), (3, 0)]
    assert list(rows_of(run.dir)) == [1]


def test_the_final_rows_are_read_at_their_first_use_from_the_final_checkpoint(served):
    run = served(**COUNTING, steps=1)
    first, late = play(run, [[1]]), play(run, [])
    for shard in range(2):
        run.start_shard(shard, steps=2)
    play(run, [None, [1]], overrides=["train.steps=2"])

    assert first.lookup("t", 1).tolist() == [1, 1] and rows_of(run.dir) == {1: 2}
    shutil.rmtree(run.checkpoint_path(1))
    assert first.lookup("t", 1).tolist() == [1, 1] and late.finished
    with pytest.raises(pawl.Error, match=r"final rows of table 't' .*step-1"):
        late.lookup("t", 1)


def test_init_from_takes_rows_from_a_checkpoint_or_an_export(served):
    source = served(**COUNTING, steps=1)
    play(source, [ENDS])
    export = source.folder / "model.safetensors"
    ckpt("export", source.dir, "--out", export)
    before = rows_of(source.dir)
    for settings, frozen, expected in [
        (dict(init_from=source.dir), False, {**before, 0: 2, 9: 1}),
        (dict(init_from=export), False, {**before, 0: 2, 9: 1}),
        (dict(init_from=export), True, before),
        (dict(init_from=export, init_exclude=["t"]), False, {0: 1, 9: 1}),
    ]:
        run = served(**{**COUNTING, "shards": 3}, steps=1, **settings)
        play(run, [[0, 9]], pawl.Table(2, init_scale=0, frozen=frozen))
        assert rows_of(run.dir) == expected

    run = served(steps=1, init_from=export)
    with pytest.raises(pawl.InputError, match="no table 't' with rows of 3"):
        list(join(run, pawl.Table(3)))
    assert run.processes[0].wait() == 2


def test_ckpt_shows_compares_exports_and_verifies_tables(served):
    run = served(**{**COUNTING, "optimizer": "adagrad"}, steps=2, every_steps=1, min_count=2)
    play(run, [[*ENDS, *ENDS, 7], [0, 8, 8]])
    saved = pawl.load(run.dir)

    (shown,) = json.loads(ckpt("show", run.dir, "--json"))["tables"]
    assert shown == {
        "name": "t", "rows": 6, "dim": 2, "optimizer": "adagrad", "slots": ["sum"],
        "counted_ids": 1, "norm": pytest.approx(np.linalg.norm(saved["t.values"])),
    }  # fmt: skip
    ckpt("diff", run.dir, run.checkpoint_path(2))
    assert "t: rows: " in ckpt("diff", run.checkpoint_path(1), run.dir, status=1)
    ckpt("export", run.dir, "--out", run.folder / "out")
    exported = load_file(run.folder / "out")
    assert saved["t.keys"].tolist() == sorted([*ENDS, 8])
    assert {k: (v.dtype, v.tolist()) for k, v in exported.items()} == {
        k: (v.dtype, v.tolist()) for k, v in saved.items()
    }

    damaged = min(run.checkpoint_path(2).glob("shard-*-rows-*/*.sst"))
    contents = bytearray(damaged.read_bytes())
    contents[20] ^= 1
    damaged.write_bytes(contents)
    assert damaged.parent.name in ckpt("verify", run.dir, status=1)
    with pytest.raises(pawl.Error, match=damaged.parent.name):
        pawl.load(run.dir)


def test_a_save_writes_the_changed_rows_and_links_the_rest(served):
    run = served(**COUNTING, steps=3, every_steps=1, keep=5)
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 100_000)
    play(run, [ids, ids[:1000], ids[1000:2000]], pawl.Table(16))

    def files(step):
        found = run.checkpoint_path(step).glob("shard-*-rows-*/*.sst")
        return {path.stat().st_ino: path.stat().st_size for path in found}

    written = {event.step: event.bytes_written for event in run.events("checkpoint")}
    assert written[1] > ids.size * 16 * 4
    assert max(written[2], written[3]) < 0.05 * written[1]
    assert files(1).keys() < files(2).keys() < files(3).keys()
    assert sum(files(3).values()) - sum(files(2).values()) <= written[3]
    for step in 1, 2:
        shutil.rmtree(run.checkpoint_path(step))
    ckpt("verify", run.dir)
    rows = rows_of(run.dir)
    assert [round(rows[key]) for key in ids.tolist()] == [2] * 2000 + [1] * 98_000


@pytest.mark.parametrize(("decimals", "tolerance"), [(1, 1e-12), (6, 1e-4)])
def test_auc_is_that_of_the_whole_evaluation(served, decimals, tolerance):
    dice = np.random.default_rng(0)
    labels = np.sort(dice.random(1500) < 0.3)  # So most slices have one class.
    logits = np.round(dice.normal(size=1500) + labels, decimals).astype(np.float32)
    run = served(steps=1, batch_size=300)

    def evaluate(indices):
        return {"auc": (logits[indices, None], labels[indices]), "rate": labels[indices].mean()}

    play(run, [[]], evaluate=evaluate, eval_samples=1500)
    exact = (1 + np.sign(logits[labels, None] - logits[~labels]).astype(float)).mean() / 2
    (event,) = run.events("eval")
    print(f"auc differs by {abs(event.auc - exact):.1e}")
    assert event.auc == pytest.approx(exact, abs=tolerance)
    assert event.rate == pytest.approx(labels.mean())


def test_each_key_that_starts_with_auc_has_its_own(served):
    logits = np.arange(8, dtype=np.float32)
    clicked, bought = np.array([[0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 0, 0, 0, 0, 0, 0]])
    run = served(steps=1, batch_size=2)

    def evaluate(indices):
        z = logits[indices]
        return {"auc_click": (z, clicked[indices]), "auc_buy": (z, bought[indices]), "auc_n": 3}

    play(run, [[]], evaluate=evaluate, eval_samples=8)
    (event,) = run.events("eval")
    assert (event.auc_click, event.auc_buy, event.auc_n) == (1, 1 / 7, 3)
    assert not hasattr(event, "auc")


def test_a_pair_under_another_key_is_named(served):
    run = served(steps=1)
    with pytest.raises(pawl.InputError, match="starts with 'auc', such as 'auc_click'"):
        play(run, [[]], evaluate=lambda indices: {"click": ([1], [1])}, eval_samples=1)
    run.processes[0].kill()


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (([[0.1, 0.9]], [1]), "2 logits and 1 labels"),
        (([1], [0.5]), "a label is 0 or 1, not 0.5"),
        (([1],), "a pair of arrays"),
    ],
)
def test_a_bad_pair_for_auc_is_named(served, pair, message):
    run = served(steps=1)
    with pytest.raises(pawl.InputError, match=message):
        play(run, [[]], evaluate=lambda indices: {"auc": pair}, eval_samples=1)
    run.processes[0].kill()


def test_wrong_calls_are_named_and_harm_nothing(served):
    def refused(message):
        return pytest.raises(pawl.InputError, match=message)

    run = served(**COUNTING, steps=1)
    for dim in 0, 2.5:
        with refused("dim must be"):
            pawl.Table(dim)
    with refused("init_scale must be"):
        pawl.Table(1, init_scale=float("nan"))
    with refused("tables must be a dict"):
        join(run, tables={"t": 8})
    with join(run) as member:
        with refused("table 't' cannot be looked up: no task is in hand"):
            member.lookup("t", 1)
        for task in member:
            with refused(r"no table 'u'; join.. got \['t'\]"):
                task.lookup("u", 1)
            with refused("no table 'u'"):
                member.prefetch({"u": 1})
            with refused("ids must be integers .* not float64"):
                task.lookup("t", [1.5])
            with refused(r"need gradients of shape \(3, 2\), not \(2, 3\)"):
                task.add_row_gradients("t", [1, 2, 3], np.ones((2, 3)))
            use(task, [1])
            with refused("already been pushed"):
                task.add_row_gradients("t", 1, [1, 1])
    run.finish()
    assert rows_of(run.dir) == {1: 1}
