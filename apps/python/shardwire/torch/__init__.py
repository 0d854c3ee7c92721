"""PyTorch modules whose weights are Shardwire tables. Start with `shard`."""

from ._collections import EmbeddingBagCollection, EmbeddingCollection, Pooled
from ._ddp import all_reduce_hook, bf16_all_reduce_hook
from ._modules import Embedding, EmbeddingBag
from ._optimizer import Optimizer
from ._pipeline import pipeline
from ._shard import configure, serve, shard
from ._stand_in import StandIn
from ._state_dict import without_tables

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "Optimizer",
    "Pooled",
    "StandIn",
    "all_reduce_hook",
    "bf16_all_reduce_hook",
    "configure",
    "pipeline",
    "serve",
    "shard",
    "without_tables",
]
