"""The forward pass of a module whose tables are mirrors, or a checkpoint's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from .._arrays import Bags
from .._checkpoint import SavedTable
from .._mirror import Mirror
from . import _staging
from ._reader import Feature, refuse_tracing

ReadOnlyTable = Mirror | SavedTable


class LocalReader:
    """Has the methods of `Reader`. Its results have no gradient."""

    def __init__(self, tables: Sequence[ReadOnlyTable]) -> None:
        self._tables = tuple(tables)

    def read(
        self, features: list[Feature], shape: Sequence[int], device: torch.device, is_training: bool
    ) -> torch.Tensor:
        refuse_tracing()
        if is_training and torch.is_grad_enabled():
            raise RuntimeError(
                f"{self._tables[0]} is read-only, so its module cannot learn. Call eval() on it"
            )
        vectors = _staging.host_tensor(shape, device)
        for feature in features:
            table = self._tables[feature.table_index]
            count = len(feature.keys if feature.starts is None else feature.starts)
            if count == 0:
                continue
            into = vectors.as_strided((count, table.dim), (feature.stride, 1), feature.first)
            rows = into if into.is_contiguous() else torch.empty_like(into)
            if feature.starts is None and feature.weights is None:
                table.pull(feature.keys, out=rows.numpy())
            else:
                table.pull_bags(_bags_of(feature), out=rows.numpy())
            if rows is not into:
                into.copy_(rows)
        return _staging.to_device(vectors, device)

    def prefetch(self, features: list[Feature], is_training: bool) -> None:
        """The rows are in this process, so there is nothing to fetch."""


def _bags_of(feature: Feature) -> Bags:
    """A feature's bags may begin in the middle of its keys."""
    starts = np.arange(len(feature.keys)) if feature.starts is None else feature.starts
    first = starts[0]
    weights = None if feature.weights is None else feature.weights[first:]
    return Bags(feature.keys[first:], starts - first, weights, "mean" if feature.is_mean else "sum")
