"""Train a `torch.nn.Module` on Pawl's shards."""

from pawl.torch._embedding import Embedding
from pawl.torch._load import load
from pawl.torch._run import Run, Task, join

__all__ = ["Embedding", "Run", "Task", "join", "load"]
