"""DLRM (Naumov et al., 2019) in plain PyTorch. Nothing here knows of Shardwire."""

import torch
from torch import nn

from clicks import CATEGORIES, COUNTS


class Dlrm(nn.Module):
    """Each categorical feature has `rows` rows of one embedding, and is hashed into them."""

    def __init__(self, rows: int, dim: int) -> None:
        super().__init__()
        self.rows = rows
        embedding = nn.Embedding(CATEGORIES * rows, dim, sparse=True)
        nn.init.normal_(embedding.weight, std=0.01)
        self.embedding: nn.Module = embedding
        self.bottom = nn.Sequential(nn.Linear(COUNTS, 64), nn.ReLU(), nn.Linear(64, dim), nn.ReLU())
        left, right = torch.triu_indices(1 + CATEGORIES, 1 + CATEGORIES, offset=1)
        self.pairs = left * (1 + CATEGORIES) + right
        self.top = nn.Sequential(nn.Linear(dim + len(self.pairs), 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, counts: torch.Tensor, categories: torch.Tensor) -> torch.Tensor:
        """The logit of a click."""
        dense = self.bottom(counts)
        ids = categories % self.rows + torch.arange(CATEGORIES, device=dense.device) * self.rows
        vectors = torch.cat([dense[:, None], self.embedding(ids)], dim=1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs.to(dense.device))
        logits: torch.Tensor = self.top(torch.cat([dense, products], dim=1))
        return logits[:, 0]
