"""Ties a module's tables to a run: rows in, and their gradients out."""

from collections.abc import Mapping

from pawl._errors import InputError, warn, wrong_type
from pawl._tables import RunRows, Table
from pawl.torch._embedding import Embedding


def declare(tables: Mapping[str, Embedding]) -> dict[str, Table]:
    return {
        name: Table(table.dim, init_scale=table.init_scale, frozen=not table._proxy.requires_grad)
        for name, table in tables.items()
    }


def _holds_other_rows(table: Embedding, rows: RunRows) -> bool:
    if isinstance(table._rows, RunRows):
        return table._rows.run_dir != rows.run_dir
    return table._rows.held().keys.size > 0


class Lookups:
    def __init__(self, tables: Mapping[str, Embedding], rows: Mapping[str, RunRows]) -> None:
        self._tables = [(table, rows[name]) for name, table in tables.items()]
        self._frozen = {name for name, table in declare(tables).items() if table.frozen}
        for name, table in tables.items():
            if _holds_other_rows(table, rows[name]):
                warn(
                    f"table '{name}' held rows, and the run's take their place; "
                    "a new run gets rows only from model.init_from"
                )
        self.restore()
        self.discard()

    def restore(self) -> None:
        """As with a parameter, what the user has loaded since does not outlast a task."""
        for table, rows in self._tables:
            table._rows = rows

    def rows_of(self, wanted: object) -> RunRows:
        for table, rows in self._tables:
            if table is wanted:
                return rows
        raise wrong_type("each key", "a pawl.torch.Embedding of the model", wanted)

    def write_gradients(self) -> None:
        for table, rows in self._tables:
            for ids, gradients in table._take_gradients():
                if rows.name in self._frozen:
                    raise InputError(
                        f"table '{rows.name}' has a gradient, but was frozen when this worker "
                        "joined; join with requires_grad on, and turn it off while it should rest"
                    )
                rows.add_gradients(ids, gradients.detach().numpy())

    def discard(self) -> None:
        for table, _ in self._tables:
            table._take_gradients()

    def refuse_local_steps(self) -> None:
        for table, rows in self._tables:
            if table._proxy.requires_grad:
                raise InputError(
                    f"push_delta cannot train table '{rows.name}', whose rows no local optimizer "
                    "changes; use push, or freeze the table with requires_grad_(False)"
                )
