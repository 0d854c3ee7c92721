import copy

import pytest
import torch
import torchrec
from torch import nn

import shardwire as sw
import shardwire.torch

IDS = torch.tensor([[1, 0, 3], [4, 4, 9]])
FEATURES = torchrec.KeyedJaggedTensor.from_lengths_sync(
    ["a", "b"], torch.tensor([1, 2, 3, 4, 5]), torch.tensor([2, 0, 1, 2]), torch.rand(5)
)


class Model(nn.Module):
    def __init__(self, device="cpu"):
        super().__init__()
        self.words = nn.Embedding(10, 4, padding_idx=0, device=device)
        self.tied = nn.EmbeddingBag(10, 4, mode="mean", device=device)
        self.tied.weight = self.words.weight
        self.largest = nn.EmbeddingBag(10, 4, mode="max", device=device)
        configs = [
            torchrec.EmbeddingBagConfig(10, dim, name, feature_names=[name])
            for name, dim in (("a", 4), ("b", 8))
        ]
        self.bags = torchrec.EmbeddingBagCollection(configs, True, torch.device(device))
        self.head = nn.Linear(32, 1)

    def forward(self):
        parts = self.words(IDS).flatten(1), self.tied(IDS), self.largest(IDS)
        return self.head(torch.cat([*parts, self.bags(FEATURES).values()], 1))


def test_one_model_class_trains_and_serves(worker, tmp_path):
    trained = sw.torch.shard(Model(), worker, optimizer=sw.Sgd(lr=0.1))
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.1)
    mirrors = []

    def mirror_of(name):
        mirrors.append(worker.find_table(name).mirror())
        return mirrors[-1]

    fresh = sw.torch.serve(Model("meta"), mirror_of)
    trained().sum().backward()
    optimizer.step()
    worker.save(tmp_path)
    for mirror in mirrors:
        mirror.wait()
    with sw.torch.without_tables():
        dense = trained.state_dict()
    in_place = sw.torch.serve(Model("meta"), sw.Checkpoint(tmp_path).table)
    for served in (fresh, in_place, copy.deepcopy(fresh), copy.deepcopy(in_place)):
        served.load_state_dict(trained.state_dict())
        served.load_state_dict(dense)
        torch.testing.assert_close(served(), trained.eval()())
    with pytest.raises(RuntimeError, match=r"read-only.*eval"):
        fresh.train()()


def test_modules_and_collections_take_mirrors(items):
    rows = torch.from_numpy(items.pull(IDS))
    mirror = items.mirror()
    assert torch.equal(sw.torch.Embedding(mirror, freeze=True)(IDS), rows)
    unpooled = sw.torch.EmbeddingCollection({"a": mirror, "b": mirror}).eval()
    assert torch.equal(unpooled({"a": IDS[0], "b": IDS})["b"], rows)
    bags = sw.torch.EmbeddingBagCollection({"a": mirror, "b": mirror, "absent": mirror}).eval()
    expected = torch.cat([rows[:, 0], rows.sum(1), torch.zeros(2, 4)], 1)
    torch.testing.assert_close(bags({"a": IDS[:, 0], "b": IDS}).values(), expected)


def test_mistakes_are_named(worker, items):
    with pytest.raises(TypeError, match="all be read-only"):
        sw.torch.EmbeddingCollection({"a": items.mirror(), "b": worker.table("other", 4)})
    with pytest.raises(TypeError, match="must return a Mirror"):
        sw.torch.serve(nn.Embedding(3, 4), lambda name: items)
    with pytest.raises(ValueError, match="embedding of 5 values"):
        sw.torch.serve(nn.Embedding(3, 5), lambda name: items.mirror())
