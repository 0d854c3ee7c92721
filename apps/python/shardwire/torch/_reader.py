"""The forward and backward passes of a module that has stand-in parameters."""

from __future__ import annotations

import collections
import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .. import _core
from .._arrays import Array
from .._profiler import profiled, profiled_as
from . import _staging
from ._gradient import Backward
from ._stand_in import StandIn

_MAX_PREFETCHES = 8
_MAX_PREFETCH_AGE = 4  # In steps.
_WARN_AFTER_UNUSED = 8
_NOTHING, _EXISTING_ROWS, _CREATING_ROWS = range(3)  # What to fetch from a table.


class Feature(NamedTuple):
    """One feature's bags, and where their vectors go in the flat output."""

    table_index: int
    keys: Array
    starts: Array | None  # None makes each key a bag.
    weights: Array | None
    is_mean: bool
    first: int
    stride: int


@dataclass
class _Prefetch:
    lookup: _core.Lookup
    fetched_under: list[tuple[int, int, int] | None]  # By table, what its rows depend on.
    age: int = 0


def refuse_tracing() -> None:
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
        raise RuntimeError("a Shardwire module cannot be traced: its rows would become constants")


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[_core.Lookup, torch.Tensor, torch.device], *stand_ins: StandIn
    ) -> torch.Tensor:
        ctx.lookup, vectors, device = call
        ctx.stand_ins = stand_ins
        return _staging.to_device(vectors, device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        backward = Backward(ctx.lookup, gradients[0].detach())
        flags: list[torch.Tensor | None] = [None]
        for index, stand_in in enumerate(ctx.stand_ins):
            if is_wanted := ctx.needs_input_grad[1 + index]:
                stand_in._expect(backward, index)
            flags.append(backward.overflow.to(stand_in) if is_wanted else None)
        return tuple(flags)


class Reader:
    """Reads the vectors of features from some tables, and keeps their prefetched rows."""

    def __init__(self, stand_ins: Sequence[StandIn]) -> None:
        self._stand_ins = tuple(stand_ins)
        self._tables = [stand_in.table._core for stand_in in stand_ins]
        self._is_synchronous = [
            each.table.definition.consistency == "synchronous" for each in stand_ins
        ]
        self._prefetched: collections.deque[_Prefetch] = collections.deque(maxlen=_MAX_PREFETCHES)
        self._unused_prefetches: int | None = 0  # None once any has been used.
        self._is_training = True

    def __deepcopy__(self, memo: dict[int, Any]) -> Reader:
        return Reader(copy.deepcopy(self._stand_ins, memo))

    @profiled_as("lookup")
    def read(
        self, features: list[Feature], shape: Sequence[int], device: torch.device, is_training: bool
    ) -> torch.Tensor:
        refuse_tracing()
        self._is_training = is_training
        given: list[Any] = features
        lookup = self._take_prefetched(given) or _core.Lookup.of(self._tables, given)
        vectors = _staging.host_tensor(shape, device)
        lookup.read(self._fetches(), vectors.numpy())
        apply: Any = _Read.apply
        result: torch.Tensor = apply((lookup, vectors, device), *self._stand_ins)
        return result

    @profiled
    def prefetch(self, features: list[Feature], is_training: bool) -> None:
        self._is_training = is_training
        given: list[Any] = features
        prefetch = _Prefetch(_core.Lookup.of(self._tables, given), [None] * len(self._tables))
        self._refresh(prefetch, awaits_step=True)
        self._prefetched.append(prefetch)
        for stand_in in self._stand_ins:
            stand_in._history.readers.add(self)
        if self._unused_prefetches is not None:
            self._unused_prefetches += 1
            if self._unused_prefetches == _WARN_AFTER_UNUSED + _MAX_PREFETCHES:
                warnings.warn(
                    "no call has used the rows prefetched from table "
                    f"{self._stand_ins[0].table.name!r}. Give prefetch the arguments of forward",
                    stacklevel=1,
                )

    def after_step(self) -> None:
        """Drops old prefetches, and requests the rows that the step has made stale."""
        for prefetch in self._prefetched:
            prefetch.age += 1
        while self._prefetched and self._prefetched[0].age > _MAX_PREFETCH_AGE:
            self._prefetched.popleft()
        for prefetch in self._prefetched:
            self._refresh(prefetch)

    def _fetches(self) -> list[int]:
        creates = (self._is_training and each.requires_grad for each in self._stand_ins)
        return [_CREATING_ROWS if create else _EXISTING_ROWS for create in creates]

    def _refresh(self, prefetch: _Prefetch, awaits_step: bool = False) -> None:
        """Pulls the tables whose rows are missing or stale."""
        fetches = self._fetches()
        for index, stand_in in enumerate(self._stand_ins):
            worker, is_synchronous = stand_in.table._worker, self._is_synchronous[index]
            conditions = fetches[index], worker._loads, worker._steps if is_synchronous else 0
            would_go_stale = awaits_step and is_synchronous and fetches[index] == _CREATING_ROWS
            if would_go_stale or prefetch.fetched_under[index] == conditions:
                fetches[index] = _NOTHING
            else:
                prefetch.fetched_under[index] = conditions
        prefetch.lookup.prefetch(fetches)

    def _take_prefetched(self, features: list[Any]) -> _core.Lookup | None:
        for index, prefetch in enumerate(self._prefetched):
            if prefetch.lookup.has(features):
                for _ in range(index + 1):  # Also drop earlier prefetches, which were skipped.
                    self._prefetched.popleft()
                self._refresh(prefetch)
                self._unused_prefetches = None
                return prefetch.lookup
        return None
