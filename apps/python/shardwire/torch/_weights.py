"""The module that takes the place of an embedding's weight."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .._table import Table
from . import _state_dict
from ._stand_in import StandIn

Module = TypeVar("Module", bound="TableWeights")


class TableWeights(torch.nn.Module):
    """Holds a table and, unless `stand_in` is None, its parameter and its `state_dict` entries."""

    stand_in: StandIn | None

    def __init__(self, table: Table, has_parameter: bool) -> None:
        if not isinstance(table, Table):
            raise TypeError(f"table must be a Table from Worker.table, not {table!r}")
        super().__init__()
        self.stand_in = StandIn.of(table) if has_parameter else None
        self.table = table if self.stand_in is None else self.stand_in.table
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
        if self.stand_in is not None and self.stand_in.rows and not self.stand_in.history.steps:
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
            self.stand_in.move_like(converted)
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
        names = () if self.stand_in is None else _state_dict.NAMES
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
