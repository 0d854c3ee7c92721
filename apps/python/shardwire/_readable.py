"""What a live table and a saved table have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from . import _core, _parquet
from ._arrays import Array, Rows
from ._definitions import TableDefinition

Scan = Iterator[tuple[NDArray[np.int64], Rows]]
ScanWithState = Iterator[tuple[NDArray[np.int64], Rows, Rows]]
NextBatch = Callable[[_core.Cursor], tuple[bytearray, bytearray] | None]


class ReadableTable:
    __slots__ = ("_definition", "_dim")

    def __init__(self, definition: TableDefinition) -> None:
        self._definition = definition
        self._dim = definition.dim

    @property
    def definition(self) -> TableDefinition:
        """The definition that the table was created with."""
        return self._definition

    @property
    def name(self) -> str:
        """The table's name."""
        return self._definition.name

    @property
    def dim(self) -> int:
        """How many floats a row has."""
        return self._dim

    def _state_width(self, is_wanted: bool) -> int:
        return _core.optimizer_state_width(self._definition) if is_wanted else 0

    def _parquet_layout(self, with_state: bool) -> _parquet.Layout:
        optimizer = self._definition.optimizer
        kind = getattr(optimizer, "name", type(optimizer).__name__)
        return _parquet.Layout(self._dim, self._state_width(with_state), kind)

    def _scan(self, next_batch: NextBatch, with_state: bool) -> Iterator[tuple[Array, ...]]:
        cursor = _core.Cursor()
        while batch := next_batch(cursor):
            keys = np.frombuffer(batch[0], np.int64)
            if len(keys):
                rows = np.frombuffer(batch[1], np.float32).reshape(len(keys), -1)
                parts = np.hsplit(rows, [self._dim]) if with_state else [rows]
                yield keys, *map(np.ascontiguousarray, parts)
