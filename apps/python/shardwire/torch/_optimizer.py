from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ._lookup import joined
from ._table_module import TableModule


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients that a model's Shardwire modules have gathered. Their tables apply them.

    Use it beside the optimizer of the dense parameters. It has one parameter group for each
    table, whose "lr" a scheduler may change. With `average`, gradients are divided by the number
    of workers, as DistributedDataParallel does with dense ones.
    """

    def __init__(self, model: torch.nn.Module, *, average: bool = False) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"it takes the model itself, not a {type(model).__name__}")
        modules = [module for module in model.modules() if isinstance(module, TableModule)]
        if not modules:
            raise ValueError("the model has no Embedding or EmbeddingBag of shardwire.torch")
        self._worker = modules[0].table._worker
        if any(module.table._worker is not self._worker for module in modules):
            raise ValueError("the model's tables must all be opened by one worker")
        self._average = average
        self._sharers: dict[str, list[TableModule]] = {}
        for module in modules:
            self._sharers.setdefault(module.table.definition.name, []).append(module)
        self._synchronous = [
            module for module in modules if module.table.definition.consistency == "synchronous"
        ]
        groups = [
            {"params": [first._anchor], "lr": first.table.learning_rate, "table": name}
            for name, (first, *_) in self._sharers.items()
        ]
        super().__init__(groups, {})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Makes one update of each table from all that was gathered, and forgets that.

        If any table is synchronous, it then waits in `Worker.step` for the other workers.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        batches = []
        for group in self.param_groups:
            sharers = self._sharers[group["table"]]
            table = sharers[0].table
            table.learning_rate = group["lr"]
            gathered = [entry for module in sharers for entry in module._gathered]
            if not gathered:
                continue
            lookup, gradients = gathered[0]
            if len(gathered) > 1:
                lookup = joined([lookup for lookup, _ in gathered])
                gradients = np.concatenate([gradients for _, gradients in gathered])
            if self._average and self._worker.size > 1:
                gradients /= self._worker.size
            batches.append((table, lookup.batch(), gradients))
        self.zero_grad()
        self._worker.update(batches)
        if self._synchronous:
            self._worker.step()
            for module in self._synchronous:
                module._prefetch_again()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets what was gathered since the last step."""
        for sharers in self._sharers.values():
            for module in sharers:
                module._gathered.clear()
