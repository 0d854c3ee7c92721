"""The collections, on their own and in place of TorchRec's, and the pipeline."""

import pytest
import torch
import torchrec
from torch.nn.functional import embedding_bag
from torch.testing import assert_close

import shardwire as sw
from twins import BATCH, RATE, ROWS, assert_same, batches, optimizer_for, train, twins

WIDTHS = {"users": 5, "items": 40}
TABLE_OF = {"user": "users", "item": "items", "history": "items"}


@pytest.fixture
def weights():
    torch.manual_seed(0)
    return {name: torch.randn(ROWS, dim, requires_grad=True) for name, dim in WIDTHS.items()}


@pytest.fixture
def tables(worker, weights):
    for name, weight in weights.items():
        worker.table(name, WIDTHS[name], optimizer=sw.Sgd(lr=RATE)).put(
            range(ROWS), weight.detach()
        )
    return {feature: worker.find_table(name) for feature, name in TABLE_OF.items()}


def assert_same_after_a_step(module, ours, weights, theirs):
    assert_close(ours, theirs, atol=1e-5, rtol=0)
    for parameters, vectors in ((module.parameters(), ours), (weights.values(), theirs)):
        optimizer = torch.optim.SGD(parameters, lr=RATE)
        vectors.sin().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(list(module.state_dict().values()), list(weights.values()), atol=1e-5, rtol=0)


@pytest.mark.parametrize("learns_weights", [False, True])
def test_features_of_every_form_are_pooled_side_by_side(tables, weights, learns_weights):
    bags = sw.torch.EmbeddingBagCollection(tables, mode={"item": "mean"})
    for _ in range(5):
        user, item = torch.randint(ROWS, (4,)), torch.randint(ROWS, (4, 3), dtype=torch.int32)
        ids, offsets = torch.randint(ROWS, (30,)), torch.tensor([0, 9, 9, 11])
        factors = torch.rand(30, requires_grad=learns_weights)
        pooled = bags({"history": (ids, offsets, factors), "user": user, "item": item})
        expected = [
            weights["users"][user],
            embedding_bag(item, weights["items"], mode="mean"),
            embedding_bag(ids, weights["items"], offsets, mode="sum", per_sample_weights=factors),
        ]
        assert_close(pooled["item"], expected[1])
        assert_same_after_a_step(bags, pooled.values(), weights, torch.cat(expected, 1))


def test_unpooled_features_keep_their_shapes(tables, weights):
    rows = sw.torch.EmbeddingCollection(tables)
    ids = {"user": torch.randint(ROWS, (4,)), "history": torch.randint(ROWS, (4, 7))}
    found = rows(ids)
    assert {name: each.shape for name, each in found.items()} == {
        "user": (4, 5),
        "item": (0, 40),
        "history": (4, 7, 40),
    }
    ours = torch.cat([found[name].flatten() for name in ids])
    theirs = torch.cat([weights[TABLE_OF[name]][ids[name]].flatten() for name in ids])
    assert_same_after_a_step(rows, ours, weights, theirs)


def test_a_step_makes_one_call_each_way_for_each_table(worker, tables):
    bags = sw.torch.EmbeddingBagCollection(tables)
    bags(dict.fromkeys(tables, torch.tensor([1, 1, 2]))).values().sum().backward()
    optimizer_for(bags).step()
    counts = {(kind.call, kind.target): kind.count for kind in worker.statistics().calls}
    assert counts["pull", "items"] == counts["update", "items"] == 1


@pytest.mark.parametrize("size", [0, 3])
def test_an_absent_feature_or_an_empty_batch_gives_zeros(tables, size):
    bags = sw.torch.EmbeddingBagCollection(tables)
    pooled = bags({"user": torch.arange(size)})
    assert pooled.values().shape == (size, 85)
    assert torch.equal(pooled["history"], torch.zeros(size, 40))
    pooled.values().sum().backward()
    assert torch.nn.utils.clip_grad_norm_(bags.parameters(), 1) == pytest.approx((5 * size) ** 0.5)
    optimizer_for(bags).step()


def test_wrong_features_are_named(tables):
    bags, ids = sw.torch.EmbeddingBagCollection(tables), torch.arange(4)
    with pytest.warns(UserWarning, match=r"has \['usr'\]"):
        bags({"usr": ids, "item": ids})
    for features, error, text in (
        ({"user": ids, "item": ids[:3]}, ValueError, "same number of bags"),
        ({"user": ids.float()}, TypeError, "the ids of 'user'"),
        ({"user": [1, 2]}, TypeError, "feature 'user' must be"),
        ({"user": (ids, torch.tensor([0, 3, 2]))}, sw.Error, "never decrease"),
        ({"user": (ids, torch.tensor([0, 5]))}, sw.Error, "exceed the 4 ids"),
        ({"user": (ids, torch.tensor([0]), torch.ones(3))}, ValueError, "weights of 'user'"),
        (ids, TypeError, "KeyedJaggedTensor or a dict"),
    ):
        with pytest.raises(error, match=text):
            bags(features)


class TorchRecModel(torch.nn.Module):
    def __init__(self, is_weighted):
        super().__init__()
        mode = torchrec.PoolingType.SUM if is_weighted else torchrec.PoolingType.MEAN
        self.bags = torchrec.EmbeddingBagCollection(
            [
                torchrec.EmbeddingBagConfig(ROWS, 4, "users", feature_names=["user"], pooling=mode),
                torchrec.EmbeddingBagConfig(ROWS, 8, "goods", feature_names=["item", "user"]),
            ],
            is_weighted=is_weighted,
        )
        self.rows = torchrec.EmbeddingCollection(
            [torchrec.EmbeddingConfig(ROWS, 4, "words", feature_names=["word", "item"])]
        )
        self.top = torch.nn.Linear(20, 1)

    def forward(self, features, labels):
        pooled, rows = self.bags(features), self.rows(features)
        extra = rows["word"].to_padded_dense(3).sin().mean() + pooled["user@users"].square().mean()
        return (self.top(pooled.values()).squeeze(1) - labels).square().mean() + extra


def jagged_batch():
    lengths = torch.randint(4, (4 * BATCH,))
    ids = torch.randint(ROWS, (int(lengths.sum()),))
    keys = ["word", "unused", "user", "item"]
    features = torchrec.KeyedJaggedTensor(keys, ids, torch.rand(len(ids)), lengths)
    return features, torch.randn(BATCH)


@pytest.mark.parametrize(("rule", "is_weighted"), [("sgd", True), ("adagrad", False)])
def test_a_torchrec_model_matches_its_twin(worker, rule, is_weighted):
    torch.manual_seed(0)
    data = [jagged_batch() for _ in range(100)]
    ours, plain = twins(worker, rule, TorchRecModel(is_weighted))
    for model in (ours, plain):
        clip = lambda model=model: torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)  # noqa: E731
        train(model, optimizer_for(model, rule), data, clip)
    assert len(worker.tables()) == 3
    assert ours.bags(data[0][0]).keys() == plain.bags(data[0][0]).keys()
    assert_same(ours, plain)


@pytest.mark.parametrize(("consistency", "lag"), [("synchronous", 0), ("asynchronous", 1)])
def test_pipelined_rows_miss_the_stated_number_of_steps(worker, consistency, lag):
    table = worker.table("t", 1, optimizer=sw.Sgd(lr=1), consistency=consistency)
    bags = sw.torch.EmbeddingBagCollection({"id": table})
    optimizer, seen = optimizer_for(bags), []
    for batch in sw.torch.pipeline([{"id": torch.tensor([7])}] * 50, bags.prefetch):
        value = bags(batch).values()
        seen.append(value.item())
        (-value).backward()
        optimizer.step()
    assert seen == [max(step - lag, 0) for step in range(50)]
    assert table.pull(7) == 50
    assert sum(kind.count for kind in worker.statistics().calls if kind.call == "pull") == 51


def test_a_pipelined_synchronous_model_matches_its_twin(worker):
    ours, plain = twins(worker, "adagrad", consistency="synchronous")
    train(ours, optimizer_for(ours, "adagrad"), sw.torch.pipeline(batches(100), ours.prefetch))
    train(plain, optimizer_for(plain, "adagrad"), batches(100))
    assert_same(ours, plain)


def test_a_prefetch_is_not_served_after_a_roll_back(tables):
    bags, batch = sw.torch.EmbeddingBagCollection(tables), {"user": torch.arange(3)}
    zeros = {name: torch.zeros_like(rows) for name, rows in bags.state_dict().items()}
    bags.prefetch(batch)
    bags.load_state_dict(zeros)
    assert not bags(batch).values().any()
