"""A worker's job, and the settings that its script adds."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pawl import _native
from pawl._checkpoint import StrPath
from pawl._errors import InputError, wrong_type

_LENGTHS = {"train.steps", "train.epochs"}


def is_supervised() -> bool:
    """Whether `pawl run` started this process."""
    return "PAWL_WORKER" in os.environ


def _toml(key: str, value: object) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bool | int | str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_toml(key, item) for item in value) + "]"
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key, name)} = {_toml(key, item)}" for name, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    raise wrong_type(f"settings['{key}']", "a number, a string, a boolean or a list", value)


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise InputError('settings must be a dict such as {"train.steps": 100}')
    return [f"{key}={_toml(key, value)}" for key, value in settings.items()]


class Job:
    """With no file, it is the one from `pawl run`."""

    def __init__(self, file: StrPath | None, overrides: Sequence[str] = ()) -> None:
        read = json.loads(
            _native.read_job(os.fsencode(file or ""), list(map(os.fsencode, overrides)))
        )
        self._sections: dict[str, dict[str, Any]] = read["settings"]
        self._set: set[str] = set(read["set"])

    def sets(self, key: str) -> bool:
        """Either way of giving the run's length counts as both."""
        return bool(self._set & (_LENGTHS if key in _LENGTHS else {key}))

    def __getitem__(self, key: str) -> Any:
        """Its value or its default; None if it has neither."""
        section, _, name = key.partition(".")
        return self._sections[section].get(name)
