"""What a mirror and a saved table have in common: their rows are read in this process."""

from __future__ import annotations

from numpy.typing import ArrayLike

from . import _arrays, _core
from ._arrays import Bags, Rows


class LocalRows:
    _core: _core.SavedTable | _core.Mirror
    _dim: int

    def count(self) -> int:
        """Returns the number of rows."""
        return self._core.count()

    def pull(
        self, keys: ArrayLike, *, out: ArrayLike | None = None, found: ArrayLike | None = None
    ) -> Rows:
        """Reads rows like `Table.pull`. A key that has no row reads as zeros."""
        keys = _arrays.integers(keys)
        rows = _arrays.output(out, (*keys.shape, self._dim), "out", "float32")
        self._core.pull(keys, rows, _arrays.found_flags(found, keys.shape))
        return rows

    def pull_bags(self, bags: Bags, *, out: ArrayLike | None = None) -> Rows:
        """Reads one pooled vector per bag. A key that has no row counts as zeros."""
        batch, shape = _arrays.bags(bags, self._dim)
        vectors = _arrays.output(out, shape, "out", "float32")
        self._core.pull_bags(batch, vectors)
        return vectors
