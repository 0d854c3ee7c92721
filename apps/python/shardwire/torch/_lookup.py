"""The ids that a module looks up in its table. They are copied, since callers reuse tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .._arrays import Bags, Rows
from .._rpc import Rpc
from .._table import Table


@dataclass(frozen=True, eq=False)
class Lookup:
    """Flat keys, grouped into bags by `offsets`. Without `offsets`, each key is its own bag."""

    keys: NDArray[np.int64]
    offsets: NDArray[np.int64] | None = None
    weights: Rows | None = None
    pooling: Literal["sum", "mean"] = "sum"

    def batch(self) -> NDArray[np.int64] | Bags:
        if self.offsets is None:
            return self.keys
        return Bags(self.keys, self.offsets, self.weights, self.pooling)

    def start(self, table: Table, create: bool) -> Rpc[Rows]:
        batch = self.batch()
        if isinstance(batch, Bags):
            return table.pull_bags_async(batch, create=create)
        return table.pull_async(batch, create=create)

    def is_same_as(self, other: "Lookup") -> bool:
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))

    def starts(self) -> NDArray[np.int64]:
        return np.arange(len(self.keys), dtype=np.int64) if self.offsets is None else self.offsets

    def kept(self, keep: NDArray[np.bool_]) -> "Lookup":
        """The same bags, with only the keys for which `keep` is true."""
        kept_before = np.concatenate(([0], np.cumsum(keep)))
        weights = None if self.weights is None else self.weights[keep]
        return Lookup(self.keys[keep], kept_before[self.starts()], weights, self.pooling)

    def factors(self) -> Rows:
        """The factor of each key's row in its bag's vector."""
        factors = np.ones(len(self.keys), np.float32) if self.weights is None else self.weights
        if self.pooling == "sum":
            return factors
        sizes = np.diff(self.starts(), append=len(self.keys))
        return np.asarray(factors / np.repeat(sizes, sizes), np.float32)


def joined(lookups: Sequence[Lookup]) -> Lookup:
    """Concatenates the bags of `lookups` into one lookup."""
    keys = np.concatenate([lookup.keys for lookup in lookups])
    if all(lookup.offsets is None for lookup in lookups):
        return Lookup(keys)
    firsts = np.cumsum([0] + [len(lookup.keys) for lookup in lookups[:-1]])
    offsets = [lookup.starts() + first for lookup, first in zip(lookups, firsts, strict=True)]
    factors = [lookup.factors() for lookup in lookups]
    return Lookup(keys, np.concatenate(offsets), np.concatenate(factors))
