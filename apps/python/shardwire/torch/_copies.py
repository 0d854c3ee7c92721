"""What `copy.deepcopy` does with a table."""

import dataclasses
import warnings
from typing import Any

from .._definitions import CustomOptimizer, Sgd
from .._table import Table
from .._worker import join
from . import _snapshots
from ._options import Options

_WORKER = -1  # The key under which one copy's tables share a worker in the `memo`.


def copy_table(table: Table, options: Options, memo: dict[int, Any]) -> Table:
    """Returns the table itself, or a snapshot in a job of its own inside this process."""
    if id(table) in memo:
        copied: Table = memo[id(table)]
        return copied
    snapshots = (
        _snapshots.is_small(table, options)
        if options.deepcopy is None
        else options.deepcopy == "snapshot"
    )
    if options.deepcopy is None:
        warnings.warn(_SNAPSHOT_WARNING if snapshots else _SHARE_WARNING, stacklevel=1)
    if not snapshots:
        return table
    jobs = memo.setdefault(_WORKER, {})
    if table._worker not in jobs:
        jobs[table._worker] = join(
            scheduler="",
            metrics="",
            workers=1,
            rank=0,
            shards=1,
            wire="float32",
            encrypt=False,
            read_token="",
        )
    # A custom optimizer exists only on the servers. A rate of 0 keeps the copy from training.
    is_custom = isinstance(table.definition.optimizer, CustomOptimizer)
    definition = dataclasses.replace(
        table.definition,
        optimizer=Sgd(lr=0) if is_custom else table.definition.optimizer,
        max_rows_per_shard=0,
        evict=None,
        storage="memory",
        consistency="asynchronous",
    )
    snapshot: Table = jobs[table._worker].table(**vars(definition))
    for keys, rows in table.scan():
        snapshot.put(keys, rows)
    return snapshot


_CHOICE = (
    "Pass deepcopy='snapshot' or deepcopy='share' to shard or configure, to choose and silence this"
)
_SNAPSHOT_WARNING = (
    "the copy of the model has a snapshot of each small table, as it is now. Averaging parameters "
    f"does not change those rows, so a moving average should share the tables. {_CHOICE}"
)
_SHARE_WARNING = (
    "the copy of the model shares each large table with the original, so training the original "
    f"changes both. {_CHOICE}"
)
