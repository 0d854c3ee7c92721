"""Modules that look up many features in one call."""

from __future__ import annotations

import importlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .._table import Table
from . import _features
from ._features import Batch, Ids
from ._reader import Feature
from ._stand_in import StandIn
from ._table_module import eager
from ._weights import AnyTable, TableWeights, check_is_table, reader_of

Mode = Literal["sum", "mean"]

_NO_KEYS = np.empty(0, np.int64)


def _torchrec() -> Any:
    return importlib.import_module("torchrec")


class Output(NamedTuple):
    """One of a collection's results."""

    name: str
    feature: str
    table_index: int
    is_mean: bool = False


class Pooled:
    """The result of an `EmbeddingBagCollection`, with the methods of TorchRec's `KeyedTensor`."""

    def __init__(self, keys: list[str], length_per_key: list[int], values: torch.Tensor) -> None:
        self._keys, self._lengths, self._values = keys, length_per_key, values

    def values(self) -> torch.Tensor:
        """All features' vectors side by side, of the shape [batch, total dim]."""
        return self._values

    def keys(self) -> list[str]:
        """The features' names, in the order of their columns."""
        return self._keys

    def length_per_key(self) -> list[int]:
        """How many columns each feature has."""
        return self._lengths

    def to_dict(self) -> dict[str, torch.Tensor]:
        """Each feature's columns, as a view of `values()`."""
        return dict(zip(self._keys, torch.split(self._values, self._lengths, 1), strict=True))

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self._keys:
            raise KeyError(name)
        index = self._keys.index(name)
        return self._values.narrow(1, sum(self._lengths[:index]), self._lengths[index])

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)


class _Collection(torch.nn.Module):
    def _set_up(
        self, attribute: str, tables: Mapping[str, AnyTable], outputs: Sequence[Output]
    ) -> None:
        """Each table becomes the submodule `attribute`.KEY, as in TorchRec."""
        if not outputs:
            raise ValueError("a collection needs at least one feature")
        self._weights = [TableWeights(table, True) for table in tables.values()]
        modules = torch.nn.ModuleDict()
        # Assigning would refuse a name such as "items", which is also a method's.
        modules._modules.update(zip(tables, self._weights, strict=True))
        self.add_module(attribute, modules)
        self._reader = reader_of(self._weights)
        self._outputs = tuple(outputs)
        self._dims = [self._weights[output.table_index].embedding_dim for output in outputs]
        self._wanted = {output.feature for output in outputs}
        self._never_seen = set(self._wanted)

    def _read_batch(self, features: Any) -> Batch:
        batch = _features.read(features, self._wanted)
        if self._never_seen:
            self._never_seen -= batch.ids.keys()
            if self._never_seen and (unknown := [n for n in batch.names if n not in self._wanted]):
                warnings.warn(
                    f"the batch lacks the features {sorted(self._never_seen)}, which give zeros, "
                    f"but has {unknown[:10]}, which the collection does not know. Is one misspelt?",
                    stacklevel=1,
                )
                self._never_seen.clear()
        return batch

    def _read(self, batch: Batch, features: list[Feature], shape: Sequence[int]) -> torch.Tensor:
        first = self._weights[0].stand_in
        device = batch.device or (torch.device("cpu") if first is None else first.device)
        return self._reader.read(features, shape, device, self.training)

    def _converted(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors.to(self._weights[0]._dtype)

    def _unpooled(self, batch: Batch) -> tuple[list[Feature], list[int]]:
        """Lays each output's rows end to end. Also returns their numbers of floats."""
        features, sizes, first = [], [], 0
        for output, dim in zip(self._outputs, self._dims, strict=True):
            ids = batch.ids.get(output.feature)
            keys = _NO_KEYS if ids is None else ids.keys[ids.first() :]
            features.append(Feature(output.table_index, keys, None, None, False, first, dim))
            sizes.append(len(keys) * dim)
            first += sizes[-1]
        return features, sizes

    def _rows(self, batch: Batch) -> list[torch.Tensor]:
        features, sizes = self._unpooled(batch)
        parts = torch.split(self._read(batch, features, [sum(sizes)]), sizes)
        return [part.view(-1, dim) for part, dim in zip(parts, self._dims, strict=True)]


def _by_table(tables: Mapping[str, AnyTable]) -> tuple[dict[str, AnyTable], list[int]]:
    """The distinct tables under their submodules' keys, and each feature's index among them."""
    if not isinstance(tables, Mapping):
        raise TypeError("tables must be a dict from each feature's name to its table")
    for table in tables.values():
        check_is_table(table)
    # Handles of one table share its stand-in only while that is referred to.
    owners = [StandIn._of(each) if isinstance(each, Table) else each for each in tables.values()]
    shared = [each.table if isinstance(each, StandIn) else each for each in owners]
    distinct = {id(table): table for table in shared}
    by_key = {table.name.replace(".", "_"): table for table in distinct.values()}
    if len(by_key) != len(distinct):
        raise ValueError("the tables' names must differ in more than dots and underscores")
    return by_key, [list(distinct).index(id(table)) for table in shared]


class EmbeddingBagCollection(_Collection):
    """Pools the bags of many features into one [batch, total dim] tensor.

    `tables` maps each feature's name to its table. Features may share a table, and tables may
    differ in width. `mode` is for all features, or a dict by feature. The tables are in
    `parameters()` and `state_dict()`.

        bags = sw.torch.EmbeddingBagCollection({"user": users, "item": items, "history": items})
    """

    def __init__(
        self, tables: Mapping[str, AnyTable], mode: Mode | Mapping[str, Mode] = "sum"
    ) -> None:
        super().__init__()
        by_key, indices = _by_table(tables)
        modes = dict(mode) if isinstance(mode, Mapping) else dict.fromkeys(tables, mode)
        if not modes.keys() <= tables.keys() or not set(modes.values()) <= {"sum", "mean"}:
            raise ValueError(
                f"mode must be 'sum', 'mean' or a dict of them by feature, not {mode!r}"
            )
        outputs = [
            Output(name, name, index, modes.get(name) == "mean")
            for name, index in zip(tables, indices, strict=True)
        ]
        self._set_up("embedding_bags", by_key, outputs)

    @eager
    def forward(self, features: Any) -> Any:
        """Returns a KeyedTensor for a KeyedJaggedTensor, and `Pooled` for a dict.

        In a dict, a feature is a tensor of one id for each sample, a [batch, bag size] tensor, a
        JaggedTensor, or a tuple (ids, offsets) or (ids, offsets, weights) as `nn.EmbeddingBag`
        takes them. A feature that is absent gives zeros.
        """
        batch = self._read_batch(features)
        size = _batch_size(batch)
        if _has_learnt_weights(batch):
            values = self._pool_with_autograd(batch, size)
        else:
            values = self._read(batch, self._pooled(batch, size), (size, sum(self._dims)))
        result_type = _torchrec().KeyedTensor if _features.is_keyed_jagged(features) else Pooled
        names = [output.name for output in self._outputs]
        return result_type(names, list(self._dims), self._converted(values))

    @eager
    def prefetch(self, features: Any) -> None:
        """Starts the pulls for a later call with equal features."""
        batch = self._read_batch(features)
        is_unpooled = _has_learnt_weights(batch)
        wanted = (
            self._unpooled(batch)[0] if is_unpooled else self._pooled(batch, _batch_size(batch))
        )
        self._reader.prefetch(wanted, self.training)

    def _pooled(self, batch: Batch, size: int) -> list[Feature]:
        features, total = [], sum(self._dims)
        for output, column in zip(
            self._outputs, itertools.accumulate([0, *self._dims]), strict=False
        ):
            ids = batch.ids.get(output.feature) or _empty_bags(size)
            weights = None if ids.weights is None else ids.weights.float().numpy()
            features.append(
                Feature(
                    output.table_index, ids.keys, ids.starts, weights, output.is_mean, column, total
                )
            )
        return features

    def _pool_with_autograd(self, batch: Batch, size: int) -> torch.Tensor:
        """The weights' gradient needs the rows, so PyTorch does the pooling."""
        columns = []
        for output, rows in zip(self._outputs, self._rows(batch), strict=True):
            ids = batch.ids.get(output.feature) or _empty_bags(size)
            if ids.weights is not None:
                rows = rows * ids.weights[ids.first() :, None].to(rows)
            starts = np.arange(size) if ids.starts is None else ids.starts - ids.first()
            places, offsets = (
                torch.as_tensor(each, device=rows.device) for each in (np.arange(len(rows)), starts)
            )
            mode = "mean" if output.is_mean else "sum"
            columns.append(torch.nn.functional.embedding_bag(places, rows, offsets, mode=mode))
        return torch.cat(columns, 1)


def _empty_bags(count: int) -> Ids:
    return Ids(_NO_KEYS, np.zeros(count, np.int64), None)


def _has_learnt_weights(batch: Batch) -> bool:
    return any(ids.weights is not None and ids.weights.requires_grad for ids in batch.ids.values())


def _batch_size(batch: Batch) -> int:
    if batch.size is not None:
        return batch.size
    for name, ids in batch.ids.items():
        if ids.shape is not None and len(ids.shape) not in (1, 2):
            raise ValueError(f"the ids of {name!r} must have 1 or 2 dimensions, not {ids.shape}")
    sizes = {name: ids.bags() for name, ids in batch.ids.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"all features must have the same number of bags, not {sizes}")
    return next(iter(sizes.values()), 0)


class EmbeddingCollection(_Collection):
    """Looks up the rows of many features, without pooling. See `EmbeddingBagCollection`."""

    def __init__(self, tables: Mapping[str, AnyTable]) -> None:
        super().__init__()
        by_key, indices = _by_table(tables)
        outputs = [Output(name, name, index) for name, index in zip(tables, indices, strict=True)]
        self._set_up("embeddings", by_key, outputs)

    @eager
    def forward(self, features: Any) -> dict[str, Any]:
        """Gives each feature's rows, of the shape (*ids.shape, dim). An absent feature has none.

        For a KeyedJaggedTensor, each result is a JaggedTensor.
        """
        batch = self._read_batch(features)
        jagged = features.to_dict() if _features.is_keyed_jagged(features) else None
        results = {}
        for output, rows in zip(self._outputs, self._rows(batch), strict=True):
            ids, rows = batch.ids.get(output.feature), self._converted(rows)
            if jagged is not None:
                rows = self._jagged(rows, jagged.get(output.feature), batch.size or 0)
            elif ids is not None and ids.shape is not None:
                rows = rows.view(*ids.shape, rows.shape[1])
            results[output.name] = rows
        return results

    @eager
    def prefetch(self, features: Any) -> None:
        """Starts the pulls for a later call with equal features."""
        self._reader.prefetch(self._unpooled(self._read_batch(features))[0], self.training)

    def _jagged(self, rows: torch.Tensor, ids: Any, size: int) -> Any:
        if ids is None:
            return _torchrec().JaggedTensor(rows, lengths=rows.new_zeros(size, dtype=torch.int32))
        return _torchrec().JaggedTensor(rows, lengths=ids.lengths(), weights=self._weights_for(ids))

    def _weights_for(self, ids: Any) -> torch.Tensor | None:
        return None
