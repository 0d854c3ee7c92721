"""The module that takes the place of an embedding's weight."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch

from .._table import Table
from . import _state_dict
from ._local_reader import LocalReader, ReadOnlyTable
from ._reader import Reader
from ._stand_in import StandIn

AnyTable = Table | ReadOnlyTable
Module = TypeVar("Module", bound="TableWeights")


def check_is_table(table: object) -> None:
    if not isinstance(table, AnyTable):
        raise TypeError(
            f"table must be a Table from Worker.table, a Mirror or a SavedTable, not {table!r}"
        )


class TableWeights(torch.nn.Module):
    """Holds a table and, unless `stand_in` is None, its parameter and its `state_dict` entries."""

    stand_in: StandIn | None

    def __init__(self, table: AnyTable, has_parameter: bool) -> None:
        check_is_table(table)
        super().__init__()
        self._is_read_only = not isinstance(table, Table)
        self.stand_in = StandIn._of(table) if has_parameter and isinstance(table, Table) else None
        # Only code that trains uses more of it than a read-only table has.
        self.table = cast(Table, table) if self.stand_in is None else self.stand_in.table
        self.embedding_dim = table.dim
        self._dtype = torch.float32

    def __getattr__(self, name: str) -> Any:
        if name == "weight" and name not in self._parameters | self._buffers | self._modules:
            raise AttributeError(
                f"{self} has no weight, because its rows are in a table. Initialise and tie "
                "weights before shard, and use the module's `table` to read or write rows"
            )
        return super().__getattr__(name)

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"

    def apply(self: Module, fn: Callable[[torch.nn.Module], None]) -> Module:
        if self.stand_in is not None and self.stand_in._rows and not self.stand_in._history.steps:
            warnings.warn(
                f"apply cannot initialise table {self.table.name!r}. Do that before shard",
                stacklevel=1,
            )
        return super().apply(fn)

    def _apply(
        self: Module, fn: Callable[[torch.Tensor], torch.Tensor], *_: Any, **__: Any
    ) -> Module:
        """Called by `to`, `half` and the like. Rows keep their dtype, and results are converted."""
        device = "cpu" if self.stand_in is None else self.stand_in.device
        converted = fn(torch.empty(0, dtype=self._dtype, device=device))
        self._dtype = converted.dtype
        if self.stand_in is not None:
            self.stand_in._move_like(converted)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.pop(prefix + "stand_in", None)
        if self.stand_in is not None and not _state_dict.omits_tables.get():
            for name, value in _state_dict.entries_of(self.stand_in).items():
                destination[prefix + name] = value

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # A read-only table ignores its entries, so that it takes the trained model's state_dict.
        names = _state_dict.NAMES if self.stand_in is not None or self._is_read_only else ()
        entries = {name: state_dict[prefix + name] for name in names if prefix + name in state_dict}
        own_keys = {prefix + name for name in entries}
        others = {key: value for key, value in state_dict.items() if key not in own_keys}
        super()._load_from_state_dict(
            others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if self.stand_in is None:
            return
        if prefix + "stand_in" in missing_keys:
            missing_keys.remove(prefix + "stand_in")
        if entries:
            try:
                _state_dict.restore(self.stand_in, entries)
            except ValueError as error:
                error_msgs.append(f"cannot restore table {self.table.name!r}: {error}")
        elif not _state_dict.omits_tables.get():
            missing_keys.append(prefix + "weight")


def reader_of(weights: Sequence[TableWeights]) -> Reader | LocalReader:
    """Each must have a stand-in, or be read-only."""
    stand_ins = [each.stand_in for each in weights if each.stand_in is not None]
    if not stand_ins:
        return LocalReader([cast(ReadOnlyTable, each.table) for each in weights])
    if len(stand_ins) != len(weights):
        raise TypeError("a collection's tables must all be live, or all be read-only")
    return Reader(stand_ins)
