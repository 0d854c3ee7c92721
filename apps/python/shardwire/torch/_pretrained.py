"""Imports a matrix of weights into a table, which may hold trained rows already."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Rows, floats
from .._table import Table
from ._snapshots import in_batches


def _batches(embeddings: torch.Tensor) -> Iterator[tuple[NDArray[np.int64], Rows]]:
    for batch in in_batches(len(embeddings), embeddings.shape[1]):
        rows = embeddings[batch].cpu()
        keys = np.arange(batch.start, batch.start + len(rows), dtype=np.int64)
        yield keys, floats(rows, tuple(rows.shape), "embeddings")


def _would_change_rows(table: Table, embeddings: torch.Tensor) -> bool:
    for keys, rows in _batches(embeddings):
        found = np.empty(len(keys), np.bool_)
        stored = table.pull(keys, create=False, found=found, wire="float32")
        if not np.array_equal(stored[found], rows[found], equal_nan=True):
            return True
    return False


def import_rows(table: Table, embeddings: torch.Tensor, overwrite: bool | None) -> None:
    """Implements `from_pretrained`. Warnings are attributed to that method's caller."""
    name = table.definition.name
    existing = 0 if overwrite else table.count()
    if existing and overwrite is not None:
        if existing < len(embeddings):
            warnings.warn(
                f"from_pretrained imports nothing, because table {name!r} is not empty. But it has "
                f"only {existing} rows, and the weights have {len(embeddings)}. Another import may "
                "be under way, or may have been cut short. To import anyway, pass overwrite=True",
                stacklevel=3,
            )
        return
    if existing and _would_change_rows(table, embeddings):
        warnings.warn(
            f"from_pretrained overwrites rows of table {name!r}, which may have been trained or "
            "loaded. Pass overwrite=False to import only into an empty table, or overwrite=True "
            "to replace the rows",
            stacklevel=3,
        )
    for keys, rows in _batches(embeddings):
        table.put(keys, rows)
    warn_if_evicted(table, len(embeddings))


def warn_if_evicted(table: Table, given: int) -> None:
    if table.definition.evict and (kept := table.count()) < given:
        warnings.warn(
            f"table {table.name!r} has kept only {kept} of the {given} imported rows, because of "
            f"{table.definition.evict}. If the weights are untrained, make them on the meta "
            "device. Otherwise raise the limit",
            stacklevel=4,
        )
