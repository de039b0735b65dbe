"""The path of pawl.torch through a GPU, on a card that counts and that makes every copy late."""

import gc

import pytest
import torch
from bench.counting_card import CountingCard
from test_torch import Awkward, X, Y, assert_same, mean_loss, mlp
from torch import nn
from torch.nn.functional import cross_entropy

import pawl
import pawl.torch
from pawl.torch import _card, _copies, _outputs

pytestmark = pytest.mark.filterwarnings("ignore:the model that joined has no gradient")

STEPS = 4


def push_backward(task, model):
    task.push_backward(mean_loss(model, task.indices))


def push(task, model):
    loss = mean_loss(model, task.indices)
    loss.backward()
    task.push(loss)


@pytest.fixture
def train(served, monkeypatch):
    """Returns the digest. `card` holds the tensors that `holds` picks."""

    def run(model, card=None, work=push_backward, own=False, holds=lambda _: True, **settings):
        job = served(**dict(steps=STEPS, batch_size=16, drop_last=True, audit=False) | settings)
        options = dict(optimizer=torch.optim.AdamW(model.parameters(), lr=0.01)) if own else {}
        with monkeypatch.context() as patch:
            patch.setattr(_card, "card_of", lambda tensor: card if holds(tensor) else None)
            with pawl.torch.join(model, samples=len(X), job=job.job, **options) as member:
                if card:
                    card.memory_version = lambda client=member._client: client.memory_version
                for task in member:
                    work(task, model)
        return job.finish()

    return run


def size_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())


@pytest.mark.parametrize("work", [push, push_backward])
@pytest.mark.parametrize("own", [False, True], ids=["shards", "own update"])
@pytest.mark.parametrize("slices", [1, 3, 4, 7])
def test_a_step_copies_the_model_once_each_way_and_gives_the_hosts_bits(train, slices, own, work):
    card, settings = CountingCard(), dict(slices=slices, workers=1, own=own, work=work)
    assert train(mlp(), card, **settings) == train(mlp(), **settings)
    # Beside the steps, the final weights go up; or a replica is restored, and saved twice.
    assert card.uploaded_bytes == (STEPS + 1) * size_of(mlp())
    assert card.downloaded_bytes == (STEPS + 2 * own) * size_of(mlp())
    assert card.unregistered_bytes == 3 * own * size_of(mlp())
    assert card.synchronizations and card.synchronizations_in_backward == 0


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("own", [False, True], ids=["shards", "own update"])
def test_bf16_is_made_on_the_card(train, transport, own):
    def model():
        torch.manual_seed(3)
        # An odd size, a tensor of several parcels, and buffers.
        layers = nn.Linear(5, 601), nn.Linear(601, 601), nn.BatchNorm1d(601), nn.Linear(601, 3)
        return nn.Sequential(*layers)

    settings = dict(slices=1, shards=2, gradient_dtype="bf16", own=own, transport=transport)
    wide, narrow = CountingCard(), CountingCard()
    assert train(model(), narrow, **settings) == train(model(), **settings)
    train(model(), wide, **settings | dict(gradient_dtype="f32"))
    assert wide.downloaded_bytes - narrow.downloaded_bytes == STEPS * size_of(model()) // 2


@pytest.mark.parametrize(
    "settings",
    [dict(slices=4), dict(slices=4, audit=1.0), dict(slices=2, gradient_dtype="int8")],
    ids=["summed", "audited", "int8"],
)
@pytest.mark.parametrize("holds", [lambda _: True, lambda t: t.ndim != 1], ids=["all", "some"])
def test_an_awkward_model_gets_the_hosts_bits(train, settings, holds):
    host, device = Awkward(), Awkward()
    settings = settings | dict(workers=1, work=push)
    assert train(device, CountingCard(), holds=holds, **settings) == train(host, **settings)
    assert_same(device.state_dict(), host.state_dict())


def weighted(task, model):
    task.push_backward(mean_loss(model, task.indices), weight=[3, 0, 7, 0][task.slice])


def ignored_labels(task, model):
    labels = Y[task.indices] if task.slice % 2 == task.step % 2 else torch.full((4,), -100)
    task.push_backward(cross_entropy(model(X[task.indices]), labels))


def some_tensors(task, model):
    task.push_backward(model[task.slice % 2 * 2].weight.square().sum() * (1 + task.slice))


def local_steps(task, model):
    if task.slice == task.step % 2:
        return push(task, model)
    mean_loss(model, task.indices).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    task.push_delta(0)


def refused_once(task, model):
    loss = mean_loss(model, task.indices)
    loss.backward()
    with pytest.raises(pawl.InputError):
        task.push(loss, {"step": 1}, weight=9)
    task.push(loss, weight=1 + task.slice)


def changes_through_data(task, model):
    push(task, model)
    # Neither changes torch's count of changes, or any sum of magnitudes.
    model[0].weight.data.copy_(model[0].weight.data.flip(0))
    model[0].bias.data.neg_()


@pytest.mark.filterwarnings("ignore:the script changed")
@pytest.mark.parametrize(
    "work",
    [weighted, ignored_labels, some_tensors, local_steps, refused_once, changes_through_data],
)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_whatever_a_script_does_gives_the_hosts_bits(train, work, dtype):
    settings = dict(slices=4, workers=1, work=work, gradient_dtype=dtype)
    assert train(mlp(), CountingCard(), **settings) == train(mlp(), **settings)


def test_nan_on_the_card_is_traced_to_its_slice(train, served):
    def poisoned(task, model):
        loss = mean_loss(model, task.indices)
        loss.backward()
        if (task.step, task.slice) == (2, 1):
            model[2].bias.grad[0] = torch.nan
        seen.append((task.step, task.slice))
        task.push(loss)

    settings = dict(slices=4, workers=1, work=poisoned, on_nonfinite="skip")
    seen = []
    digest = train(mlp(), CountingCard(), **settings)
    on_card, seen = seen, []
    assert digest == train(mlp(), **settings)
    assert on_card == seen and (2, 3) not in seen


def test_a_stream_that_ends_in_a_tasks_last_slice_keeps_the_earlier_ones(served, monkeypatch):
    def digest(card):
        monkeypatch.setattr(_card, "card_of", lambda _: card)
        run, model = served(slices=4, workers=1, batch_size=8, steps=None, audit=False), mlp()
        with pawl.torch.join(model, samples=None, job=run.job) as member:
            for task, indices in member.stream(lambda k, _: range([6, 2, 6, 3][k])):
                task.push_backward(mean_loss(model, indices))
        return run.finish()

    assert digest(CountingCard()) == digest(None)


def test_a_card_with_no_room_leaves_the_sum_to_the_host(train):
    card, settings = CountingCard(room=4 * size_of(mlp())), dict(slices=4, workers=1)
    with pytest.warns(UserWarning, match="no room to add up 4 slices"):
        assert train(mlp(), card, **settings) == train(mlp(), **settings)
    assert card.downloaded_bytes == 4 * STEPS * size_of(mlp())


@pytest.mark.parametrize("work", [push, push_backward])
def test_a_bf16_model_whose_downloads_wait_for_each_other_gets_the_hosts_bits(
    train, monkeypatch, work
):
    def model():
        narrow = mlp().bfloat16()
        narrow.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
        return narrow

    for module in _copies, _outputs:
        monkeypatch.setattr(module, "MOST_HELD_BYTES", 20)
    settings = dict(slices=3, workers=2, work=work)
    assert train(model(), CountingCard(), **settings) == train(model(), **settings)


def test_memory_that_the_driver_refuses_changes_no_bit(train):
    with pytest.warns(UserWarning, match="will not register") as warnings:
        refused = train(mlp(), CountingCard(refuses=True))
    assert len(warnings) == 1 and refused == train(mlp())


def test_memory_is_registered_anew_after_a_rollback_and_released_at_the_end(served, monkeypatch):
    def digest(card, kill_at):
        monkeypatch.setattr(_card, "card_of", lambda _: card)
        run, model = served(shards=2, slices=4, workers=1, steps=6), mlp()
        with pawl.torch.join(model, samples=len(X), job=run.job) as member:
            card.memory_version = lambda client=member._client: client.memory_version
            for task in member:
                if (task.step, task.slice) == kill_at:
                    kill_at = None
                    run.processes[1].kill()
                    run.processes.pop(1).wait()
                    run.start_shard(1)
                push_backward(task, model)
        return run.finish()

    card = CountingCard()
    assert digest(card, (3, 1)) == digest(CountingCard(), None)
    gc.collect()
    assert not card.registered
