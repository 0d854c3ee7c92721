from __future__ import annotations

import os

from numpy.typing import ArrayLike

from . import _arrays, _core
from ._arrays import Rows
from ._definitions import TableDefinition
from ._table import Scan, scanned


class SavedTable:
    """A table of a `Checkpoint`. It keeps its files mapped, even once they are pruned."""

    def __init__(self, core: _core.SavedTable) -> None:
        self._core = core
        self._definition = core.definition()

    @property
    def definition(self) -> TableDefinition:
        """As the table was created."""
        return self._definition

    def count(self) -> int:
        """How many rows there are."""
        return self._core.count()

    def pull(
        self, keys: ArrayLike, *, out: ArrayLike | None = None, found: ArrayLike | None = None
    ) -> Rows:
        """As `Table.pull`. A key that has no row reads as zeros."""
        keys = _arrays.integers(keys)
        rows = _arrays.output(out, (*keys.shape, self._definition.dim), "out", "float32")
        self._core.pull(keys, rows, _arrays.found_flags(found, keys.shape))
        return rows

    def scan(self) -> Scan:
        """All keys, as int64, and rows, in batches."""
        return scanned(self._core.scan, self._definition.dim)


class Checkpoint:
    """What `Worker.save` wrote, read in place and with no job. The newest generation by default."""

    def __init__(self, folder: str | os.PathLike[str], generation: int | None = None) -> None:
        self._core = _core.Checkpoint.open(folder, generation)

    @property
    def generation(self) -> int:
        """Its number in the folder. Later saves have higher ones."""
        return self._core.generation()

    @property
    def blob(self) -> bytes:
        """What was given to `Worker.save`."""
        return self._core.blob()

    def tables(self) -> list[SavedTable]:
        """By name."""
        return [SavedTable(table) for table in self._core.tables()]

    def table(self, name: str) -> SavedTable:
        """Raises "not_found" if it has none of that name."""
        return SavedTable(self._core.table(name))
