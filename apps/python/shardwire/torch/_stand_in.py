"""The parameter through which PyTorch sees a table."""

from __future__ import annotations

import warnings
import weakref
from typing import Any, NoReturn, cast

import torch

from .. import _core
from .._table import Table
from . import _copies, _norms, _steps
from ._gradient import Backward, TableGradient
from ._gradient_view import GradientView
from ._options import Options

# The stand-in is tiny but not zero, so that a penalty on all parameters gives it a gradient, which
# a step then notices.
_VALUE = 2.0**-30
_AUTOGRAD: Any = torch.Tensor.grad

_by_table: weakref.WeakValueDictionary[tuple[int, int], StandIn] = weakref.WeakValueDictionary()


class StandIn(torch.nn.Parameter):
    """Stands for a table in `parameters()`. Its own value means nothing.

    Freezing it freezes the table. Its `grad` has the norm of the table's gradient, and scaling or
    clearing it does the same to the table's. An optimizer that holds it updates the table.

    The gradient that autograd stores for it is only a flag: NaN after an overflow, and otherwise 0.
    DistributedDataParallel averages that like any gradient, so every rank's GradScaler sees it.
    """

    table: Table
    _options: Options
    _gradient: TableGradient
    _history: _steps.History
    _rows: int | None  # How many rows the module had that this table replaces, if any.
    _is_borrowed = False  # Whether it belongs to a deep copy that shares the original's table.
    _view: GradientView
    _arriving: list[tuple[Backward, int]]

    def __new__(cls, table: Table, options: Options) -> StandIn:
        if not hasattr(torch.Tensor, "register_post_accumulate_grad_hook"):
            raise RuntimeError(f"this needs PyTorch 2.1 or later, not {torch.__version__}")
        value = torch.full((1,), _VALUE, dtype=torch.float32, device="cpu")
        self: StandIn = torch.Tensor._make_subclass(cls, value, True)
        self.table, self._options, self._rows = table, options, None
        self._gradient, self._history = TableGradient(table), _steps.History()
        self._arriving = []
        self._view = GradientView.of(self)
        cast(Any, self).register_post_accumulate_grad_hook(StandIn._accumulate)
        _norms.register(self)
        _steps.watch_optimizers()
        return self

    def __init__(self, table: Table, options: Options) -> None:
        pass

    @staticmethod
    def _of(table: Table) -> StandIn:
        """The table's stand-in. Modules that share a table share it, as tied weights do."""
        if not isinstance(table, Table):
            raise TypeError(f"table must be a Table from Worker.table, not {table!r}")
        key = id(table._worker), _core.table_id(table._core)
        if (found := _by_table.get(key)) is None:
            found = _by_table[key] = StandIn(table, Options())
        return found

    def __repr__(self) -> str:  # type: ignore[override]
        frozen = "" if self.requires_grad else ", frozen"
        return f"<stand-in for the Shardwire table {self.table.name!r}{frozen}>"

    def __reduce_ex__(self, _protocol: object) -> NoReturn:
        self.table.__reduce__()

    def __deepcopy__(self, memo: dict[int, Any]) -> StandIn:
        table = memo[id(self.table)] = _copies.copy_table(self.table, self._options, memo)
        copy = memo[id(self)] = StandIn(table, Options(**vars(self._options)))
        copy._options.average &= table is self.table
        copy._rows, copy._is_borrowed = self._rows, table is self.table
        copy._move_like(self)
        copy.requires_grad_(self.requires_grad)
        return copy

    def register_hook(self, hook: Any) -> Any:
        warnings.warn(
            f"a hook on the parameter of table {self.table.name!r} neither sees nor changes its "
            "gradient. Use its grad after backward, or a hook on the module's output",
            stacklevel=2,
        )
        return cast(Any, super()).register_hook(hook)

    def _has_been_written(self) -> bool:
        return not torch.equal(self, torch.full_like(self, _VALUE))

    def _move_like(self, other: torch.Tensor) -> None:
        """Takes the device and the dtype, so that `next(model.parameters())` shows the model's."""
        if other.is_meta or (other.device, other.dtype) == (self.device, self.dtype):
            return
        flag = self._overflow_flag
        self._overflow_flag = None
        self.data = torch.full((1,), _VALUE, dtype=other.dtype, device=other.device)
        self._overflow_flag = None if flag is None else flag.to(other)
        self._view = GradientView.of(self)

    @property
    def _overflow_flag(self) -> torch.Tensor | None:
        flag: torch.Tensor | None = _AUTOGRAD.__get__(self)
        return flag

    @_overflow_flag.setter
    def _overflow_flag(self, flag: torch.Tensor | None) -> None:
        _AUTOGRAD.__set__(self, flag)

    @property
    def grad(self) -> torch.Tensor | None:
        return None if self._overflow_flag is None else self._view

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        if isinstance(value, GradientView) and value.owner() is self:
            self._gradient.scale(value.multiplier)
        # torch.autograd.grad gives zeros for a stand-in, and leaves its real gradient arriving.
        elif value is None or not (value.any() or self._arriving):
            self._clear_gradient(keeps_flag=value is not None)
        else:
            self._refuse("be assigned a tensor")

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def _clear_gradient(self, *, keeps_flag: bool) -> None:
        if not self._gradient.is_empty():
            _steps.note_cleared(self)
        self._gradient.clear()
        self._overflow_flag = torch.zeros_like(self) if keeps_flag else None

    def _refuse(self, action: str) -> NoReturn:
        raise RuntimeError(
            f"the gradient of table {self.table.name!r} cannot {action}. PyTorch sees the table "
            "through a stand-in parameter, whose gradient can only be scaled, clipped, cleared or "
            "measured. To leave it out, skip the parameters that are a shardwire.torch.StandIn"
        )

    def _expect(self, backward: Backward, table_index: int) -> None:
        """Takes a gradient, which counts only if autograd goes on to accumulate into this."""
        self._arriving = [entry for entry in self._arriving if entry[0].pass_id == backward.pass_id]
        self._arriving.append((backward, table_index))

    def _accumulate(self) -> None:
        workers = max(self.table._worker.size, 1) if self._options.average else 1
        for backward, table_index in self._arriving:
            if backward.pass_id == torch._C._current_graph_task_id():
                self._gradient.add(backward, table_index, 1 / workers)
        self._arriving = []
        _steps.note_gradient(self)
