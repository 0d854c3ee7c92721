"""The norm of a table's gradient. Data-parallel ranks must all see the same one."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING

import torch

from .. import _core
from .._profiler import profiled_as

if TYPE_CHECKING:
    from ._stand_in import StandIn

# In order of creation, which is the same on all ranks. Tensors cannot be in a set.
_all: weakref.WeakValueDictionary[int, StandIn] = weakref.WeakValueDictionary()


def register(stand_in: StandIn) -> None:
    _all[id(stand_in)] = stand_in


def replica_count() -> int:
    """How many processes hold a copy of the dense parameters."""
    is_used = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_world_size()) if is_used else 1


def _has_replicas(stand_in: StandIn) -> bool:
    return replica_count() > 1 and stand_in.table._worker.size != 1


def whole_rows(stand_in: StandIn, action: str) -> torch.Tensor:
    """The gradient's values, for an action that needs all of them in this process."""
    if stand_in._gradient.is_shared or _has_replicas(stand_in):
        raise RuntimeError(
            f"the gradient of table {stand_in.table.name!r} cannot {action}, because several ranks "
            "each hold a part of it. Use clip_grad_norm_ with its default 2-norm"
        )
    return torch.from_numpy(stand_in._gradient.own_rows())


def norm(stand_in: StandIn, order: float) -> float:
    if order != 2:
        rows = whole_rows(stand_in, f"give its {order}-norm")
        return float(torch.linalg.vector_norm(rows, order)) if len(rows) else 0.0
    gradient = stand_in._gradient
    if gradient.known_norm is None or (gradient.is_empty() and stand_in._overflow_flag is not None):
        if gradient.is_shared:
            _measure_on_shards(_measured_with(stand_in))
        elif _has_replicas(stand_in):
            _estimate_over_replicas(_measured_with(stand_in))
        else:
            gradient.known_norm = math.sqrt(gradient.own_squared_norm())
    assert gradient.known_norm is not None
    return float(gradient.known_norm)


def _measured_with(stand_in: StandIn) -> list[StandIn]:
    """Clipping reads one parameter after another, so all are measured in one exchange."""
    return [
        other
        for other in list(_all.values())
        if other is stand_in
        or (
            other.table._worker is stand_in.table._worker
            and other._gradient.is_shared == stand_in._gradient.is_shared
            and other._overflow_flag is not None
        )
    ]


@profiled_as("gradient_norm")
def _measure_on_shards(stand_ins: list[StandIn]) -> None:
    for call in [stand_in._gradient.stage() for stand_in in stand_ins]:
        call.finish()
    tables = [stand_in.table._core for stand_in in stand_ins]
    squares = _core.squared_norms(stand_ins[0].table._worker._core, tables)
    for stand_in, square in zip(stand_ins, squares, strict=True):
        stand_in._gradient.known_norm = math.sqrt(square) * abs(stand_in._gradient.step_factor())


def _estimate_over_replicas(stand_ins: list[StandIn]) -> None:
    """Exact if no two ranks have used the same row, and otherwise usually too low."""
    own = [stand_in._gradient.own_squared_norm() for stand_in in stand_ins]
    squares = torch.tensor(own, dtype=torch.float64, device=stand_ins[0].device)
    torch.distributed.all_reduce(squares)
    for stand_in, square in zip(stand_ins, squares.tolist(), strict=True):
        stand_in._gradient.known_norm = math.sqrt(square)


def has_overflowed(stand_in: StandIn) -> bool:
    flag = stand_in._overflow_flag
    return flag is not None and not math.isfinite(flag)


def describe_mismatch(replicas: int) -> str:
    return (
        f"torch.distributed has {replicas} ranks, but this process is the only worker of its "
        "Shardwire job, so each rank would train tables of its own. Start the ranks with torchrun, "
        "mpirun or srun, and call sw.join() in each"
    )
