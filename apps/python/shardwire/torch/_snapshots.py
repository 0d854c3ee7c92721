"""Copies of a whole table in this process's memory."""

from typing import Any

import numpy as np

from .._arrays import Array
from .._table import Table
from ._options import Options

_BATCH_FLOATS = 1 << 22


def bytes_of(table: Table) -> int:
    """Of its rows and their optimizer state."""
    return table.count() * 4 * (table.dim + table._state_width(True))


def is_small(table: Table, options: Options) -> bool:
    return bytes_of(table) <= options.small_bytes


def read_sorted(table: Table, *, optimizer_state: bool) -> tuple[Array, Array]:
    """All keys in ascending order, and their rows or else their optimizer state."""
    width = table._state_width(True) if optimizer_state else table.dim
    keys, values = [np.empty(0, np.int64)], [np.empty((0, width), np.float32)]
    batches: Any = table.scan(optimizer_state=True) if optimizer_state else table.scan()
    for batch in batches:
        keys.append(batch[0])
        values.append(batch[-1])
    all_keys = np.concatenate(keys)
    order = np.argsort(all_keys)
    return all_keys[order], np.concatenate(values)[order]


def in_batches(count: int, width: int) -> list[slice]:
    step = max(_BATCH_FLOATS // width, 1)
    return [slice(first, first + step) for first in range(0, count, step)]
