"""pawl.torch.EmbeddingBag and its frozen copy against nn.EmbeddingBag."""

import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pawl.torch
from pawl.torch import EmbeddingBag, freeze

torch.manual_seed(0)
VOCABULARY = torch.randint(-(2**63), 2**63 - 1, (30,)).sort().values
PADDING = 7  # A place in the vocabulary.
# Of 0 to 4 places each.
BAGS = [torch.randint(30, (sample % 5,)) for sample in range(40)]
BAGS[1][:], BAGS[3][1], BAGS[4][:3] = PADDING, PADDING, 11
Y = torch.randn(40)
MODES = "sum", "mean", "max"


def refused(message):
    return pytest.raises(pawl.InputError, match=message)


def with_offsets(bags, include_last_offset=False):
    bounds = torch.tensor([0, *itertools.accumulate(map(len, bags))])
    return torch.cat(bags), bounds if include_last_offset else bounds[:-1]


def pair(mode, padded=False, **options):
    """Ours and PyTorch's, with the same rows. Ours has none for the last id, and theirs zeros."""
    rows = torch.randn(30, 3).index_fill(0, torch.tensor(29), 0)
    ours = EmbeddingBag(
        3, mode, padding_idx=VOCABULARY[PADDING].item() if padded else None, **options
    )
    ours.load_state_dict({"keys": VOCABULARY[:-1], "values": rows[:-1]})
    padding = PADDING if padded else None
    return ours, nn.EmbeddingBag.from_pretrained(rows, mode=mode, padding_idx=padding, **options)


@pytest.mark.parametrize("include_last_offset", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_each_way_to_call_it_gives_what_pytorch_gives(mode, padded, include_last_offset):
    ours, theirs = pair(mode, padded, include_last_offset=include_last_offset)
    places, offsets = with_offsets([*BAGS, torch.tensor([29, 3]), BAGS[0]], include_last_offset)
    calls = [
        (places, offsets),
        (places[:80].view(4, 20).T, None),
        with_offsets([BAGS[0], BAGS[0]], include_last_offset),
    ]
    for bag, (places, offsets) in itertools.product([ours, freeze(ours)], calls):
        expected = theirs(places, offsets)
        assert_close(bag(VOCABULARY[places], offsets), expected)
        if offsets is not None:
            assert_close(bag(input=VOCABULARY[places], offsets=offsets.int()), expected)
        if mode == "sum":
            weights = torch.randn(places.shape)
            assert_close(
                bag(VOCABULARY[places], offsets, per_sample_weights=weights),
                theirs(places, offsets, weights),
            )


@pytest.mark.parametrize("mode", MODES)
def test_bags_may_be_jagged_or_none_at_all(mode):
    ours, theirs = pair(mode)
    places, bounds = with_offsets(BAGS, include_last_offset=True)
    jagged = torch.nested.nested_tensor_from_jagged(VOCABULARY[places], bounds)
    nothing = VOCABULARY[:0]
    for bag in ours, freeze(ours):
        assert_close(bag(jagged), theirs(places, bounds[:-1]))
        with refused("no gaps between its bags"):
            bag(torch.nested.nested_tensor_from_jagged(jagged.values(), bounds, bounds.diff() // 2))
        assert bag(nothing, nothing).shape == bag(nothing.view(0, 2)).shape == (0, 3)
        assert torch.equal(bag(nothing.view(2, 0)), torch.zeros(2, 3))


def test_a_long_bag_in_16_bits_loses_no_rows():
    bag = EmbeddingBag(1, "sum").bfloat16()
    bag.load_state_dict({"keys": torch.tensor([5]), "values": torch.ones(1, 1)})
    for module in bag, freeze(bag):
        assert_close(module(torch.full((1, 1024), 5)), torch.tensor([[1024]], dtype=torch.bfloat16))


class Pooled(nn.Module):
    def __init__(self, bag, vocabulary):
        super().__init__()
        torch.manual_seed(1)
        self.bag, self.vocabulary = bag, vocabulary
        self.head = nn.Linear(3, 1)
        self.by_place = nn.Parameter(torch.rand(30))

    def forward(self, indices):
        places, offsets = with_offsets([BAGS[index] for index in indices])
        weights = self.by_place[places] if self.bag.mode == "sum" else None
        pooled = self.bag(self.vocabulary[places], offsets, weights)
        return (self.head(pooled)[:, 0] - Y[indices]).square().mean()


@pytest.mark.parametrize("mode", MODES)
def test_a_run_trains_it_as_pytorch_does(served, mode):
    run = served(optimizer="sgd", lr=0.2, steps=20, shards=2)
    ours = EmbeddingBag(3, mode, padding_idx=VOCABULARY[PADDING].item(), init_scale=0.5)
    theirs = nn.EmbeddingBag(30, 3, mode=mode, padding_idx=PADDING)
    model, twin, steps = Pooled(ours, VOCABULARY), Pooled(theirs, torch.arange(30)), {}
    with pawl.torch.join(model, samples=40, job=run.job) as member:
        for task in member:
            if not steps:
                with torch.no_grad():
                    theirs.weight.copy_(ours(VOCABULARY[:, None]))
            steps.setdefault(task.step, []).append(task.indices)
            task.push_backward(model(task.indices))
    run.finish()

    start, optimizer = theirs.weight.detach().clone(), torch.optim.SGD(twin.parameters(), lr=0.2)
    for slices in steps.values():
        optimizer.zero_grad()
        twin(torch.cat(slices)).backward()
        optimizer.step()
    used = torch.tensor(sorted(set(torch.cat(BAGS).tolist()) - {PADDING}))
    state = ours.state_dict()
    print(f"{mode} differs by {(state['values'] - theirs.weight[used]).abs().max():.1e}")
    assert torch.equal(state["keys"], VOCABULARY[used])
    assert (theirs.weight - start).abs().max() > 0.1
    assert_close(state["values"], theirs.weight[used], rtol=0, atol=2e-6)
    assert_close(model.head.weight, twin.head.weight, rtol=0, atol=2e-6)
    assert_close(model.by_place, twin.by_place, rtol=0, atol=2e-6)


def test_what_cannot_work_is_named():
    with refused("mode must be 'sum', 'mean' or 'max', not 16"):
        EmbeddingBag(1000, 16)
    with refused("padding_idx must be an id that fits int64"):
        EmbeddingBag(3, padding_idx=2**63)
    ids, offsets = VOCABULARY[:4], torch.tensor([0, 2])
    mean, total = pair("mean", padded=True)[0], pair("sum")[0]
    with refused("offsets must be a tensor, not list"):
        mean(ids, [0, 2])
    for bag, arguments, message in [
        (mean, (ids,), "a matrix of ids, or a vector of ids and one of offsets"),
        (mean, (ids.view(2, 2), offsets), "a matrix of ids, or"),
        (mean, (ids.float(), offsets), "ids must be integers"),
        (mean, (ids, offsets.float()), "offsets must be integers"),
        (mean, (ids, offsets, torch.ones(4)), "need mode='sum', not 'mean'"),
        (total, (ids, offsets, torch.ones(1)), "must have the shape of the ids"),
    ]:
        for module in bag, freeze(bag):
            with refused(message):
                module(*arguments)


@pytest.mark.parametrize(
    ("offsets", "last"),
    [([1, 2], False), ([0, 3, 2], False), ([0, 5], False), ([0, -1], False), ([], False)]
    + [([0, 3], True), ([], True)],
)
def test_offsets_that_do_not_cut_the_ids_into_bags_are_refused(offsets, last):
    bag = pair("mean", include_last_offset=last)[0]
    arguments = VOCABULARY[:4], torch.tensor(offsets, dtype=torch.int64)
    with refused("offsets must start at 0, never fall, and .* the number of ids, 4"):
        bag(*arguments)
    with pytest.raises((RuntimeError, IndexError), match="out of bounds"):
        freeze(bag)(*arguments)
