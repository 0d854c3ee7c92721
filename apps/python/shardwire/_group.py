from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _core
from ._arrays import Array, Wire
from ._profiler import profiled
from ._rpc import Rpc, blocking

if TYPE_CHECKING:
    from ._worker import Worker

Op = Literal["sum", "product", "min", "max", "average"]

_TYPES = ("float32", "float64", "bfloat16", "float16", "int32", "int64")


def _typed(given: ArrayLike, name: str, *, written: bool) -> tuple[Array, str]:
    array, type_name = _arrays.elements(given, name, written=written)
    if type_name in _TYPES:
        return array, type_name
    if array.itemsize == 1:
        return array.view(np.uint8), "bytes"
    raise TypeError(f"{name} must be bytes or of type {', '.join(_TYPES)}, not {type_name}")


def _input(given: ArrayLike, name: str) -> tuple[Array, str]:
    return _typed(given, name, written=False)


def _output(given: ArrayLike, name: str) -> tuple[Array, str]:
    return _typed(given, name, written=True)


class Group:
    """Workers that run collectives, from `Worker.world` or `Worker.group`. Any thread may use it.

    A member's group rank is its index in `ranks`. All members must make the same calls in the same
    order. Calls work in place on arrays and tensors of any shape, treated as flat. If members
    disagree, or one times out or dies, the call fails for all that have not finished it.
    """

    __slots__ = ("__weakref__", "_core", "_worker")

    def __init__(self, worker: Worker, core: _core.Group) -> None:
        self._worker = worker
        self._core = core

    def __reduce__(self) -> NoReturn:
        self._worker.__reduce__()

    @property
    def ranks(self) -> list[int]:
        """The members' ranks in the job, indexed by group rank."""
        return self._core.ranks()

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self.ranks)

    @property
    def group_rank(self) -> int:
        """This worker's index in `ranks`."""
        return self._core.group_rank()

    @property
    def place(self) -> int:
        """An older name for `group_rank`."""
        return self.group_rank

    def block(self, count: int, place: int) -> slice:
        """The slice of `count` elements for group rank `place`. Lower ranks get any remainder."""
        if count < 0 or not 0 <= place < self.size:
            raise ValueError(
                f"{count} elements over {self.size} members have no block for group rank {place}"
            )
        return slice(*self._core.block(count, place))

    @profiled
    def all_reduce_async(
        self,
        values: ArrayLike,
        op: Op = "sum",
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Reduces `values` across the group in place. All members get bit-identical results."""
        call = self._core.all_reduce(_output(values, "values"), op, timeout, wire)
        return Rpc(self._worker, call, None)

    @profiled
    def reduce_scatter_async(
        self,
        values: ArrayLike,
        op: Op = "sum",
        *,
        out: ArrayLike | None = None,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Reduces `values`, and gives each member its `block`: in `out`, or else in place."""
        if out is None:
            call = self._core.reduce_scatter_in_place(_output(values, "values"), op, timeout, wire)
        else:
            call = self._core.reduce_scatter(
                _input(values, "values"), _output(out, "out"), op, timeout, wire
            )
        return Rpc(self._worker, call, None)

    @profiled
    def all_gather_async(
        self,
        block: ArrayLike,
        out: ArrayLike,
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Gathers every member's `block` into `out`, in the order of their group ranks."""
        call = self._core.all_gather(_input(block, "block"), _output(out, "out"), timeout, wire)
        return Rpc(self._worker, call, None)

    @profiled
    def broadcast_async(
        self,
        values: ArrayLike,
        root: int,
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Copies `values` from the member with group rank `root` to all the others."""
        call = self._core.broadcast(_output(values, "values"), root, timeout, wire)
        return Rpc(self._worker, call, None)

    @profiled
    def reduce_async(
        self,
        values: ArrayLike,
        root: int,
        op: Op = "sum",
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Reduces `values` into the member with group rank `root`. Only its values change."""
        call = self._core.reduce(_output(values, "values"), root, op, timeout, wire)
        return Rpc(self._worker, call, None)

    @profiled
    def all_to_all_async(
        self,
        values: ArrayLike,
        send_counts: Sequence[int],
        out: ArrayLike,
        receive_counts: Sequence[int],
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Sends the next `send_counts[r]` values to group rank r, and gets `receive_counts[r]`."""
        call = self._core.all_to_all(
            _input(values, "values"),
            send_counts,
            _output(out, "out"),
            receive_counts,
            timeout,
            wire,
        )
        return Rpc(self._worker, call, None)

    @profiled
    def send_async(
        self, values: ArrayLike, to: int, *, timeout: float | None = None, wire: Wire | None = None
    ) -> Rpc[None]:
        """Sends to group rank `to`. Does not finish until that member has called `receive`."""
        return Rpc(self._worker, self._core.send(_input(values, "values"), to, timeout, wire), None)

    @profiled
    def receive_async(
        self, out: ArrayLike, source: int, *, timeout: float | None = None, wire: Wire | None = None
    ) -> Rpc[None]:
        """Receives from group rank `source`. The nth receive matches its nth send to this rank."""
        call = self._core.receive(_output(out, "out"), source, timeout, wire)
        return Rpc(self._worker, call, None)

    @profiled
    def barrier_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Waits for all members. Unlike `Worker.barrier`, it does not wait for table writes."""
        return Rpc(self._worker, self._core.barrier(timeout), None)

    all_reduce = blocking(all_reduce_async)
    reduce_scatter = blocking(reduce_scatter_async)
    all_gather = blocking(all_gather_async)
    broadcast = blocking(broadcast_async)
    reduce = blocking(reduce_async)
    all_to_all = blocking(all_to_all_async)
    send = blocking(send_async)
    receive = blocking(receive_async)
    barrier = blocking(barrier_async)
