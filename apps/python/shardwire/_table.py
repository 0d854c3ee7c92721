from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _core, _parquet
from ._arrays import Array, Bags, Rows, Wire
from ._mirror import Mirror, MirrorDtype
from ._profiler import profiled
from ._readable import ReadableTable, Scan, ScanWithState
from ._rpc import LazyResultRpc, Rpc, blocking

if TYPE_CHECKING:
    from ._worker import Worker


class Table(ReadableTable):
    """A sharded table, from `Worker.table`. Any thread may use it.

    Keys are arrays of 64-bit integers of any shape, in any order, and may repeat. Rows have the
    shape `(*keys.shape, dim)`. The table's initializer creates a row when its key is first used.
    One worker's calls on a table take effect in the order issued.
    """

    __slots__ = ("__weakref__", "_core", "_worker")

    def __init__(self, worker: Worker, core: _core.Table) -> None:
        super().__init__(core.definition())
        self._worker = worker
        self._core = core

    def __reduce__(self) -> NoReturn:
        self._worker.__reduce__()

    def __repr__(self) -> str:
        definition = self._definition
        facts = [repr(self.name), f"dim={self._dim}", f"optimizer={definition.optimizer}"]
        if definition.consistency == "synchronous":
            facts.append("synchronous")
        if definition.dtype != "float32":
            facts.append(definition.dtype)
        facts += [str(policy) for policy in (definition.admit, definition.evict) if policy]
        if definition.storage == "files":
            facts.append("in files")
        if self._worker.namespace:
            facts.append(f"namespace={self._worker.namespace!r}")
        return f"<shardwire.Table {', '.join(facts)}>"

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

    def mirror(self, dtype: MirrorDtype = "float32", *, timeout: float | None = None) -> Mirror:
        """Copies the rows into this process, and keeps them fresh. It outlives the worker."""
        return Mirror(_core.Mirror.of_table(self._core, dtype, timeout), self.name, dtype)

    @profiled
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

    @profiled
    def put_async(
        self,
        keys: ArrayLike,
        rows: ArrayLike,
        *,
        optimizer_state: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> Rpc[None]:
        """Overwrites rows. If a key repeats, its last row wins.

        The rows keep their optimizer state, unless `optimizer_state` gives it as `scan` does.
        """
        keys, rows = self._paired(keys, rows, "rows")
        if optimizer_state is None:
            return Rpc(self._worker, self._core.put(keys, rows, timeout), None)
        shape = (*keys.shape, self._state_width(True))
        both = np.concatenate([rows, _arrays.floats(optimizer_state, shape, "optimizer_state")], -1)
        return Rpc(self._worker, self._core.put_with_optimizer_state(keys, both, timeout), None)

    @profiled
    def add_async(
        self, keys: ArrayLike, deltas: ArrayLike, *, timeout: float | None = None
    ) -> Rpc[None]:
        """Adds `deltas` to rows, bypassing the optimizer."""
        call = self._core.add(*self._paired(keys, deltas, "deltas"), timeout)
        return Rpc(self._worker, call, None)

    @profiled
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

    @profiled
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

    @profiled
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
        batch, shape = _arrays.bags(bags, self._dim)
        vectors = _arrays.output(out, shape, "out", "float32")
        call = self._core.pull_bags(batch, vectors, bool(create), timeout, wire)
        return Rpc(self._worker, call, vectors)

    @profiled
    def update_bags_async(
        self,
        bags: Bags,
        gradients: ArrayLike,
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Takes one optimizer step on each row, given the gradients of the bags' vectors."""
        batch, shape = _arrays.bags(bags, self._dim)
        gradients = _arrays.floats(gradients, shape, "gradients")
        return Rpc(self._worker, self._core.update_bags(batch, gradients, timeout, wire), None)

    @profiled
    def erase_async(self, keys: ArrayLike, *, timeout: float | None = None) -> Rpc[None]:
        """Removes rows with their optimizer state. Keys that have no row are ignored."""
        return Rpc(self._worker, self._core.erase(_arrays.integers(keys), timeout), None)

    @profiled
    def clear_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Removes all rows, and frees their memory."""
        return Rpc(self._worker, self._core.clear(timeout), None)

    @profiled
    def count_async(self, *, timeout: float | None = None) -> Rpc[int]:
        """Counts the table's rows."""
        return LazyResultRpc(self._worker, *self._core.count(timeout))

    @profiled
    def drop_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Removes the table from the job. All handles to it then raise "not_found"."""
        return Rpc(self._worker, self._core.drop(timeout), None)

    @overload
    def scan(
        self, *, optimizer_state: Literal[False] = False, timeout: float | None = None
    ) -> Scan: ...
    @overload
    def scan(
        self, *, optimizer_state: Literal[True], timeout: float | None = None
    ) -> ScanWithState: ...
    def scan(
        self, *, optimizer_state: bool = False, timeout: float | None = None
    ) -> Iterator[tuple[Array, ...]]:
        """Yields batches of (int64 keys, rows). A row that exists throughout appears once.

        With `optimizer_state`, each batch has a third array: the rows' optimizer state.
        """
        wanted = bool(optimizer_state)
        return self._scan(lambda cursor: self._core.scan(cursor, wanted, timeout), wanted)

    def to_parquet(self, path: _parquet.Path, *, optimizer_state: bool = False) -> int:
        """Writes the columns "key", "row" and, if asked for, "optimizer_state". Needs pyarrow.

        Returns the number of rows.
        """
        batches = self.scan(optimizer_state=True) if optimizer_state else self.scan()
        return _parquet.write(path, batches, self._parquet_layout(optimizer_state))

    def put_parquet(
        self,
        path: _parquet.Path,
        *,
        keys: str = "key",
        rows: str | Sequence[str] = "row",
        optimizer_state: bool = False,
    ) -> int:
        """Puts the rows of a Parquet file, or of a folder of them, and returns their number.

        `keys` names a column of integers, or of text that `keys_of` then hashes. `rows` names a
        column of lists, or several columns of numbers. All files are checked before any row is put.
        """
        layout = self._parquet_layout(optimizer_state)
        read = functools.partial(_parquet.read, path, keys, rows, layout)
        count = sum(len(batch[0]) for batch in read())
        for batch_keys, batch_rows, state in read():
            self.put(batch_keys, batch_rows, optimizer_state=state)
        return count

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
