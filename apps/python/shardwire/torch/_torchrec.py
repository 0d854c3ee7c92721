"""What `shard` puts in place of TorchRec's collections. They keep those classes' methods."""

import sys
from collections.abc import Mapping
from typing import Any

import torch

from ._collections import EmbeddingBagCollection, EmbeddingCollection, Output
from ._features import Batch
from ._weights import AnyTable


def collection_types() -> tuple[type, ...]:
    """A model can only hold these if TorchRec has been imported."""
    modules = sys.modules.get("torchrec.modules.embedding_modules")
    return (modules.EmbeddingBagCollection, modules.EmbeddingCollection) if modules else ()


def _is_pooled(original: Any) -> bool:
    return hasattr(original, "embedding_bags")


def parts_of(original: Any) -> dict[str, tuple[Any, Any]]:
    """Each table's `torch.nn` module and its configuration, by its path in the collection."""
    if _is_pooled(original):
        attribute, configs = "embedding_bags", original.embedding_bag_configs()
    else:
        attribute, configs = "embeddings", original.embedding_configs()
    modules = getattr(original, attribute)
    return {f"{attribute}.{config.name}": (modules[config.name], config) for config in configs}


def replacement_for(original: Any, tables: Mapping[str, AnyTable]) -> torch.nn.Module:
    """`tables` has the keys of `parts_of`."""
    parts = parts_of(original)
    features = [feature for _, config in parts.values() for feature in config.feature_names]
    outputs = [
        Output(
            feature if features.count(feature) == 1 else f"{feature}@{config.name}",
            feature,
            index,
            getattr(module, "mode", "") == "mean",
        )
        for index, (module, config) in enumerate(parts.values())
        for feature in config.feature_names
    ]
    by_key = {config.name: tables[path] for path, (_, config) in parts.items()}
    kind = TorchRecEmbeddingBagCollection if _is_pooled(original) else TorchRecEmbeddingCollection
    return kind(original, by_key, outputs)


class TorchRecEmbeddingBagCollection(EmbeddingBagCollection):
    def __init__(
        self, original: Any, tables: Mapping[str, AnyTable], outputs: list[Output]
    ) -> None:
        torch.nn.Module.__init__(self)
        self._set_up("embedding_bags", tables, outputs)
        self._configs: list[Any] = original.embedding_bag_configs()
        self._is_weighted: bool = original.is_weighted()

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0, device="cpu")).device

    def _read_batch(self, features: Any) -> Batch:
        batch = super()._read_batch(features)
        for name, ids in batch.ids.items():
            if not self._is_weighted:
                ids.weights = None
            elif ids.weights is None:
                raise ValueError(
                    f"this collection is weighted, but feature {name!r} has no weights"
                )
        return batch

    def _converted(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors


class TorchRecEmbeddingCollection(EmbeddingCollection):
    def __init__(
        self, original: Any, tables: Mapping[str, AnyTable], outputs: list[Output]
    ) -> None:
        torch.nn.Module.__init__(self)
        self._set_up("embeddings", tables, outputs)
        self._configs: list[Any] = original.embedding_configs()
        self._names_by_table: list[list[str]] = original.embedding_names_by_table()
        self._need_indices: bool = original.need_indices()

    def embedding_configs(self) -> list[Any]:
        return self._configs

    def embedding_names_by_table(self) -> list[list[str]]:
        return self._names_by_table

    def embedding_dim(self) -> int:
        return self._dims[0]

    def need_indices(self) -> bool:
        return self._need_indices

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0, device="cpu")).device

    def _weights_for(self, ids: Any) -> torch.Tensor | None:
        return ids.values() if self._need_indices else None

    def _converted(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors
