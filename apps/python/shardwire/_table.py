from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _core
from ._arrays import Bags, Rows, Wire
from ._definitions import TableDefinition
from ._rpc import LazyResultRpc, Rpc, blocking

if TYPE_CHECKING:
    from ._worker import Worker

Scan = Iterator[tuple[NDArray[np.int64], Rows]]


def scanned(
    next_batch: Callable[[_core.Cursor], tuple[bytearray, bytearray] | None], dim: int
) -> Scan:
    cursor = _core.Cursor()
    while batch := next_batch(cursor):
        keys, rows = batch
        if keys:
            yield np.frombuffer(keys, np.int64), np.frombuffer(rows, np.float32).reshape(-1, dim)


class Table:
    """A sharded table, from `Worker.table`. Any thread may use it.

    Keys are arrays of 64-bit integers of any shape, in any order, and may repeat. Rows have the
    shape `(*keys.shape, dim)`. The table's initializer creates a row when its key is first used.
    One worker's calls on a table take effect in the order issued.
    """

    __slots__ = ("__weakref__", "_core", "_definition", "_dim", "_worker")

    def __init__(self, worker: Worker, core: _core.Table) -> None:
        self._worker = worker
        self._core = core
        self._definition = core.definition()
        self._dim = self._definition.dim

    def __reduce__(self) -> NoReturn:
        self._worker.__reduce__()

    def __repr__(self) -> str:
        return f"<shardwire.Table {self._definition.name!r}, dim={self._dim}>"

    @property
    def definition(self) -> TableDefinition:
        """The definition that the table was created with."""
        return self._definition

    @property
    def learning_rate(self) -> float:
        """The learning rate of this worker's next updates. It starts as the optimizer's `lr`."""
        return self._core.learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._core.set_learning_rate(float(rate))
        for reference in tuple(self._worker._rate_listeners):
            if listener := reference():
                listener(self._definition.name, float(rate))

    def with_priority(self, priority: int) -> Table:
        """Returns a handle whose calls overtake queued calls of lower priority (0 to 255)."""
        if not 0 <= priority <= 255:
            raise ValueError(f"priority must be from 0 to 255, not {priority}")
        return Table(self._worker, self._core.with_priority(priority))

    def pull_async(
        self,
        keys: ArrayLike,
        *,
        out: ArrayLike | None = None,
        create: bool = True,
        found: ArrayLike | None = None,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[Rows]:
        """Reads the rows of `keys`, into `out` if it is given.

        With `create=False`, a key that has no row reads as zeros. `found` receives a flag for each
        key: whether it had a row before the call.
        """
        keys = _arrays.integers(keys)
        shape = (*keys.shape, self._dim)
        if out is None and found is None:
            lent = self._core.pull_into_slots(self._worker._core, keys, bool(create), timeout, wire)
            if lent is not None:
                return Rpc(self._worker, lent[0], lent[1].reshape(shape))
        rows = _arrays.output(out, shape, "out", "float32")
        flags = _arrays.found_flags(found, keys.shape)
        return Rpc(
            self._worker, self._core.pull(keys, rows, flags, bool(create), timeout, wire), rows
        )

    def put_async(
        self, keys: ArrayLike, rows: ArrayLike, *, timeout: float | None = None
    ) -> Rpc[None]:
        """Overwrites rows but not their optimizer state. If a key repeats, its last row wins."""
        return Rpc(self._worker, self._core.put(*self._paired(keys, rows, "rows"), timeout), None)

    def add_async(
        self, keys: ArrayLike, deltas: ArrayLike, *, timeout: float | None = None
    ) -> Rpc[None]:
        """Adds `deltas` to rows, bypassing the optimizer."""
        call = self._core.add(*self._paired(keys, deltas, "deltas"), timeout)
        return Rpc(self._worker, call, None)

    def update_async(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Sums the gradients of repeated keys, and takes one optimizer step on each row."""
        call = self._core.update(*self._paired(keys, gradients, "gradients"), timeout, wire)
        return Rpc(self._worker, call, None)

    def update_and_pull_async(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        out: ArrayLike | None = None,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[Rows]:
        """Updates rows and reads them back in one round trip. Not for synchronous tables."""
        keys, gradients = self._paired(keys, gradients, "gradients")
        rows = _arrays.output(out, gradients.shape, "out", "float32")
        call = self._core.update_and_pull(keys, gradients, rows, timeout, wire)
        return Rpc(self._worker, call, rows)

    def pull_bags_async(
        self,
        bags: Bags,
        *,
        out: ArrayLike | None = None,
        create: bool = True,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[Rows]:
        """Reads one pooled vector per bag. The shards do the pooling if that sends fewer bytes."""
        batch, shape = self._bags(bags)
        vectors = _arrays.output(out, shape, "out", "float32")
        call = self._core.pull_bags(batch, vectors, bool(create), timeout, wire)
        return Rpc(self._worker, call, vectors)

    def update_bags_async(
        self,
        bags: Bags,
        gradients: ArrayLike,
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Takes one optimizer step on each row, given the gradients of the bags' vectors."""
        batch, shape = self._bags(bags)
        gradients = _arrays.floats(gradients, shape, "gradients")
        return Rpc(self._worker, self._core.update_bags(batch, gradients, timeout, wire), None)

    def erase_async(self, keys: ArrayLike, *, timeout: float | None = None) -> Rpc[None]:
        """Removes rows with their optimizer state. Keys that have no row are ignored."""
        return Rpc(self._worker, self._core.erase(_arrays.integers(keys), timeout), None)

    def clear_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Removes all rows, and frees their memory."""
        return Rpc(self._worker, self._core.clear(timeout), None)

    def count_async(self, *, timeout: float | None = None) -> Rpc[int]:
        """Counts the table's rows."""
        return LazyResultRpc(self._worker, *self._core.count(timeout))

    def drop_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Removes the table from the job. All handles to it then raise "not_found"."""
        return Rpc(self._worker, self._core.drop(timeout), None)

    def scan(self, *, timeout: float | None = None) -> Scan:
        """Yields batches of (int64 keys, rows). A row that exists throughout appears once."""
        return scanned(lambda cursor: self._core.scan(cursor, timeout), self._dim)

    pull = blocking(pull_async)
    put = blocking(put_async)
    add = blocking(add_async)
    update = blocking(update_async)
    update_and_pull = blocking(update_and_pull_async)
    pull_bags = blocking(pull_bags_async)
    update_bags = blocking(update_bags_async)
    erase = blocking(erase_async)
    clear = blocking(clear_async)
    count = blocking(count_async)
    drop = blocking(drop_async)

    def _paired(self, keys: ArrayLike, rows: ArrayLike, name: str) -> tuple[_arrays.Array, Rows]:
        keys = _arrays.integers(keys)
        return keys, _arrays.floats(rows, (*keys.shape, self._dim), name)

    def _bags(self, bags: Bags) -> tuple[_arrays.Batch, _arrays.Shape]:
        if not isinstance(bags, Bags):
            raise TypeError(f"bags must be shardwire.Bags, not {type(bags).__name__}")
        return _arrays.batch(bags, self._dim)
