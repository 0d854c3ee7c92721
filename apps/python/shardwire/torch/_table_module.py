"""What the modules share: pulling, prefetching, and gathering gradients through autograd."""

import collections
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from .._arrays import Rows
from .._rpc import Rpc
from .._table import Table
from ._lookup import Lookup

Module = TypeVar("Module", bound="TableModule")

_MOST_PREFETCHES = 4
_SUSPECT_BACKWARDS = 1000
_IMPORT_FLOATS = 1 << 22


class _Pull(torch.autograd.Function):
    """`anchor` needs a gradient, so that backward comes here though no parameter lies behind."""

    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, module: "TableModule", lookup: Lookup, rows: Rows
    ) -> torch.Tensor:
        ctx.module, ctx.lookup = module, lookup
        return torch.from_numpy(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, ...]:
        ctx.module._gather(ctx.lookup, gradients[0])
        return None, None, None, None


class TableModule(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None, freeze: bool) -> None:
        if not isinstance(table, Table):
            raise TypeError(f"table must come from Worker.table, and not be {table!r}")
        super().__init__()
        self.table = table
        self.embedding_dim = table.definition.dim
        self.padding_idx = padding_idx
        self.freeze = freeze
        self._anchor = torch.zeros(0, requires_grad=True, device="cpu")
        self._gathered: list[tuple[Lookup, Rows]] = []
        self._prefetched: collections.deque[tuple[Lookup, bool, Rpc[Rows]]]
        self._prefetched = collections.deque(maxlen=_MOST_PREFETCHES)

    @classmethod
    def from_pretrained(
        cls: type[Module],
        table: Table,
        embeddings: torch.Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        **arguments: Any,
    ) -> Module:
        """Stores `embeddings[i]` under the key i. All workers call it, and rank 0's count."""
        if padding_idx is not None and padding_idx < 0:
            padding_idx += len(embeddings)
        module = cls(table, padding_idx=padding_idx, freeze=freeze, **arguments)
        embeddings = torch.as_tensor(embeddings)
        if embeddings.shape[1:] != (module.embedding_dim,):
            raise ValueError(
                f"embeddings must have rows of {module.embedding_dim}, "
                f"not the shape {tuple(embeddings.shape)}"
            )
        worker = table._worker
        if worker.rank == 0 or worker.size == 0:
            count = _IMPORT_FLOATS // module.embedding_dim
            for first in range(0, len(embeddings), count):
                rows = embeddings[first : first + count].cpu()
                table.put(np.arange(first, first + len(rows)), rows)
        if worker.size > 1:
            worker.barrier("from_pretrained")
        return module

    def extra_repr(self) -> str:
        return f"{self.table.definition.name!r}, {self.embedding_dim}"

    def _creates(self) -> bool:
        return self.training and not self.freeze

    def _prefetch(self, lookup: Lookup) -> None:
        create = self._creates()
        self._prefetched.append((lookup, create, lookup.start(self.table, create)))

    def _prefetch_again(self) -> None:
        for index, (lookup, create, _) in enumerate(list(self._prefetched)):
            self._prefetched[index] = lookup, create, lookup.start(self.table, create)

    def _rows(self, lookup: Lookup) -> Rows:
        for index, (other, create, rpc) in enumerate(self._prefetched):
            if create == self._creates() and lookup.is_same_as(other):
                for _ in range(index + 1):  # Those before it were passed over.
                    self._prefetched.popleft()
                return rpc.wait()
        return lookup.start(self.table, self._creates()).wait()

    def _traced(self, lookup: Lookup, rows: Rows) -> torch.Tensor:
        if self.freeze:
            return torch.from_numpy(rows)
        apply: Callable[..., torch.Tensor] = _Pull.apply
        return apply(self._anchor, self, lookup, rows)

    def _gather(self, lookup: Lookup, gradient: torch.Tensor) -> None:
        copy = gradient.detach().clone(memory_format=torch.contiguous_format)
        self._gathered.append((lookup, copy.numpy().reshape(-1, self.embedding_dim)))
        if len(self._gathered) == _SUSPECT_BACKWARDS:
            warnings.warn(
                f"{self} holds the gradients of {_SUSPECT_BACKWARDS} calls. They are sent only "
                "by the step() of a shardwire.torch.Optimizer",
                stacklevel=1,
            )
