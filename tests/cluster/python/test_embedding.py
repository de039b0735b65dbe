"""pawl.torch.Embedding against nn.Embedding(sparse=True), and outside a run."""

import copy
import io

import pytest
import torch
from harness.processes import call
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pawl.torch
from pawl.torch import Embedding

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:Sparse invariant checks"),
]

torch.manual_seed(0)
VOCABULARY = torch.randint(-(2**63), 2**63 - 1, (60,)).sort().values
PLACES = torch.cat([torch.arange(60), (torch.rand(90) ** 3 * 60).long()]).view(50, 3)
IDS, Y = VOCABULARY[PLACES], (torch.arange(50) % 2).float()


class Clicks(nn.Module):
    """Uses one table twice, under two names."""

    def __init__(self, table=None):
        super().__init__()
        torch.manual_seed(1)
        self.items = table or Embedding(4, init_scale=0.5)
        self.head = nn.Linear(4, 1)
        self.again = self.items

    def forward(self, ids):
        rows = self.items(ids)
        rows *= 2
        return self.head(rows.sum(1).tanh() * self.again(ids[:, 0]))[:, 0]


def mean_loss(model, indices, ids=IDS):
    return binary_cross_entropy_with_logits(model(ids[indices]).float(), Y[indices])


def plain(model, task):
    loss = mean_loss(model, task.indices)
    loss.backward()
    task.push(loss)


def join(run, model, **options):
    return pawl.torch.join(model, samples=50, job=run.job, **options)


def train(run, model, answer=plain, **options):
    with join(run, model, **options) as member:
        for task in member:
            answer(model, task)
    return run.finish()


def assert_same(state, other):
    assert_close(dict(state), dict(other), rtol=0, atol=0)


def refused(message):
    return pytest.raises(pawl.InputError, match=message)


@pytest.mark.parametrize(
    ("kind", "sparse", "dense"),
    [
        ("sgd", torch.optim.SGD, torch.optim.SGD),
        ("adagrad", torch.optim.Adagrad, torch.optim.Adagrad),
        ("adam", torch.optim.SparseAdam, torch.optim.Adam),
    ],
)
def test_rows_follow_pytorchs_sparse_optimizers(served, kind, sparse, dense):
    options = dict(lr=0.5) if kind == "sgd" else dict(lr=0.02, eps=1e-6)
    run = served(optimizer=kind, steps=40, shards=2, **options)
    model, twin, steps = Clicks(), Clicks(nn.Embedding(60, 4, sparse=True)), {}

    def answer(model, task):
        if not steps:
            with torch.no_grad():
                twin.items.weight.copy_(model.items(VOCABULARY))
        steps.setdefault(task.step, []).append(task.indices)
        plain(model, task)

    train(run, model, answer)
    start = twin.items.weight.detach().clone()
    optimizers = sparse([twin.items.weight], **options), dense(twin.head.parameters(), **options)
    for slices in steps.values():
        twin.zero_grad()
        mean_loss(twin, torch.cat(slices), PLACES).backward()
        for optimizer in optimizers:
            optimizer.step()

    state = model.state_dict()
    print(f"{kind} differs by {(state['items.values'] - twin.items.weight).abs().max():.1e}")
    assert torch.equal(state["items.keys"], VOCABULARY)
    assert (twin.items.weight - start).abs().max() > 0.1
    assert_close(state["items.values"], twin.items.weight, rtol=0, atol=2e-6)
    assert_close(model.head.weight, twin.head.weight, rtol=0, atol=2e-6)


def in_one(model, task):
    task.push_backward(mean_loss(model, task.indices))


def in_halves(model, task):
    loss = mean_loss(model, task.indices)
    (loss / 2).backward(retain_graph=True)
    (loss / 2).backward()
    task.push(loss)


def after_passes_that_do_not_count(model, task):
    model(IDS + 1).sum().backward()
    model.zero_grad()
    rows = model.items(IDS + 2)
    torch.autograd.grad(rows.sum(), rows)
    with torch.no_grad():
        model(IDS + 3)
    with torch.inference_mode():
        model(IDS + 4)
    plain(model, task)


def with_reused_ids(model, task):
    ids = IDS[task.indices]
    loss = binary_cross_entropy_with_logits(model(ids), Y[task.indices])
    ids.zero_()
    loss.backward()
    with refused("metric cannot be named"):
        task.push(loss, {"step": 1})
    task.push(loss)


def checkpointed(model, task):
    plain(lambda ids: checkpoint(model, ids, use_reentrant=False), task)


def compiled(model, task):
    plain(torch.compile(model, backend="aot_eager"), task)


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_each_way_to_the_same_gradient_gives_the_same_digest(served):
    ways = plain, in_one, in_halves, after_passes_that_do_not_count, with_reused_ids
    digests = {
        way.__name__: train(served(steps=4, min_count=3), Clicks(), way)
        for way in (*ways, checkpointed, compiled)
    }
    assert digests == dict.fromkeys(digests, digests["plain"])


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_prefetch_changes_no_result_whether_its_ids_are_used_or_not(served, transport):
    job = dict(steps=6, min_count=2, shards=2, transport=transport, eval_every_steps=2)
    model = Clicks()
    options = dict(evaluate=lambda indices: {"loss": mean_loss(model, indices)}, eval_samples=50)
    run = served(**job)
    with join(run, model, **options) as member:
        member.prefetch({model.items: IDS})
        for task in member:
            member.prefetch({model.items: IDS[task.indices] + task.step % 2})
            plain(model, task)
            member.prefetch({model.items: IDS[:30]})
        member.prefetch({model.items: IDS})
        with refused("each key must be a pawl.torch.Embedding of the model, not Linear"):
            member.prefetch({model.head: IDS})
        with refused("ids must be a dict"):
            member.prefetch(IDS)
    digest, model, clean = run.finish(), Clicks(), served(**job)
    assert digest == train(clean, model, **options)
    assert [e.loss for e in run.events("eval")] == [e.loss for e in clean.events("eval")]


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_f49_a_lookup_after_gradients_were_sent_ahead_does_not_wait(served, policy, transport):
    """The backward pass recomputes the first part once the wide layers' gradients have left."""

    def wide():
        torch.manual_seed(2)
        layers = nn.Linear(4, 600), nn.Linear(600, 600), nn.Linear(600, 600), nn.Linear(600, 1)
        return nn.Sequential(Embedding(4, init_scale=0.5), nn.Tanh(), *layers)

    def loss_of(model, task):
        rows = checkpoint(model[:2], IDS[task.indices], use_reentrant=False)
        return model[2:](rows).mean()

    def in_two_calls(model, task):
        loss = loss_of(model, task)
        loss.backward()
        task.push(loss)

    job = dict(steps=3, slices=1, shards=2, optimizer="sgd", on_worker_loss=policy)
    # A push is sent again after 240 s, so a run that waits for that gives up first.
    run = served(**job, transport=transport, heartbeat_timeout=600, give_up_after=30)
    model, late_lookups = wide(), []
    with join(run, model) as member:
        (sent,) = [i for i, e in member._sync._entries.items() if e.names == ["4.weight"]]

        def note_late_lookup(*_):
            with refused("already been sent ahead"):
                member._client.gradient(sent)
            late_lookups.append(sent)

        for task in member:
            loss = loss_of(model, task)
            with model[0].register_forward_pre_hook(note_late_lookup):
                task.push_backward(loss)
    assert run.finish() == train(served(**job), wide(), in_two_calls)
    assert len(late_lookups) == 3


def test_a_model_of_tables_alone_learns_under_autocast_and_reports_auc(served):
    run = served(steps=30, lr=0.1, shards=2)
    model = nn.Sequential(Embedding(2)).bfloat16()

    def logits(indices):
        with torch.autocast("cpu"):
            rows = model(indices.int())
            assert rows.dtype == torch.bfloat16
            return rows @ torch.ones(2)

    def answer(model, task):
        loss = binary_cross_entropy_with_logits(logits(task.indices).float(), Y[task.indices])
        task.push_backward(loss)

    def evaluate(indices):
        return {"auc": (logits(indices), Y[indices]), "new": model(indices + 50).abs().sum()}

    train(run, model, answer, evaluate=evaluate, eval_samples=50)
    assert [(event.auc, event.new) for event in run.events("eval")] == [(1, 0)]
    assert model.state_dict()["0.keys"].tolist() == list(range(50))


def test_the_trained_rows_come_from_the_run_a_checkpoint_an_export_or_a_copy(served):
    run, model = served(steps=4, shards=2), Clicks()
    assert not model.items(IDS).any()
    train(run, model)
    out = run.folder / "model.safetensors"
    assert call("pawl", "ckpt", "export", run.dir, "--out", out).returncode == 0
    pickled = io.BytesIO()
    torch.save(model, pickled)
    late, loaded, exported, assigned = (Clicks() for _ in range(4))
    train(run, late)
    pawl.torch.load(loaded, run.dir)
    exported.load_state_dict(load_file(out), strict=True)
    assigned.load_state_dict(model.state_dict(), strict=True)
    unpickled = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)

    state = model.state_dict()
    assert list(state) == [
        "items.keys", "items.values", "head.weight", "head.bias", "again.keys", "again.values",
    ]  # fmt: skip
    for other in model, late, loaded, exported, assigned, unpickled, copy.deepcopy(model):
        assert_same(other.state_dict(), state)
        assert torch.equal(other.items(IDS), state["items.values"][PLACES])
        assert not other.items(torch.tensor([-(2**63), 5, 2**63 - 1])).any()
    assert model.items(IDS[0, 0]).shape == (4,) and model.items(IDS[:0]).shape == (0, 3, 4)
    # The only other device that every machine has.
    assert model.to("meta").items(IDS).is_meta


def test_loading_names_what_does_not_fit(served):
    run, model = served(steps=1), Clicks()
    train(run, model)
    with refused("table 'items' is 4 wide in .* and 5 wide in the model"):
        pawl.torch.load(Clicks(Embedding(5)), run.dir)
    with refused("table 'items' is 4 wide in .* and missing in the model"):
        pawl.torch.load(Clicks(nn.Embedding(60, 4)), run.dir)

    keys, values = torch.tensor([5, -5]), torch.tensor([[1.0], [2.0]])
    model = nn.Sequential(Embedding(1))
    model.load_state_dict({"0.keys": keys, "0.values": values})
    for state, message in [
        ({}, 'Missing key.*"0.keys", "0.values"'),
        ({"0.weight": values}, 'Unexpected key.*"0.weight"'),
        ({"0.keys": keys.abs(), "0.values": values}, "id 5 comes twice"),
        ({"0.keys": keys.float(), "0.values": values}, "vector of int64"),
        ({"0.keys": keys, "0.values": values.T}, r"of shape \(2, 1\)"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(state)
    assert torch.equal(model(keys), values)


@pytest.mark.filterwarnings("ignore:the gradient of .* changed after the push")  # It was refused.
def test_a_table_is_frozen_as_a_parameter_is_and_then_allows_local_steps(served):
    source, model = served(steps=4), Clicks()
    train(source, model)
    before = copy.deepcopy(model.state_dict())

    def local_step(model, task):
        mean_loss(model, task.indices).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        task.push_delta(0)

    def thawed(model, task):
        model.requires_grad_(True)
        with refused("table 'items' has a gradient, but was frozen"):
            plain(model, task)
        with refused("push_delta cannot train table 'items'"):
            local_step(model, task)
        model.items.requires_grad_(False)
        local_step(model, task)

    model.items.requires_grad_(False)
    with pytest.warns(UserWarning, match="table 'items' held rows"):
        train(served(steps=2, init_from=source.dir), model, thawed)
    assert torch.equal(model.state_dict()["items.values"], before["items.values"])
    assert not torch.equal(model.head.weight, before["head.weight"])


def test_what_cannot_work_is_named(served):
    run, model = served(steps=2), Clicks()
    with refused("cannot be the model itself"):
        join(run, Embedding(4))
    with refused("ids must be integers .* not torch.float32"):
        model.items(Y)
    with join(run, model) as member:
        with refused("no task is in hand"):
            model(IDS)
        for save in model.state_dict, lambda: copy.deepcopy(model):
            with refused("'items' cannot be saved or copied before its run has finished"):
                save()
        with refused("'items' cannot be looked up in a forked child"):
            next(member.batches(IDS, num_workers=1, collate_fn=lambda ids: model(ids[0][None])))
    with refused("pawl.torch.load"):
        model(IDS)
    train(run, model)
    assert model.items(IDS).any()


@pytest.mark.parametrize("loaders", [0, 2])
def test_batches_and_evaluation_work_in_async_mode(served, loaders):
    run = served(mode="async", slices=None, epochs=2, eval_every_steps=4, shards=2)
    model, seen = Clicks(), []

    def evaluate(indices):
        return {"auc": (model(IDS[indices]), Y[indices])}

    with join(run, model, evaluate=evaluate, eval_samples=50) as member:
        for task, ids in member.batches(IDS, num_workers=loaders):
            assert torch.equal(ids, IDS[task.indices])
            seen += [(task.epoch, index) for index in task.indices.tolist()]
            in_one(model, task)
    run.finish()

    # A batch that is out when an evaluation begins is computed again.
    assert sorted(set(seen)) == [(epoch, index) for epoch in range(2) for index in range(50)]
    assert [event.step for event in run.events("eval") if 0 < event.auc < 1] == [4, 8]
    assert torch.equal(model.state_dict()["items.keys"], VOCABULARY)


def test_stale_running_statistics_do_not_overshoot_in_async_mode(served):
    run = served(mode="async", slices=None, steps=2)
    models = [nn.BatchNorm1d(1, momentum=0.75) for _ in range(2)]
    with join(run, models[0], name="a") as a:
        first = next(iter(a))  # Or b could be the one that is asked for the initial weights.
        with join(run, models[1], name="b") as b:
            tasks = first, next(iter(b))
            assert [task.step for task in tasks] == [0, 0]
            for model, task in zip(models, tasks, strict=True):
                task.push_backward(model(torch.zeros(4, 1)).sum())
    run.finish()
    assert pawl.load(run.dir)["running_var"] == 0.25
