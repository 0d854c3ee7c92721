"""A table's gradient between the backward pass and the optimizer's step."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from .. import _core
from .._arrays import Array
from .._table import Table
from ._staging import HostCopy

# A tensor on a GPU stays there until the factor is needed, since reading it waits for the device.
Factor = float | torch.Tensor


class Backward:
    """The gradient of one lookup's vectors, which all its tables share."""

    def __init__(self, lookup: _core.Lookup, gradient: torch.Tensor) -> None:
        self.lookup = lookup
        self.pass_id = torch._C._current_graph_task_id()
        gradient = gradient.to_dense().float().contiguous()
        # NaN if any value is not finite, and otherwise 0.
        self.overflow = gradient.sum().mul_(0).reshape(1)
        # Autograd or the caller may change the gradient while a side stream copies it.
        self._copy = HostCopy(gradient.clone() if gradient.is_cuda else gradient)
        self._is_finite = math.isfinite(self.overflow) if gradient.is_cpu else None
        self._version = self._copy.tensor()._version if gradient.is_cpu else None
        self._vectors: Array | None = None

    def is_finite(self) -> bool:
        if self._is_finite is None:
            self._is_finite = math.isfinite(self._copy.tensor().sum())
        return self._is_finite

    def vectors(self) -> Array:
        if self._version not in (None, self._copy.tensor()._version):
            raise RuntimeError(
                "a gradient that was passed to backward() has changed before the step"
            )
        if self._vectors is None:
            self._vectors = self._copy.array()
        return self._vectors


@dataclass
class _Term:
    backward: Backward
    table_index: int
    factor: Factor


class TableGradient:
    """The sum of three parts, each with a factor that scaling multiplies.

    Terms are gradients of pooled vectors. They are spread to rows as late as possible, so that a
    step can do that for one table while the shards update another. Rows are only needed earlier to
    take a norm or to clamp. A synchronous table's rows are then staged on the shards, which sum
    them over the workers.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._is_shared = table.definition.consistency == "synchronous" and table._worker.size > 1
        self._reset()

    def _reset(self) -> None:
        self._terms: list[_Term] = []
        self._rows = _core.Gradient.of(self._table._core)
        self._rows_factor: Factor | None = None  # None while there are no rows.
        self._staged_factor: Factor | None = None
        self._is_finite = True  # Of the terms that have become rows.
        self.known_norm: Factor | None = 0.0  # Over all workers that share the gradient.

    @property
    def is_shared(self) -> bool:
        """Whether the shards sum this gradient with other workers'."""
        return self._is_shared

    def is_empty(self) -> bool:
        return not self._terms and self._rows_factor is None and self._staged_factor is None

    def add(self, backward: Backward, table_index: int, factor: float) -> None:
        self._terms.append(_Term(backward, table_index, factor))
        self.known_norm = None

    def scale(self, factor: Factor) -> None:
        if isinstance(factor, torch.Tensor):
            factor = float(factor) if factor.is_cpu else factor.detach().float().reshape(())
        for term in self._terms:
            term.factor = term.factor * factor
        if self._rows_factor is not None:
            self._rows_factor = self._rows_factor * factor
        if self._staged_factor is not None:
            self._staged_factor = self._staged_factor * factor
        if self.known_norm is not None:
            size = factor.abs() if isinstance(factor, torch.Tensor) else abs(factor)
            self.known_norm = self.known_norm * size

    def clear(self) -> None:
        if self._staged_factor is not None:
            _core.discard_staged(self._table._core)
        if not self.is_empty():
            self._reset()

    def is_finite(self) -> bool:
        factors = (self._rows_factor, self._staged_factor, *(term.factor for term in self._terms))
        return (
            self._is_finite
            and all(term.backward.is_finite() for term in self._terms)
            and all(factor is None or math.isfinite(factor) for factor in factors)
        )

    def _spread(self) -> None:
        """Turns all terms into rows, and applies the factors."""
        if self._rows_factor is not None and (factor := float(self._rows_factor)) != 1:
            with np.errstate(all="ignore"):
                self._rows.rows()[:] *= np.float32(factor)
        self._rows_factor = 1.0
        while self._terms:
            backward, table_index, term_factor = vars(self._terms[0]).values()
            self._rows.add(backward.lookup, table_index, backward.vectors(), float(term_factor))
            self._is_finite &= backward.is_finite()
            del self._terms[0]

    def own_rows(self) -> Array:
        """This worker's rows, flat, to read or to change."""
        self._spread()
        self.known_norm = None
        return self._rows.rows()

    def own_squared_norm(self) -> float:
        self._spread()
        return self._rows.squared_norm()

    def stage(self) -> _core.Call:
        """Sends a synchronous table what it does not have yet."""
        if self._staged_factor is not None and float(self._staged_factor) == 0:
            _core.discard_staged(self._table._core)
            self._staged_factor = None
        later_factor = 1.0 if self._staged_factor is None else float(self._staged_factor)
        if self._rows_factor is not None:  # The step multiplies all that is staged.
            self._rows_factor = self._rows_factor / later_factor
        for term in self._terms:
            term.factor = term.factor / later_factor
        self._spread()
        self._rows_factor, self._staged_factor = None, later_factor
        return self._rows.send(0.0)

    def step_factor(self) -> float:
        assert self._staged_factor is not None
        return float(self._staged_factor)

    def send(self, learning_rate: float) -> _core.Call:
        """Starts an asynchronous table's update."""
        self._spread()
        call = self._rows.send(learning_rate)
        self.mark_applied()
        return call

    def mark_applied(self) -> None:
        self._reset()
