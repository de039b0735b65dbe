"""pawl.torch with CUDA tensors. Without a GPU these skip."""

import pytest
import torch
from programs import torch_worker
from test_frozen import Adapted, X, extend, train
from torch import nn
from torch.testing import assert_close

import pawl.torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_a_killed_worker_leaves_the_digest_as_it_was(new_run, policy):
    worker = ["python", torch_worker.__file__, "--device=cuda"]
    run = new_run(worker_command=worker, on_worker_loss=policy, backup_tasks=False)
    death = run.cue("die", step=5, slice=1, times=1)
    assert run.train(min_workers=2) == run.clean_digest()
    assert death.hits() and len(run.evictions()) == 1


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.items = pawl.torch.Embedding(4)
        self.head = nn.Linear(4, 1)

    def forward(self, ids):
        return (self.head(self.items(ids)) - 1).square().mean()


def test_a_table_with_cuda_ids_follows_the_cpu(served):
    models = {device: Clicks().to(device) for device in ("cpu", "cuda")}
    for device, model in models.items():
        run = served(optimizer="sgd", lr=0.1)
        with pawl.torch.join(model, samples=50, job=run.job) as member:
            for task in member:
                task.push_backward(model((task.indices % 7).to(device)))
        run.finish()
    assert_close(models["cuda"].state_dict(), models["cpu"].state_dict(), check_device=False)


@pytest.mark.parametrize("in_one_call", [False, True])
def test_a_slow_stream_of_the_models_own_is_waited_for(served, in_one_call):
    run = served(optimizer="sgd", lr=0.25, steps=3, slices=2)
    model = nn.ParameterList([torch.ones(5_000_000) for _ in range(3)]).cuda()
    stream = torch.cuda.Stream()
    for weight in model:
        weight.register_hook(lambda gradient: (torch.cuda._sleep(20_000_000), gradient + 0)[1])
    with pawl.torch.join(model, samples=16, job=run.job) as member:
        for task in member:
            with torch.cuda.stream(stream):
                loss = sum(weight.square().sum() for weight in model)
                if not in_one_call:
                    loss.backward()
            task.push_backward(loss) if in_one_call else task.push(0)
    run.finish()
    assert [weight.unique().tolist() for weight in model] == [[0.125]] * 3


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("moved", ["before", "after"])
def test_a_frozen_base_on_the_gpu_gets_the_runs_bytes(served, moved):
    run, first, other = served(steps=2), Adapted().cuda(), Adapted(seed=1)
    train(run, first)
    if moved == "before":
        other.cuda()
    with pawl.torch.join(other, samples=len(X), job=run.job, **extend(run, steps=4)) as member:
        other.cuda()
        for task in member:
            task.push_backward(other(X[task.indices].cuda()))
    assert run.finish() == train(served(steps=4), Adapted().cuda())
    for name in "wide", "packed", "turned":
        assert torch.equal(getattr(other, name), getattr(first, name))
