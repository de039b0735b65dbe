"""Train your own model on Pawl's shards. For PyTorch, see `pawl.torch`."""

from pawl._arrays import Run, Task, join
from pawl._checkpoint import load
from pawl._errors import Error, InputError
from pawl._metrics import Mean
from pawl._native import __version__
from pawl._tables import Table

__all__ = ["Error", "InputError", "Mean", "Run", "Table", "Task", "__version__", "join", "load"]
