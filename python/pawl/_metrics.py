"""The numbers that a task reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from pawl._errors import InputError, wrong_type


@dataclass(frozen=True)
class Mean:
    """A metric that is a mean over `weight` things, such as tokens, and not over a task's samples.

    With a weight of 0 it does not count, and its value may be NaN.
    """

    __module__ = "pawl"

    value: SupportsFloat
    weight: SupportsFloat


Metrics = Mapping[str, SupportsFloat | Mean]
# A key that starts with "auc" may have a pair: logits and labels.
Evaluation = Mapping[str, SupportsFloat | Mean | tuple[Any, Any]]
Numbers = dict[str, float]
Ranked = tuple[list[float], list[int]]


def as_number(what: str, value: Any, meaning: str = "a mean over the samples") -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be one number, {meaning}: {error}") from None


def as_weight(of: str, weight: Any) -> float:
    return as_number(f"the weight of {of}", weight, "such as a count of tokens")


def split_metrics(metrics: Mapping[str, Any]) -> tuple[Numbers, Numbers]:
    """Their values, and the weights of those that have one."""
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise InputError(f"metrics must be a dict of numbers by name, not {metrics!r}")
    values, weights = {}, {}
    for name, value in metrics.items():
        if isinstance(value, Mean):
            weights[name] = as_weight(f"metric '{name}'", value.weight)
        mean = value.value if isinstance(value, Mean) else value
        values[name] = as_number(f"metric '{name}'", mean)
    return values, weights


def _vector(values: Any) -> NDArray[np.float32]:
    if hasattr(values, "detach"):  # A torch tensor, on any device and of any type.
        values = values.detach().float().tolist()
    return np.asarray(values, np.float32).reshape(-1)


def _ranked(name: str, pair: tuple[Any, ...]) -> Ranked:
    if not name.startswith("auc"):
        raise InputError(
            f"metric '{name}' is a tuple, and must be one number; only a name that starts with "
            f"'auc', such as 'auc_{name}', takes a pair of (logits, labels)"
        )
    try:
        logits, labels = map(_vector, pair)
    except (TypeError, ValueError) as error:
        raise InputError(f"'{name}' must be a pair of arrays, (logits, labels): {error}") from None
    if logits.size != labels.size:
        raise InputError(
            f"'{name}' has {logits.size} logits and {labels.size} labels; give one each"
        )
    if (others := labels[(labels != 0) & (labels != 1)]).size > 0:
        raise InputError(f"'{name}' is (logits, labels), and a label is 0 or 1, not {others[0]}")
    return logits.tolist(), labels.astype(int).tolist()


def split_evaluation(evaluation: Evaluation) -> tuple[Numbers, Numbers, dict[str, Ranked]]:
    """The same, and then the logits and the labels of each AUC."""
    if not isinstance(evaluation, Mapping):
        raise wrong_type("what evaluate returns", 'a dict such as {"loss": loss}', evaluation)
    aucs = {
        name: _ranked(name, value)
        for name, value in evaluation.items()
        if isinstance(name, str) and isinstance(value, tuple)
    }
    means = {name: value for name, value in evaluation.items() if name not in aucs}
    return *split_metrics(means), aucs
