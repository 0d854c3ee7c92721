"""Updates tables at the step of whichever PyTorch optimizer holds their stand-in parameters."""

from __future__ import annotations

import collections
import functools
import math
import warnings
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from .. import _core
from .._profiler import profiled_as
from . import _norms, _optimizer_state, _pipeline, _stand_in, _unsent
from ._rates import rate_factor, warn_of_ignored_options

if TYPE_CHECKING:
    from .._worker import Worker
    from ._reader import Reader
    from ._stand_in import StandIn

Held = list[tuple["StandIn", dict[str, Any]]]

# A step keeps this many tables' updates on their way. The shards stay busy, and the buffers of
# earlier tables are reused while they are still in the cache.
_UPDATES_AHEAD = 3
_WARN_AFTER_UNSENT = 10


@dataclass
class History:
    """What has happened to a stand-in so far."""

    steps: int = 0
    has_fresh_state: bool = False  # `shard` created its table, and so there is no optimizer state.
    times_unsent: int = 0
    readers: weakref.WeakSet[Reader] = field(default_factory=weakref.WeakSet)


# The weights that `shard` has replaced, by id. An optimizer that holds one was made too early.
replaced_weights: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
_never_stepped: weakref.WeakValueDictionary[int, StandIn] = weakref.WeakValueDictionary()
_inner_optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


@functools.cache
def watch_optimizers() -> None:
    _unsent.before_each_step(torch.compiler.disable(_before_step))


def note_gradient(stand_in: StandIn) -> None:
    if stand_in._history.steps == 0:
        _never_stepped[id(stand_in)] = stand_in


def note_cleared(stand_in: StandIn) -> None:
    # A GradScaler skips its first steps, which overflow.
    if stand_in._history.steps == 0 and not _norms.has_overflowed(stand_in):
        _note_unsent(stand_in)


def _note_unsent(stand_in: StandIn) -> None:
    stand_in._history.times_unsent += 1
    if stand_in._history.times_unsent == _WARN_AFTER_UNSENT:
        warnings.warn(
            f"table {stand_in.table.name!r} gets gradients, but no torch.optim optimizer that "
            "holds its parameter has stepped, so it does not learn. Pass all of model.parameters() "
            "to an optimizer, or freeze the table",
            stacklevel=1,
        )


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
    # ZeroRedundancyOptimizer steps an inner optimizer, whose parameters differ between ranks.
    if isinstance(inner := vars(optimizer).get("optim"), torch.optim.Optimizer):
        _inner_optimizers.add(inner)
    if optimizer in _inner_optimizers:
        return None
    held: Held = []
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if isinstance(parameter, _stand_in.StandIn):
                held.append((parameter, group))
                _never_stepped.pop(id(parameter), None)
            elif id(parameter) in replaced_weights:
                raise RuntimeError(
                    "this optimizer holds an embedding's weight that shardwire.torch.shard has "
                    "since replaced. Make the optimizer after the call of shard"
                )
    while _never_stepped:
        _note_unsent(_never_stepped.popitem()[1])
    if not held:
        return None
    if isinstance(optimizer, torch.optim.LBFGS):
        raise RuntimeError(
            "LBFGS cannot train a Shardwire table; give it the dense parameters only"
        )
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        return _step(optimizer, held)

    def closure_then_step() -> Any:  # Lightning runs the backward pass in the closure.
        loss = closure()
        _step(optimizer, held)
        return loss

    if len(args) > 1:
        return (args[0], closure_then_step, *args[2:]), kwargs
    return args, {**kwargs, "closure": closure_then_step}


def _step(optimizer: torch.optim.Optimizer, held: Held) -> None:
    """Sends the tables' gradients, and removes the stand-ins' so that the optimizer skips them."""
    _optimizer_state.attach(optimizer)
    if held[0][0]._history.steps == 0:
        _warn_if_dense_parameters_diverge(optimizer, held[0][0].table._worker)
    for stand_in, group in held:
        if stand_in._history.steps == 0:
            _check_first_step(stand_in)
            warn_of_ignored_options(optimizer, group, stand_in.table)
        stand_in._history.steps += 1

    # A GradScaler leaves unscaling and skipping to a fused optimizer, and gives it these two.
    scale, found_inf = (
        getattr(optimizer, "grad_scale", None),
        getattr(optimizer, "found_inf", False),
    )
    for stand_in, group in held:
        if scale is not None:
            stand_in._gradient.scale(1 / scale)
        if group.get("maximize"):
            stand_in._gradient.scale(-1.0)
    if found_inf or _warn_unless_finite(held):
        for stand_in, _ in held:
            stand_in._gradient.clear()

    by_worker: dict[Worker, list[tuple[StandIn, float]]] = collections.defaultdict(list)
    factors: dict[int, float] = {}
    for stand_in, group in held:
        if id(group) not in factors:
            factors[id(group)] = rate_factor(optimizer, group)
        by_worker[stand_in.table._worker].append((stand_in, factors[id(group)]))
    for worker, stand_ins in by_worker.items():
        _update(worker, stand_ins)
    for stand_in, _ in held:
        stand_in._overflow_flag = None
    prefetching = filter(None, (stand_in._history.readers for stand_in, _ in held))
    for reader in set().union(*prefetching):
        reader.after_step()


def _warn_unless_finite(held: Held) -> bool:
    """Returns whether it has warned."""
    names = [stand_in.table.name for stand_in, _ in held if not stand_in._gradient.is_finite()]
    if names:
        _unsent.warn_of_skipped_step(names[0])
    return bool(names)


def _warn_if_dense_parameters_diverge(optimizer: torch.optim.Optimizer, worker: Worker) -> None:
    if worker.size <= 1 or _norms.replica_count() > 1:
        return
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    if any(
        each.grad is not None for each in parameters if not isinstance(each, _stand_in.StandIn)
    ) and not any(calls.call == "all_reduce" for calls in worker.statistics().calls):
        warnings.warn(
            f"the {worker.size} workers share the tables, but each trains dense parameters of its "
            "own. Call init_process_group, and wrap the model in DistributedDataParallel",
            stacklevel=1,
        )


def _check_first_step(stand_in: StandIn) -> None:
    table, replicas = stand_in.table, _norms.replica_count()
    if replicas > 1 and table._worker.size == 1 and stand_in._history.has_fresh_state:
        raise RuntimeError(_norms.describe_mismatch(replicas))
    if stand_in._has_been_written():
        warnings.warn(
            f"the parameter of table {table.name!r} has been written to, which does not change its "
            "rows. Initialise weights before shard, or use the module's `table`",
            stacklevel=1,
        )
    flag = stand_in._overflow_flag
    if flag is not None and math.isfinite(value := float(flag)) and value != 0:
        warnings.warn(
            f"the loss uses the parameter of table {table.name!r} directly, perhaps in a penalty "
            "on all parameters. That has no effect on the table. Penalise the looked-up vectors, "
            "or use Sgd(weight_decay=...)",
            stacklevel=1,
        )


@profiled_as("update")
def _update(worker: Worker, stand_ins: list[tuple[StandIn, float]]) -> None:
    waits = not _pipeline.defers_updates(worker)
    calls: collections.deque[_core.Call] = collections.deque()
    staged: list[tuple[StandIn, float]] = []
    must_step = False
    for stand_in, factor in stand_ins:
        table, gradient = stand_in.table, stand_in._gradient
        is_synchronous = table.definition.consistency == "synchronous"
        must_step |= is_synchronous and stand_in.requires_grad  # The other workers wait for it.
        if gradient.is_empty():
            continue
        if is_synchronous:
            calls.append(gradient.stage())
            staged.append((stand_in, table.learning_rate * factor))
        else:
            calls.append(gradient.send(table.learning_rate * factor))
        if waits and len(calls) > _UPDATES_AHEAD:
            calls.popleft().finish()
    while waits and calls:
        calls.popleft().finish()
    calls.clear()  # A write goes on without its call, and the next flush reports any failure.
    if must_step or staged:
        worker._steps += 1
        listed = [(each.table._core, rate, each._gradient.step_factor()) for each, rate in staged]
        step = _core.step_tables(worker._core, listed)
        # If this fails, the gradients stay staged with their factors, for a retry or a zero_grad.
        if waits or any(factor != 1 for _, _, factor in listed):
            step.finish()
        for stand_in, _ in staged:
            stand_in._gradient.mark_applied()
