"""run.batches: the right samples whatever it guessed, and randomness that repeats."""

import os
import random
import re
import types

import numpy as np
import pytest
import torch

import pawl.torch
from pawl.torch._batches import Batches

# Some tasks here change only buffers, or nothing. test_mistakes.py tests the warning.
pytestmark = pytest.mark.filterwarnings(
    "ignore:the model that joined has no gradient", "ignore:This DataLoader will create"
)


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return torch.tensor([index, torch.rand(()), np.random.rand(), random.random(), os.getpid()])


def test_f35_samples_do_not_depend_on_the_process_that_loads_them(served):
    seen = {}
    for loaders in 0, 2:
        run = served(steps=5)
        with pawl.torch.join(torch.nn.Linear(1, 1), samples=50, job=run.job) as member:
            for task, batch in member.batches(Noisy(), num_workers=loaders):
                assert batch[:, 0].tolist() == task.indices.tolist()
                assert (batch[:, -1] == os.getpid()).all() == (loaders == 0)
                drawn = [torch.rand(()).item(), np.random.rand(), random.random()]
                seen.setdefault(loaders, []).append((batch[:, 1:-1].flatten().tolist(), drawn))
                task.push(0)
        run.finish()
        assert not run.evictions()
    assert seen[0] == seen[2]
    numbers = [number for samples, drawn in seen[0] for number in samples + drawn]
    assert len(set(numbers)) > 0.99 * len(numbers)


class Steps:
    """Stands for the client: slice s of step t holds the one sample 10 t + s."""

    def __init__(self):
        self.asked = []

    def preview(self, step, part):
        self.asked.append((step, part))
        return (step, step // 4, [10 * step + part]) if step < 20 else None


class Numbers(torch.utils.data.Dataset):
    def __getitem__(self, index):
        if index == 171:
            raise OSError("sample 171 is unreadable")
        return index


@pytest.mark.parametrize("loaders", [0, 2])
def test_rollbacks_and_moved_slices_get_the_right_batch(loaders):
    batches = Batches(Steps(), Numbers(), 0, {"num_workers": loaders, "collate_fn": list})
    dice = random.Random(0)
    keys = [
        (step, part) for step in range(17) for part in dice.sample(range(3), dice.randint(1, 3))
    ]
    keys += [(2, 0), (2, 0), (3, 0), (15, 1), (16, 1), (17, 0), (18, 1), (19, 1), (19, 2), (0, 0)]
    assert [batches.take(key) for key in keys] == [[10 * step + part] for step, part in keys]
    with pytest.raises(OSError, match="sample 171"):
        batches.take((17, 1))
    batches.close()


def test_a_worker_that_keeps_its_slices_loads_each_once_and_ahead():
    client = Steps()
    batches = Batches(client, Numbers(), 0, {"num_workers": 2})
    for step in range(12):
        if step == 3:
            settled = len(client.asked)
        for part in (0, 2) if step % 2 else (2, 0):
            assert step < 3 or (step, part) in client.asked
            batches.take((step, part))
    batches.close()
    assert len(client.asked) - settled <= 9 * 2 + 1


class Opened(torch.utils.data.Subset):
    handle = None

    def __getitem__(self, index):
        return self.handle

    def __getitems__(self, indices):
        return [self[index] for index in indices]


def test_a_worker_init_fn_reads_and_changes_the_users_data_set():
    def open_handle(_):
        subset = torch.utils.data.get_worker_info().dataset
        subset.handle = f"{subset.dataset} {len(subset)}"

    options = {"num_workers": 1, "worker_init_fn": open_handle}
    batches = Batches(Steps(), Opened("file", range(7)), 7, options)
    try:
        assert batches.take((0, 0)) == ["file 7"]
    finally:
        batches.close()


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (range(50), {"batch_size": 4}, "takes no batch_size"),
        (range(49), {}, "49 samples, and join.. got 50"),
        (iter(range(50)), {}, "can be indexed"),
    ],
)
def test_bad_arguments_are_named(dataset, options, message):
    with pytest.raises(pawl.InputError, match=message):
        Batches(Steps(), dataset, 50, options)


@pytest.mark.parametrize("loaders", [0, 2])
def test_async_tasks_of_one_step_get_their_own_batches(loaders):
    client = types.SimpleNamespace(preview=lambda step, part: None)
    batches = Batches(client, Numbers(), 0, {"num_workers": loaders, "collate_fn": list})
    for indices in [3, 4], [9], [3, 4], [1, 0]:
        task = types.SimpleNamespace(
            step=5, slice=0, epoch=0, seed=1, indices=np.array(indices).tobytes()
        )
        assert batches.of(task) == indices
    batches.close()


def test_numpy_torch_and_random_draw_independently():
    class Draws(torch.utils.data.Dataset):
        def __getitem__(self, index):
            return [np.random.randint(4), torch.randint(4, ()).item(), random.getrandbits(32) % 4]

    client = types.SimpleNamespace(preview=lambda step, part: (step, 0, list(range(2000))))
    numpy, pytorch, python = Batches(client, Draws(), 0, {}).take((0, 0))
    for first, second in (numpy, pytorch), (numpy, python), (pytorch, python):
        assert 0.2 < (first == second).float().mean() < 0.3


class Curriculum(torch.utils.data.Dataset):
    length = 200

    def set_epoch(self, epoch):
        self.state = epoch, random.random()

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.state


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, inner, transform=lambda sample: sample):
        self.inner, self.transform = inner, transform

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.transform(self.inner[index])


def test_set_epoch_arrives_through_wrappers_in_every_process_and_after_a_rollback():
    seen = {}
    for loaders in 0, 2:
        joined = torch.utils.data.ConcatDataset([Wrapper(Curriculum())])
        data = torch.utils.data.Subset(joined, range(200))
        batches = Batches(Steps(), data, 200, {"num_workers": loaders, "collate_fn": list})
        steps = [*range(13), 2, 3, 4]
        seen[loaders] = [batches.take((step, 0))[0] for step in steps]
        batches.close()
        assert [epoch for epoch, _ in seen[loaders]] == [step // 4 for step in steps]
    assert seen[0] == seen[2] and len(set(seen[0])) == 4


def test_set_epoch_may_not_change_the_length():
    data = Curriculum()
    data.set_epoch = lambda epoch: setattr(data, "length", 100)
    with pytest.raises(pawl.InputError, match="from 200 samples to 100"):
        Batches(Steps(), data, 200, {}).take((0, 0))


def test_a_set_epoch_that_needs_more_is_left_to_the_script_with_a_warning():
    data = Numbers()
    data.set_epoch = lambda epoch, scale: None
    with pytest.warns(match="Numbers.set_epoch needs more than the epoch"):
        assert Batches(Steps(), data, 0, {}).take((0, 1)) == 1


class Epochal(Noisy):
    def set_epoch(self, epoch):
        self.epoch, self.order = epoch, [epoch]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda data, task: setattr(data, "transform", abs), "transform"),
        (lambda data, task: setattr(data.transform, "p", 0.1), "p"),
        (lambda data, task: setattr(data.inner, "size", task.epoch), "size"),
        (lambda data, task: data.inner.set_epoch(task.epoch), None),
    ],
)
def test_a_loop_that_sets_an_attribute_of_the_data_set_is_warned(served, change, name, recwarn):
    run, data = served(epochs=2, batch_size=50), Wrapper(Epochal(), torch.nn.Dropout())
    data.inner.size = 0
    with pawl.torch.join(torch.nn.Linear(1, 1), samples=50, job=run.job) as member:
        for task, _ in member.batches(data, num_workers=1):
            change(data, task)
            task.push(0)
    run.finish()
    told = re.findall(r"the data set's '(\w+)'", " ".join(str(w.message) for w in recwarn))
    assert told == [name] * bool(name)


def test_a_data_set_that_reads_in_bulk_gets_whole_slices_also_in_a_subset():
    class Bulk(Numbers):
        def __getitems__(self, indices):
            return [indices]

    client = types.SimpleNamespace(preview=lambda step, part: (step, 0, [2, 0]))
    for data, read in (Bulk(), [2, 0]), (torch.utils.data.Subset(Bulk(), [5, 6, 7]), [7, 5]):
        assert Batches(client, data, 3, {"collate_fn": list}).take((0, 0)) == [read]


def test_a_wrapper_that_forwards_attributes_is_read_through_its_own_getitem():
    class Forwarding(Wrapper):
        def __getattr__(self, name):
            return getattr(self.inner, name)

    data = Forwarding(torch.utils.data.Subset(range(9), range(9)), lambda sample: -sample)
    assert Batches(Steps(), data, 9, {}).take((0, 2)) == -2
