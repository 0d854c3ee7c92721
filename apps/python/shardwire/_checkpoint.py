from __future__ import annotations

import os

from numpy.typing import ArrayLike

from . import _arrays, _core
from ._arrays import Rows
from ._definitions import TableDefinition
from ._table import Scan, scanned


class SavedTable:
    """A table of a `Checkpoint`. It stays readable even after a later save deletes its files."""

    def __init__(self, core: _core.SavedTable) -> None:
        self._core = core
        self._definition = core.definition()

    @property
    def definition(self) -> TableDefinition:
        """The definition that the table was created with."""
        return self._definition

    def count(self) -> int:
        """Returns the number of rows."""
        return self._core.count()

    def pull(
        self, keys: ArrayLike, *, out: ArrayLike | None = None, found: ArrayLike | None = None
    ) -> Rows:
        """Reads rows like `Table.pull`. A key that has no row reads as zeros."""
        keys = _arrays.integers(keys)
        rows = _arrays.output(out, (*keys.shape, self._definition.dim), "out", "float32")
        self._core.pull(keys, rows, _arrays.found_flags(found, keys.shape))
        return rows

    def scan(self) -> Scan:
        """Iterates over the whole table in batches of (int64 keys, rows)."""
        return scanned(self._core.scan, self._definition.dim)


class Checkpoint:
    """Reads a checkpoint in place, without a job. Opens the newest generation by default."""

    def __init__(self, folder: str | os.PathLike[str], generation: int | None = None) -> None:
        self._core = _core.Checkpoint.open(folder, generation)

    @property
    def generation(self) -> int:
        """The checkpoint's generation number. Later saves to the folder have higher numbers."""
        return self._core.generation()

    @property
    def blob(self) -> bytes:
        """The `blob` that was passed to `Worker.save`."""
        return self._core.blob()

    def tables(self) -> list[SavedTable]:
        """Returns the saved tables, sorted by name."""
        return [SavedTable(table) for table in self._core.tables()]

    def table(self, name: str) -> SavedTable:
        """Returns the table called `name`, or raises `Error` with the code "not_found"."""
        return SavedTable(self._core.table(name))
