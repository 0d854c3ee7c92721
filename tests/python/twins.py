"""A small model, and the means to train it beside a copy whose embeddings are in tables."""

import copy

import torch
from torch.testing import assert_close

import shardwire as sw
import shardwire.torch

ROWS, DIM, BATCH = 40, 6, 16
RATE = 0.05
RULES = {
    "sgd": (sw.Sgd(lr=RATE), torch.optim.SGD),
    "adagrad": (sw.Adagrad(lr=RATE), torch.optim.Adagrad),
}


class Model(torch.nn.Module):
    def __init__(self, is_tied=False):
        super().__init__()
        self.user = torch.nn.Embedding(ROWS, DIM, padding_idx=-1)
        self.history = torch.nn.EmbeddingBag(ROWS, DIM, mode="mean")
        if is_tied:
            self.history.weight = self.user.weight
        self.top = torch.nn.Linear(2 * DIM, 1)

    def forward(self, users, histories, labels):
        vectors = torch.cat([self.user(users), self.history(histories)], 1)
        return (self.top(vectors.tanh()).squeeze(1) - labels).square().mean()

    def prefetch(self, batch):
        self.user.prefetch(batch[0])
        self.history.prefetch(batch[1])


def batches(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [
        (
            torch.randint(ROWS, (BATCH,), generator=generator),
            torch.randint(ROWS, (BATCH, 5), generator=generator),
            torch.randn(BATCH, generator=generator),
        )
        for _ in range(count)
    ]


def twins(worker, rule="sgd", model=None, **options):
    """The sharded model, and the plain one."""
    torch.manual_seed(0)
    plain = model or Model()
    return sw.torch.shard(copy.deepcopy(plain), worker, optimizer=RULES[rule][0], **options), plain


def optimizer_for(model, rule="sgd"):
    return RULES[rule][1](model.parameters(), lr=RATE)


def train(model, optimizer, data, before_step=lambda: None):
    for batch in data:
        optimizer.zero_grad()
        model(*batch).backward()
        before_step()
        optimizer.step()


def assert_same(ours, plain, tolerance=1e-5):
    assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=tolerance, check_device=False)


def rows_of(module):
    return torch.from_numpy(module.table.pull(range(ROWS), create=False))
