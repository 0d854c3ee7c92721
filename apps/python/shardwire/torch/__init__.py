"""PyTorch modules whose weights are Shardwire tables, and their optimizer and DDP hooks."""

from ._ddp import all_reduce_hook, bf16_all_reduce_hook
from ._modules import Embedding, EmbeddingBag
from ._optimizer import Optimizer

__all__ = ["Embedding", "EmbeddingBag", "Optimizer", "all_reduce_hook", "bf16_all_reduce_hook"]
