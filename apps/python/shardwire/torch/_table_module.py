"""The embedding modules' base class: pulls, prefetches, and collects gradients through autograd."""

import collections
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch

from .._arrays import Rows, integers
from .._rpc import Rpc
from .._table import Table
from . import _unsent
from ._anchor import AnchorGradient
from ._lookup import Lookup
from ._pretrained import import_rows
from ._reader import Feature
from ._weights import AnyTable, TableWeights, reader_of

Module = TypeVar("Module", bound="TableModule")
Method = TypeVar("Method", bound=Callable[..., Any])

_MAX_PREFETCHES = 4
_WARN_AFTER_BACKWARDS = 1000


@dataclass
class _Prefetch:
    lookup: Lookup
    conditions: tuple[bool, int, int]  # Usable only while `_conditions()` still returns this.
    rpc: Rpc[Rows]
    age: int = 0  # Optimizer steps since the prefetch was requested.


def eager(method: Method) -> Method:
    """Excludes a method from `torch.compile`, if this version of PyTorch has it."""
    compiler = getattr(torch, "compiler", None)
    return method if compiler is None else cast(Method, compiler.disable(method))


def _ddp_group() -> tuple[Any, torch.device] | None:
    """In the forward pass of a DDP model whose ranks all take each step: its group and device."""
    active = getattr(torch.nn.parallel.DistributedDataParallel, "_active_ddp_module", None)
    if active is None or active._join_config.enable:
        return None
    return active.process_group, next(active.parameters()).device


class _Pull(torch.autograd.Function):
    """`proxy_weight` requires grad, so autograd calls `backward` though there is no parameter."""

    @staticmethod
    def forward(
        ctx: Any, proxy_weight: torch.Tensor, module: "TableModule", lookup: Lookup, rows: Rows
    ) -> torch.Tensor:
        # A weak reference, so that a surviving tensor such as the loss cannot keep the worker open.
        ctx.module, ctx.lookup = weakref.ref(module), lookup
        return torch.from_numpy(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, ...]:
        if (module := ctx.module()) is not None:
            module._gather(ctx.lookup, gradients[0])
        return None, None, None, None


class TableModule(TableWeights):
    def __init__(
        self, table: AnyTable, padding_idx: int | None, freeze: bool, parameter: bool
    ) -> None:
        super().__init__(table, parameter)
        self.padding_idx = (
            None if padding_idx is None else int(integers(padding_idx, "padding_idx"))
        )
        self._is_frozen = False
        if freeze:
            self.freeze = True
        self._reader = (
            reader_of([self]) if self.stand_in is not None or self._is_read_only else None
        )

        # The rest is for a module without a stand-in, whose gradients an `Optimizer` sends.
        self._proxy_weight = torch.zeros(2, requires_grad=True, device="cpu")  # See AnchorGradient.
        self._gathered: list[tuple[Lookup, Rows]] = []
        self._prefetched: collections.deque[_Prefetch] = collections.deque(maxlen=_MAX_PREFETCHES)
        self._is_attended = False  # It has an `Optimizer`, or has warned that it lacks one.
        self._ddp_group: tuple[Any, torch.device] | None = None

    @property
    def freeze(self) -> bool:
        """Whether the table is frozen."""
        return self._is_frozen if self.stand_in is None else not self.stand_in.requires_grad

    @freeze.setter
    def freeze(self, is_frozen: bool) -> None:
        self._is_frozen = is_frozen
        if self.stand_in is not None:
            self.stand_in.requires_grad_(not is_frozen)

    @classmethod
    def from_pretrained(
        cls: type[Module],
        table: Table,
        embeddings: torch.Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        *,
        overwrite: bool | None = None,
        **arguments: Any,
    ) -> Module:
        """Stores `embeddings[i]` under the key i.

        In a job of fixed size all workers call it, and rank 0 imports. In a standing cluster every
        caller imports. By default it warns before it changes rows that exist. `overwrite=True`
        changes them with no warning, and `overwrite=False` imports only into an empty table.
        """
        if padding_idx is not None and padding_idx < 0:
            raise ValueError(
                f"padding_idx cannot be negative: pass {len(embeddings) + padding_idx}"
            )
        module = cls(table, padding_idx=padding_idx, freeze=freeze, **arguments)
        embeddings = torch.as_tensor(embeddings)
        if embeddings.shape[1:] != (module.embedding_dim,):
            raise ValueError(
                f"embeddings must have rows of {module.embedding_dim} values, "
                f"not the shape {tuple(embeddings.shape)}"
            )
        worker = table._worker
        if worker.rank == 0 or worker.size == 0:
            import_rows(table, embeddings, overwrite)
        if worker.size > 1:
            worker.barrier("from_pretrained")
        return module

    def requires_grad_(self: Module, requires_grad: bool = True) -> Module:
        self.freeze = not requires_grad
        return self

    def _vectors(self, lookup: Lookup, device: torch.device) -> torch.Tensor:
        """One vector for each bag. Without a stand-in they are on the CPU, whatever `device` is."""
        if self._reader is None:
            return self._tracked(lookup, self._rows(lookup))
        shape = len(lookup.keys if lookup.offsets is None else lookup.offsets), self.embedding_dim
        is_training = self.training and not (self._is_read_only and self.freeze)
        return self._reader.read([self._feature(lookup)], shape, device, is_training)

    def _existing_row(self, key: int) -> Rows:
        return self.table.pull(key) if self._is_read_only else self.table.pull(key, create=False)

    def _prefetch(self, lookup: Lookup) -> None:
        if self._reader is None:
            self._prefetched.append(self._start(lookup))
        else:
            self._reader.prefetch([self._feature(lookup)], self.training)

    def _feature(self, lookup: Lookup) -> Feature:
        is_mean = lookup.pooling == "mean"
        return Feature(
            0, lookup.keys, lookup.offsets, lookup.weights, is_mean, 0, self.embedding_dim
        )

    def _conditions(self) -> tuple[bool, int, int]:
        """Whether pulls create rows, and the worker's counts of loads and synchronous steps."""
        worker = self.table._worker
        steps = worker._steps if self.table.definition.consistency == "synchronous" else 0
        return self.training and not self.freeze, worker._loads, steps

    def _start(self, lookup: Lookup) -> _Prefetch:
        conditions = self._conditions()
        return _Prefetch(lookup, conditions, lookup.start(self.table, create=conditions[0]))

    def _age_prefetches(self) -> None:
        """Runs after a step. Restarts the prefetches that it made stale, and drops old ones."""
        for _ in range(len(self._prefetched)):
            old = self._prefetched.popleft()
            if old.age < _MAX_PREFETCHES and old.conditions[0] == self._conditions()[0]:
                kept = old if old.conditions == self._conditions() else self._start(old.lookup)
                kept.age = old.age + 1
                self._prefetched.append(kept)

    def _rows(self, lookup: Lookup) -> Rows:
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
            raise RuntimeError(f"{self} cannot be traced: the rows would become constants")
        for index, prefetch in enumerate(self._prefetched):
            if prefetch.conditions == self._conditions() and lookup.is_same_as(prefetch.lookup):
                for _ in range(index + 1):  # Also drop earlier prefetches, which were skipped.
                    self._prefetched.popleft()
                return prefetch.rpc.wait()
        return self._start(lookup).rpc.wait()

    def _tracked(self, lookup: Lookup, rows: Rows) -> torch.Tensor:
        if self.freeze:
            return torch.from_numpy(rows)
        self._ddp_group = _ddp_group()
        apply: Callable[..., torch.Tensor] = _Pull.apply
        return apply(self._proxy_weight, self, lookup, rows)

    def _for_caller(self, result: torch.Tensor, input: torch.Tensor) -> torch.Tensor:
        converted: torch.Tensor = result.to(input.device, self._dtype)
        return converted

    def _forget_gradients(self) -> None:
        self._gathered.clear()
        self._proxy_weight.grad = None

    def _gather(self, lookup: Lookup, gradient: torch.Tensor) -> None:
        copy = gradient.detach().to_dense().clone(memory_format=torch.contiguous_format)
        self._gathered.append((lookup, copy.numpy().reshape(-1, self.embedding_dim)))
        so_far = 0.0 if self._proxy_weight.grad is None else self._proxy_weight.grad.numpy()[0]
        self._proxy_weight.grad = AnchorGradient.of(float(so_far) + copy.sum().item())
        if not self._is_attended:
            _unsent.note_orphan(self)
        if len(self._gathered) == _WARN_AFTER_BACKWARDS:
            warnings.warn(
                f"{self} holds the gradients of {_WARN_AFTER_BACKWARDS} calls. They are sent only "
                "by the step() of a shardwire.torch.Optimizer",
                stacklevel=1,
            )
