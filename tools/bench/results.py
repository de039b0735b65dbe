"""A section's figures: one value a round, their ratios, and the targets."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from driver.watched_run import Failure


def show(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 100 else f"{value:.0f}"


def show_range(values: list[float]) -> str:
    return f"{show(min(values))} to {show(max(values))}" if len(values) > 1 else ""


@dataclass
class Results:
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    ratios: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    exact_copies: int = 0  # Of the final weights.

    def record(self, name: str, unit: str, value: float) -> None:
        row = self.rows.setdefault(name, {"unit": unit, "rounds": []})
        row["rounds"].append(value)
        row["median"] = statistics.median(row["rounds"])

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def check_weights(self, who: str, report: dict[str, Any], elements: int) -> None:
        """Takes a worker's comparison of its final weights with the exact ones."""
        if report["checked"] != elements:
            raise Failure(f"{who} checked {report['checked']} weights of {elements}")
        if report["wrong"]:
            raise Failure(f"{who} ended with {report['wrong']} wrong weights of {elements}")
        self.exact_copies += 1

    def compare(
        self,
        top: str,
        bottom: str,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Adds the ratio of two rows' medians, if both were measured."""
        if top not in self.rows or bottom not in self.rows:
            return
        above, below = self.rows[top], self.rows[bottom]
        value = above["median"] / below["median"]
        rounds = [a / b for a, b in zip(above["rounds"], below["rounds"], strict=True)]
        ratio = {"value": value, "rounds": rounds}
        if at_least is not None:
            ratio |= {"target": f"at least {at_least:g}", "met": value >= at_least}
        if at_most is not None:
            ratio |= {"target": f"at most {at_most:g}", "met": value <= at_most}
        group, _, name = bottom.partition(": ")
        self.ratios[f"{top} / {name if top.startswith(f'{group}: ') else bottom}"] = ratio

    def table(self) -> str:
        width = max(map(len, [*self.rows, *self.ratios]), default=0)
        lines = [f"{'':{width}} {'median':>9} {'':6} range of the rounds"]
        for name, row in self.rows.items():
            figure = f"{show(row['median']):>9} {row['unit']:6} {show_range(row['rounds'])}"
            lines.append(f"{name:{width}} {figure}")
        lines += [""] * bool(self.ratios)
        for name, ratio in self.ratios.items():
            figure = f"{show(ratio['value']):>9} {'times':6} {show_range(ratio['rounds']):20}"
            if "target" in ratio:
                figure += f" {ratio['target']}: {'met' if ratio['met'] else 'MISSED'}"
            lines.append(f"{name:{width}} {figure}")
        lines += ["", *self.notes]
        if self.exact_copies:
            lines.append(f"All {self.exact_copies} copies of the final weights were exact.")
        return "\n".join(line.rstrip() for line in lines).rstrip()
