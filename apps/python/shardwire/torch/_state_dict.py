"""A table's entries in a module's `state_dict`.

They are "weight" if its keys are 0 to n - 1, as for `torch.nn.Embedding`. Otherwise they are "keys"
and "rows" or, for a large table, "checkpoint": a reference to a tagged generation.
"""

from __future__ import annotations

import contextlib
import contextvars
import json
import os
import urllib.parse
import uuid
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch

from .. import _arrays
from .._error import Error
from .._table import Table
from . import _snapshots
from ._pretrained import warn_if_evicted

if TYPE_CHECKING:
    from ._stand_in import StandIn

NAMES = ("weight", "keys", "rows", "checkpoint")

omits_tables = contextvars.ContextVar("shardwire.torch.without_tables", default=False)


@contextlib.contextmanager
def without_tables() -> Iterator[None]:
    """In this block, `state_dict` leaves tables out, and `load_state_dict` does not miss them.

    Use it with `Worker.checkpoint` and `Worker.resume`, which save and load the tables themselves.
    """
    token = omits_tables.set(True)
    try:
        yield
    finally:
        omits_tables.reset(token)


def entries_of(stand_in: StandIn) -> dict[str, torch.Tensor]:
    table = stand_in.table
    if not _snapshots.is_small(table, stand_in._options):
        return {"checkpoint": _save(stand_in)}
    keys, rows = _snapshots.read_sorted(table, optimizer_state=False)
    if stand_in._rows in (None, len(keys)) and np.array_equal(keys, np.arange(len(keys))):
        return {"weight": torch.from_numpy(rows)}
    return {"keys": torch.from_numpy(keys), "rows": torch.from_numpy(rows)}


def _folder_of(folder: str, table: str) -> str:
    return os.path.join(folder, "table-" + urllib.parse.quote(table, safe=""))


def _save(stand_in: StandIn) -> torch.Tensor:
    table, options = stand_in.table, stand_in._options
    if options.folder is None:
        raise RuntimeError(
            f"table {table.name!r} has {_snapshots.bytes_of(table):,} bytes, more than the "
            f"{options.small_bytes:,} that a state_dict holds. Pass folder= to "
            "shardwire.torch.shard or configure, and the state_dict will refer to a checkpoint "
            "there. Or raise small_bytes, or use Worker.checkpoint and "
            "shardwire.torch.without_tables"
        )
    # The tag keeps the generation, since nobody can tell when a state_dict is no longer needed.
    reference = {"folder": options.folder, "table": table.name, "tag": f"state_dict-{uuid.uuid4()}"}
    folder = _folder_of(options.folder, table.name)
    table._worker.save(folder, tables=[table], tag=reference["tag"], incremental=True, keep=1)
    return torch.from_numpy(np.frombuffer(bytearray(json.dumps(reference), "utf-8"), np.uint8))


def restore(stand_in: StandIn, entries: Mapping[str, torch.Tensor]) -> None:
    """Makes the table hold exactly the saved rows. Raises ValueError if they do not fit."""
    table = stand_in.table
    if stand_in._is_borrowed:
        warnings.warn(
            f"this copy of the model shares table {table.name!r} with the original, so "
            "load_state_dict leaves its rows as they are. Load into the original to change them",
            stacklevel=1,
        )
    elif entries.keys() == {"checkpoint"}:
        _load(stand_in, json.loads(entries["checkpoint"].cpu().numpy().tobytes()))
    elif entries.keys() == {"weight"}:
        _replace_rows(table, np.arange(len(entries["weight"])), entries["weight"])
    elif entries.keys() == {"keys", "rows"}:
        _replace_rows(table, _arrays.integers(entries["keys"].cpu()), entries["rows"])
    else:
        raise ValueError(f"a table cannot be made of the entries {sorted(entries)}")


# Nothing is cleared first, so all ranks may do this at once while others already read rows.
def _replace_rows(table: Table, keys: _arrays.Array, rows: torch.Tensor) -> None:
    if rows.shape != (len(keys), table.dim):
        raise ValueError(f"the rows have the shape {tuple(rows.shape)}, not {len(keys), table.dim}")
    table._worker._loads += 1
    for batch in _snapshots.in_batches(len(keys), table.dim):
        table.put(keys[batch], rows[batch].cpu())
    if table.count() != len(keys):
        present = np.concatenate([np.empty(0, np.int64), *(batch[0] for batch in table.scan())])
        table.erase(np.setdiff1d(present, keys))
        warn_if_evicted(table, len(keys))


def _load(stand_in: StandIn, reference: dict[str, str]) -> None:
    table = stand_in.table
    for folder in filter(None, (reference["folder"], stand_in._options.folder)):
        try:
            place, tables = _folder_of(folder, reference["table"]), {table: reference["table"]}
            if table._worker.resume(place, tag=reference["tag"], tables=tables):
                return
        except Error as error:
            if error.code != "not_found":
                raise
    raise ValueError(
        f"its rows are in {_folder_of(reference['folder'], reference['table'])!r} under the tag "
        f"{reference['tag']!r}, which is not there. If the folder has moved, pass the new one as "
        "folder= to shard or configure"
    )
