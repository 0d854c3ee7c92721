"""Reads a batch of features, in the forms that the collections accept."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _arrays
from .._arrays import Array
from ._staging import to_host


@dataclass
class Ids:
    """One feature of a batch, on the host."""

    keys: Array  # Flat. Those before the first start belong to another feature.
    starts: Array | None  # None makes each key a bag.
    weights: (
        torch.Tensor | None
    )  # One for each key, and still on its device if it needs a gradient.
    shape: tuple[int, ...] | None = None  # Of the ids, if they came as a plain tensor.

    def bags(self) -> int:
        return len(self.keys if self.starts is None else self.starts)

    def first(self) -> int:
        return (
            0
            if self.starts is None
            else int(self.starts[0])
            if len(self.starts)
            else len(self.keys)
        )


@dataclass
class Batch:
    ids: dict[str, Ids]
    names: list[str]  # Of all its features, even the unwanted ones.
    device: torch.device | None
    size: int | None  # Known without looking at a feature only for a KeyedJaggedTensor.


def is_keyed_jagged(features: Any) -> bool:
    return hasattr(features, "offset_per_key")


def read(features: Any, wanted: Collection[str]) -> Batch:
    if is_keyed_jagged(features):
        return _read_keyed_jagged(features, wanted)
    if not isinstance(features, Mapping):
        raise TypeError(
            f"features must be a KeyedJaggedTensor or a dict, not a {type(features).__name__}"
        )
    parts = {name: _tensors_of(name, features[name]) for name in features if name in wanted}
    flat = [tensor for tensors in parts.values() for tensor in tensors if tensor is not None]
    on_host = dict(zip(map(id, flat), _on_host(flat), strict=True))
    ids = {
        name: _ids_from(name, features[name], *(on_host.get(id(tensor)) for tensor in tensors))
        for name, tensors in parts.items()
    }
    return Batch(ids, list(features), flat[0].device if flat else None, None)


def _on_host(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    copies = iter(to_host([each for each in tensors if not each.requires_grad]))
    return [each if each.requires_grad else next(copies) for each in tensors]


def _read_keyed_jagged(features: Any, wanted: Collection[str]) -> Batch:
    if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
        raise NotImplementedError("a KeyedJaggedTensor must have the same batch size for all keys")
    weights = features.weights_or_none()
    given = [features.values(), features.offsets(), *([] if weights is None else [weights])]
    values, offsets, *rest = _on_host(given)
    keys, bounds = _arrays.integers(values, "ids"), _arrays.integers(offsets, "offsets")
    size, ids = features.stride(), {}
    for index, name in enumerate(features.keys()):
        if name in wanted:
            end = int(bounds[(index + 1) * size])
            starts = bounds[index * size : (index + 1) * size]
            ids[name] = Ids(keys[:end], starts, rest[0][:end] if rest else None)
    return Batch(ids, features.keys(), given[0].device, size)


def _tensors_of(name: str, feature: Any) -> tuple[torch.Tensor | None, ...]:
    """The ids, the offsets and the weights."""
    if isinstance(feature, torch.Tensor):
        return feature, None, None
    if hasattr(feature, "weights_or_none"):  # A JaggedTensor.
        return feature.values(), feature.offsets(), feature.weights_or_none()
    is_tuple = isinstance(feature, tuple | list) and len(feature) in (2, 3)
    if not is_tuple or not isinstance(feature[0], torch.Tensor):
        raise TypeError(
            f"feature {name!r} must be a tensor of ids, a tuple (ids, offsets) or (ids, offsets, "
            f"weights), or a JaggedTensor, not a {type(feature).__name__}"
        )
    return (*feature, None)[:3]


def _ids_from(name: str, feature: Any, *tensors: Any) -> Ids:
    ids, offsets, weights = tensors
    keys = _arrays.integers(ids, f"the ids of {name!r}")
    if weights is not None and weights.shape != keys.shape:
        raise ValueError(f"the weights of {name!r} must have the shape {keys.shape} of its ids")
    weights = None if weights is None else weights.reshape(-1)
    if offsets is None:
        starts = np.arange(len(keys)) * keys.shape[1] if keys.ndim == 2 else None
        return Ids(keys.reshape(-1), starts, weights, keys.shape)
    starts = _arrays.integers(offsets, f"the offsets of {name!r}")
    if hasattr(feature, "weights_or_none"):
        starts = starts[:-1]
    if keys.ndim != 1 or starts.ndim != 1 or starts[:1].any() or (len(keys) and not len(starts)):
        raise ValueError(
            f"the ids and offsets of {name!r} must be flat, and the offsets start at 0"
        )
    return Ids(keys, starts, weights)
