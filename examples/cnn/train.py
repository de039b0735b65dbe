"""A CNN with BatchNorm and dropout on Fashion-MNIST: pawl run examples/cnn/job.toml"""

from fashion import make_model, read, score
from torch import Tensor
from torch.nn.functional import cross_entropy

import pawl.torch

x, y = read("train")
test_x, test_y = read("t10k")
model = make_model()


def evaluate(indices: Tensor) -> dict[str, Tensor]:
    return score(model, test_x[indices], test_y[indices])


with pawl.torch.join(model, samples=len(x), evaluate=evaluate, eval_samples=len(test_x)) as run:
    for task in run:
        loss = cross_entropy(model(x[task.indices] / 255), y[task.indices])
        loss.backward()  # type: ignore[no-untyped-call]
        task.push(loss)
