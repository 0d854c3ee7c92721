from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _arrays
from ._lookup import Lookup
from ._staging import to_device
from ._table_module import TableModule, eager
from ._weights import AnyTable


def _flat_copy(ids: torch.Tensor, name: str) -> NDArray[np.int64]:
    if not isinstance(ids, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(ids).__name__}")
    return _arrays.integers(ids.cpu(), name).flatten()


class Embedding(TableModule):
    """Like `torch.nn.Embedding`, with a table for its weight. Any 64-bit id is valid.

    A row is created when its id is first seen in training. In `eval()`, or if frozen, an id with no
    row gives zeros. The table's `init` sets new rows: zeros by default, where PyTorch uses
    `Normal()`. `padding_idx` is an id, even if negative. It gets no gradient, and no row unless one
    is imported. Gradients are always sparse, whatever `sparse` says.

    With `parameter=True` the table is in `state_dict()`, and in `parameters()` as a `StandIn`, so
    that your own optimizer updates it. Otherwise it is in neither, and needs an `Optimizer`.

    For serving, `table` may be a `Mirror` or a `SavedTable`.
    """

    def __init__(
        self,
        table: AnyTable,
        *,
        padding_idx: int | None = None,
        freeze: bool = False,
        sparse: bool = True,
        parameter: bool = False,
    ) -> None:
        super().__init__(table, padding_idx, freeze, parameter)

    @eager
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        lookup = self._lookup(input)
        vectors = self._vectors(lookup, input.device)
        if lookup.offsets is not None and self.padding_idx is not None:
            is_padding = np.diff(lookup.offsets, append=len(lookup.keys)) == 0
            row = self._existing_row(self.padding_idx)
            mask, padding = (
                to_device(torch.from_numpy(each), vectors.device) for each in (is_padding, row)
            )
            vectors = torch.where(mask[:, None], padding, vectors)
        return self._for_caller(vectors.view(*input.shape, self.embedding_dim), input)

    @eager
    def prefetch(self, input: torch.Tensor) -> None:
        """Starts the pull for a later call with equal ids."""
        self._prefetch(self._lookup(input))

    def _lookup(self, input: torch.Tensor) -> Lookup:
        lookup = Lookup(_flat_copy(input, "input"))
        if self.padding_idx is None or self.padding_idx not in lookup.keys:
            return lookup
        return lookup.kept(lookup.keys != self.padding_idx)


class EmbeddingBag(TableModule):
    """Like `torch.nn.EmbeddingBag`, with a table for its weight. See `Embedding` for the rest."""

    def __init__(
        self,
        table: AnyTable,
        mode: Literal["sum", "mean", "max"] = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
        sparse: bool = True,
        parameter: bool = False,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be sum, mean or max, not {mode!r}")
        super().__init__(table, padding_idx, freeze, parameter)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @eager
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        bags, weights = self._bags(input, offsets, per_sample_weights)
        lookup = self._lookup(bags, weights)
        pulled = self._vectors(
            lookup, torch.device("cpu") if lookup.offsets is None else input.device
        )
        if lookup.offsets is None:
            pulled = torch.nn.functional.embedding_bag(
                torch.arange(len(pulled), device="cpu"),
                pulled,
                torch.from_numpy(bags.starts()),
                mode=self.mode,
                per_sample_weights=weights,
            )
        return self._for_caller(pulled, input)

    @eager
    def prefetch(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> None:
        """Starts the pull for a later call with equal arguments."""
        self._prefetch(self._lookup(*self._bags(input, offsets, per_sample_weights)))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _lookup(self, bags: Lookup, weights: torch.Tensor | None) -> Lookup:
        """Looks up individual rows if backward needs them, else the bags' pooled vectors."""
        if self.mode == "max" or (weights is not None and weights.requires_grad):
            return Lookup(bags.keys)
        copy = None if weights is None else weights.numpy().copy()
        return Lookup(bags.keys, bags.offsets, copy, self.mode)

    def _bags(
        self, input: torch.Tensor, offsets: torch.Tensor | None, weights: torch.Tensor | None
    ) -> tuple[Lookup, torch.Tensor | None]:
        """Returns the bags and their flat weights, with `padding_idx` removed."""
        keys = _flat_copy(input, "input")
        bags = Lookup(keys, self._starts(input, offsets))
        if weights is not None:
            if self.mode != "sum":
                raise ValueError(f"per_sample_weights need the mode 'sum', not {self.mode!r}")
            if weights.shape != input.shape:
                raise ValueError(
                    f"per_sample_weights must have the input's shape {tuple(input.shape)}, "
                    f"not {tuple(weights.shape)}"
                )
            weights = weights.to("cpu", torch.float32).reshape(-1)
        if self.padding_idx is None:
            return bags, weights
        keep = keys != self.padding_idx
        return bags.kept(keep), None if weights is None else weights[torch.from_numpy(keep)]

    def _starts(self, input: torch.Tensor, offsets: torch.Tensor | None) -> NDArray[np.int64]:
        if input.dim() == 2 and offsets is None:
            return _arrays.integers(np.arange(len(input)) * input.shape[1])
        if input.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise ValueError("input must be 2-D without offsets, or 1-D with 1-D offsets")
        starts = _flat_copy(offsets, "offsets")
        if self.include_last_offset:
            if len(starts) == 0 or starts[-1] != len(input):
                raise ValueError(f"the last offset must be the input's length, {len(input)}")
            starts = starts[:-1]
        if starts[:1].any() or (starts[1:] < starts[:-1]).any() or (starts[-1:] > len(input)).any():
            raise ValueError(
                f"offsets must rise from 0 to at most the input's length, {len(input)}"
            )
        return starts
