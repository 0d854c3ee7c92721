import functools
import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._arrays import Rows
from .._table import Table
from . import _unsent
from ._lookup import Lookup, joined
from ._table_module import TableModule

# The parameter group keys that cause no warning: "params", "lr", labels, and LR schedulers' state.
_EXPECTED_KEYS = {"params", "lr", "name", "param_names", "initial_lr", "max_lr", "min_lr", "swa_lr"}


def _table_modules(model: torch.nn.Module) -> list[TableModule]:
    modules = (module for module in model.modules() if isinstance(module, TableModule))
    return [module for module in modules if module.stand_in is None and not module._is_read_only]


def _zero_grad(owner: weakref.ref[torch.nn.Module], *args: Any, **kwargs: Any) -> None:
    """Replaces a model's `zero_grad`. `owner` is weak, since a cycle would keep the worker open."""
    model = owner()
    if model is None:
        return
    type(model).zero_grad(model, *args, **kwargs)
    for module in _table_modules(model):
        module._forget_gradients()


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients of a model's Shardwire modules to their tables, which apply them.

    Use it alongside the optimizer of the dense parameters. It has one parameter group for each
    table. A step uses the group's "lr", which a scheduler may change, and which setting
    `Table.learning_rate` changes too. Other options, such as "weight_decay", belong to the table's
    definition, and a step warns if a group has them. With `average`, gradients are divided by the
    number of workers, as DistributedDataParallel does.
    """

    # Makes a GradScaler call `step` even after an overflow, so that workers stay synchronized.
    _step_supports_amp_scaling = True

    def __init__(self, model: torch.nn.Module, *, average: bool = False) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"Optimizer takes the model itself, not a {type(model).__name__}")
        self._modules = _table_modules(model)
        if not self._modules:
            raise ValueError(
                "the model has no Embedding or EmbeddingBag of shardwire.torch that needs this "
                "optimizer. Tables that are in parameters() are updated by your own"
            )
        for module in self._modules:
            _unsent.adopt(module)
        self._worker = self._modules[0].table._worker
        if any(module.table._worker is not self._worker for module in self._modules):
            raise ValueError("the model's tables must all be opened by one worker")
        self._divisor = self._worker.size if average else 1
        if self._divisor == 0:
            raise ValueError("average=True needs a fixed worker count; a standing cluster has none")
        by_name: dict[str, list[TableModule]] = {}
        for module in self._modules:
            by_name.setdefault(module.table.definition.name, []).append(module)
        self._by_table = list(by_name.values())
        groups: list[dict[str, Any]] = []
        for modules in self._by_table:
            proxies = [module._proxy_weight for module in modules]
            groups.append({"params": proxies, "lr": modules[0].table.learning_rate})
        super().__init__(groups, {})
        self._reported_options: set[tuple[str, str]] = set()
        listeners = self._worker._rate_listeners
        listeners.add(weakref.WeakMethod(self._adopt_rate, listeners.discard))
        # Module.zero_grad clears only parameters, so it would leave the tables' gradients behind.
        for part in filter(_table_modules, model.modules()):
            vars(part)["zero_grad"] = functools.partial(_zero_grad, weakref.ref(part))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each table once with the accumulated gradients, and then clears them.

        If any gradient is NaN or infinite, it warns and updates no table.
        If any table is synchronous, it then waits in `Worker.step` for the other workers.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if len(self.param_groups) != len(self._by_table):
            raise ValueError(
                f"this optimizer needs one parameter group per table ({len(self._by_table)}), but "
                f"has {len(self.param_groups)}. Give dense parameters to another optimizer"
            )
        batches = []
        skips = self._has_overflowed() or self._warn_unless_finite()
        for group, modules in zip(self.param_groups, self._by_table, strict=True):
            table = modules[0].table
            self._warn_of_ignored_options(group, table)
            # Bypass `Table.learning_rate`, whose setter also changes the table's other optimizers.
            table._core.set_learning_rate(float(group["lr"]))
            gathered = (
                [] if skips else [entry for each in modules for entry in self._unscaled(each)]
            )
            if len(gathered) == 1:
                batches.append((table, gathered[0][0].batch(), gathered[0][1]))
            elif gathered:
                lookups, gradients = zip(*gathered, strict=True)
                batches.append((table, joined(lookups).batch(), np.concatenate(gradients)))
        self.zero_grad()
        self._worker.update(batches)
        if any(module.table.definition.consistency == "synchronous" for module in self._modules):
            self._worker.step()
        for module in self._modules:
            module._age_prefetches()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the accumulated gradients. The model's `zero_grad` does the same."""
        for module in self._modules:
            module._forget_gradients()

    def _adopt_rate(self, name: str, rate: float) -> None:
        for group, modules in zip(self.param_groups, self._by_table, strict=False):
            if modules[0].table.definition.name == name:
                group["lr"] = rate

    def _warn_of_ignored_options(self, group: dict[str, Any], table: Table) -> None:
        """Warns once per ignored option, unless its value matches the table's own optimizer."""
        name, rule = table.definition.name, table.definition.optimizer
        for key in group.keys() - _EXPECTED_KEYS:
            value = group[key]
            in_effect = {"momentum": 0, "weight_decay": 0, **vars(rule)}.get(key)
            is_in_effect = isinstance(value, int | float) and value == in_effect
            if is_in_effect or (name, key) in self._reported_options:
                continue
            self._reported_options.add((name, key))
            warnings.warn(
                f"{key}={value!r} in the parameter group of table {name!r} has no effect. The "
                f"table is trained by {rule}, of which only lr can change. Choose other options "
                "with Worker.table(optimizer=...)",
                stacklevel=1,
            )

    def _has_overflowed(self) -> bool:
        """Whether a GradScaler has found an overflow, here or on another rank of DDP."""
        if not hasattr(self, "found_inf"):
            return False
        ddp = next(filter(None, (module._ddp_group for module in self._modules)), None)
        if ddp is None:
            return bool(self.found_inf)
        found = torch.tensor([int(bool(self.found_inf))], device=ddp[1])
        torch.distributed.all_reduce(found, group=ddp[0])
        for module in self._modules:  # All ranks' scalers must lower their scale together.
            flag = getattr(module._proxy_weight.grad, "found_inf", None)
            if flag is not None and found:
                flag.fill_(1)
        return bool(found)

    def _warn_unless_finite(self) -> bool:
        """Returns whether it has warned."""
        for module in self._modules:
            anchor = module._proxy_weight.grad
            if anchor is not None and not math.isfinite(anchor.numpy()[0]):
                _unsent.warn_of_skipped_step(module.table.name)
                return True
        return False

    def _unscaled(self, module: TableModule) -> list[tuple[Lookup, Rows]]:
        """Returns unscaled gradients. A GradScaler sets `grad_scale` during a step."""
        if module._proxy_weight.grad is None:
            return []
        scale = float(getattr(self, "grad_scale", None) or 1)
        factor = module._proxy_weight.grad.numpy()[1] / (scale * self._divisor)
        if factor != 1:
            for _, gradients in module._gathered:
                gradients *= factor
        return module._gathered
