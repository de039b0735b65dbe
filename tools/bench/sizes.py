"""Sizes of models, and how many steps to time at each."""

import argparse
import re
from dataclasses import dataclass, field

UNITS = {"kB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


@dataclass(frozen=True)
class Size:
    bytes: int
    label: str = field(compare=False)

    @property
    def elements(self) -> int:
        return self.bytes // 4

    def __str__(self) -> str:
        return self.label


def size(text: str) -> Size:
    match = re.fullmatch(r"([1-9][0-9]*) ?(\w+)", text)
    if match is None or match[2] not in UNITS:
        units = ", ".join(UNITS)
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of one of {units}")
    return Size(int(match[1]) * UNITS[match[2]], f"{match[1]} {match[2]}")


def sizes(text: str) -> list[Size]:
    return list(dict.fromkeys(size(word) for word in text.split(",")))


@dataclass(frozen=True)
class Length:
    """Of a run. Its first steps take page faults, and its last ends with a save."""

    timed: int

    @staticmethod
    def of(model: Size, asked: int | None, workers: int = 2) -> "Length":
        return Length(asked or min(8 + 600_000_000 // (model.bytes * workers), 1000))

    @property
    def warm_up(self) -> int:
        return max(4, self.timed // 10)

    @property
    def total(self) -> int:
        return self.warm_up + self.timed + 1
