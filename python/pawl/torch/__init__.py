"""Train a `torch.nn.Module` on Pawl's shards."""

from pawl.torch._embedding import Embedding
from pawl.torch._embedding_bag import EmbeddingBag
from pawl.torch._freeze import freeze
from pawl.torch._load import load
from pawl.torch._run import Run, Task, join

__all__ = ["Embedding", "EmbeddingBag", "Run", "Task", "freeze", "join", "load"]
