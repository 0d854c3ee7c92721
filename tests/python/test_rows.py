"""16-bit rows, admission, eviction and the optimizers, as Python and the command show them."""

import json
import re
import subprocess
import urllib.request

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import shardwire as sw
import shardwire.torch
from programs import output_of
from twins import Model, batches, optimizer_for, train, twins

TORCH_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (sw.AdamW(0.05), torch.optim.AdamW),
        (sw.AdamW(0.05, eps=0.01, weight_decay=0.3), torch.optim.AdamW),
        (sw.Adam(0.05, eps=1e-12, weight_decay=0.3), torch.optim.Adam),
        (sw.Adagrad(0.05, weight_decay=0.3), torch.optim.Adagrad),
    ],
)
def test_optimizers_match_pytorchs_in_float64(worker, ours, theirs):
    table = worker.table("t", 19, optimizer=ours, init=sw.Normal())
    weight = torch.tensor(table.pull(range(10)), dtype=torch.float64)
    optimizer = theirs([weight], lr=ours.lr, eps=ours.eps, weight_decay=ours.weight_decay)
    for gradient in np.random.default_rng(0).normal(size=(50, 10, 19)).astype(np.float32):
        table.update(range(10), gradient)
        weight.grad = torch.tensor(gradient, dtype=torch.float64)
        optimizer.step()
    np.testing.assert_allclose(table.pull(range(10)), weight, atol=1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        {"optimizer": sw.Ftrl(0.1, 2, 3, 4, 0.5), "dtype": "fp16", "admit": sw.MinCount(7, 2**20)},
        {"optimizer": sw.AdamW(), "state_dtype": "bf16", "evict": sw.Idle(5, 0.1, 100, 10**6)},
        {"optimizer": sw.RowWiseAdam(weight_decay=0.1), "evict": sw.LeastRecent(max_bytes=10**6)},
        {"optimizer": sw.RowWiseAdagrad(weight_decay=0.1), "evict": sw.LeastFrequent(10)},
    ],
)
def test_a_definition_survives_a_checkpoint_of_format_2(worker, tmp_path, fields):
    worker.table("t", 3, **fields)
    worker.save(tmp_path)
    assert vars(sw.Checkpoint(tmp_path).table("t").definition).items() >= fields.items()
    assert (tmp_path / "manifest").read_bytes()[8] == 2


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dtype": "half"}, "not one of float32, bf16, fp16"),
        ({"state_dtype": "fp16"}, "too small for fp16"),
        ({"admit": 3}, "not one of shardwire's MinCount"),
        ({"admit": sw.MinCount(0)}, "count is 0, but must be 1 to 1000"),
        ({"admit": sw.MinCount(2, 100)}, "1024 partitions need at least 32768"),
        ({"evict": sw.MinCount()}, "not one of shardwire's LeastRecent"),
        ({"evict": sw.LeastRecent()}, "needs max_rows or max_bytes"),
        ({"evict": sw.LeastRecent(9), "max_rows_per_shard": 3}, "set only one limit"),
        ({"evict": sw.LeastRecent(2)}, "each of the 3 shards needs at least one"),
        ({"evict": sw.LeastFrequent(max_bytes=10)}, "too small for one row"),
        ({"evict": sw.Idle(max_rows=10)}, "needs steps or seconds"),
        ({"evict": sw.Idle(seconds=float("nan"))}, "seconds is nan"),
        ({"optimizer": sw.Ftrl(beta=0)}, "beta is 0"),
        ({"optimizer": sw.AdamW(weight_decay=-1)}, "weight_decay is -1"),
    ],
)
def test_a_bad_definition_names_its_cause(worker, fields, words):
    with pytest.raises((sw.Error, TypeError, ValueError), match=words):
        worker.table("t", 3, **fields)


@pytest.mark.parametrize("dtype", TORCH_TYPES)
@pytest.mark.parametrize("dim", [1, 33])
def test_narrow_rows_are_the_same_live_in_place_and_exported(worker, tmp_path, dtype, dim):
    rows = torch.randn(500, dim, generator=torch.Generator().manual_seed(0))
    narrow = rows.to(TORCH_TYPES[dtype])
    table = worker.table("t", dim, dtype=dtype)
    table.put(range(500), rows)
    worker.save(tmp_path)
    saved = sw.Checkpoint(tmp_path).table("t")
    for readable in (table, saved):
        assert_close(torch.from_numpy(readable.pull(range(500))), narrow.float(), rtol=0, atol=0)
        pooled = readable.pull_bags(sw.Bags([1, 2], [0]))
        assert_close(torch.from_numpy(pooled[0]), narrow[1:3].float().sum(0))

    for name in ("t.safetensors", "t.npy"):
        output_of(["shardwire", "export", tmp_path, "t", tmp_path / name])
    assert_close(
        safetensors.torch.load_file(tmp_path / "t.safetensors")["rows"], narrow, rtol=0, atol=0
    )
    np.testing.assert_array_equal(np.load(tmp_path / "t.rows.npy"), narrow.float())


def test_a_load_converts_between_dtypes(worker, tmp_path):
    wide = worker.table("wide", 4, optimizer=sw.Adagrad(), init=sw.Normal())
    wide.update([1], np.full((1, 4), 0.3))
    narrow = worker.table("narrow", 4, optimizer=sw.Adagrad(), dtype="fp16", state_dtype="bf16")
    worker.save(tmp_path, tables=[wide])
    worker.load(tmp_path, tables={narrow: "wide"})
    [(_, rows, state)] = narrow.scan(optimizer_state=True)
    np.testing.assert_array_equal(rows, wide.pull([1]).astype(np.float16))
    np.testing.assert_array_equal(state, torch.full((1, 4), 0.09).bfloat16().float())


def test_fp16_clamps_with_a_warning(worker, capfd):
    table = worker.table("t", 2, dtype="fp16")
    table.put([1], [[-1e5, 3]])
    assert table.pull([1]).tolist() == [[-65504, 3]]
    assert "values beyond 65504" in capfd.readouterr().err


def test_a_load_that_clamps_warns(worker, tmp_path, capfd):
    worker.table("wide", 1).put([1], [[1e6]])
    worker.save(tmp_path)
    worker.load(tmp_path, tables={worker.table("narrow", 1, dtype="fp16"): "wide"})
    assert 'clamped values of table "narrow"' in capfd.readouterr().err


def test_a_write_of_more_rows_than_the_limit_warns(worker, capfd):
    table = worker.table("t", 1, evict=sw.LeastRecent(9))
    table.update([1] * 10, np.ones((10, 1)))
    assert capfd.readouterr().err == ""
    table.update(range(10), np.ones((10, 1)))
    assert "writes 10 rows" in capfd.readouterr().err


def test_routing_by_range_warns_that_shares_may_lie_unused(worker, capfd):
    worker.table("t", 2, routing=sw.ByRange(), evict=sw.LeastRecent(100))
    assert "route it by hash" in capfd.readouterr().err


def test_a_limit_in_bytes_counts_rows_state_and_overhead(worker):
    evict = sw.LeastRecent(max_bytes=900 * (2 * 10 + 4 * 10 + 56))
    table = worker.table("t", 10, optimizer=sw.Adagrad(), dtype="bf16", evict=evict)
    table.pull(range(5000))
    assert table.count() == 900


def test_the_counts_show_in_the_metrics_in_top_and_in_inspect(tmp_path):
    with sw.join(metrics="127.0.0.1:0") as worker:
        table = worker.table("t", 1, admit=sw.MinCount(2), evict=sw.LeastRecent(6))
        for _ in range(2):
            table.update(range(10), np.ones((10, 1)))
        table.pull(range(20))
        with urllib.request.urlopen(f"http://{worker.metrics_address}/metrics") as reply:
            totals = dict(re.findall(r"table_(\w+)_total\{.*\} (\d+)", reply.read().decode()))
        expected = {
            "lookups": "20",
            "hits": "6",
            "admissions": "10",
            "refusals": "10",
            "evictions": "4",
        }
        assert totals.items() >= expected.items()
        worker.save(tmp_path)
        summary = "10 admissions, 10 refusals, 4 evictions, and a hit rate of 30.0%"
        assert summary in output_of(["shardwire", "inspect", tmp_path])

        command = [
            "shardwire",
            "top",
            "--once",
            "--json",
            "--interval",
            "0.5",
            worker.metrics_address,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
            while top.poll() is None:
                table.update(range(10), np.ones((10, 1)))
                table.pull(range(20))
            [shown] = json.load(top.stdout)["tables"]
        assert shown["hit_rate"] == pytest.approx(0.3)
        assert (
            min(shown[f"{name}_per_second"] for name in ("admissions", "refusals", "evictions")) > 0
        )


@pytest.mark.parametrize("consistency", ["asynchronous", "synchronous"])
@pytest.mark.parametrize("has_stand_ins", [True, False])
def test_a_batch_counts_once_though_two_features_and_a_prefetch_have_the_id(
    worker, consistency, has_stand_ins
):
    table = worker.table("t", 2, init=sw.Constant(1), admit=sw.MinCount(3), consistency=consistency)
    item = sw.torch.Embedding(table, parameter=has_stand_ins)
    history = sw.torch.EmbeddingBag(table, parameter=has_stand_ins)
    model = torch.nn.ModuleList([item, history])
    optimizer = torch.optim.SGD(model.parameters()) if has_stand_ins else sw.torch.Optimizer(model)
    ids = torch.tensor([[7, 7]])
    for rows_after_step in (0, 0, 1):
        item.prefetch(ids)
        optimizer.zero_grad()
        (item(ids).sum() + history(ids).sum()).backward()
        optimizer.step()
        model.eval()
        item(ids)
        model.train()
        assert table.count() == rows_after_step


def test_a_sharded_model_trains_in_bf16_like_its_twin(worker):
    ours, plain = twins(worker, "adagrad", dtype="bf16", state_dtype="bf16")
    for model in (ours, plain):
        train(model, optimizer_for(model, "adagrad"), batches(30))
    assert ours.user.table.definition.dtype == "bf16"
    [batch] = batches(1, seed=1)
    assert_close(ours(*batch), plain(*batch), rtol=0.01, atol=0)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"evict": sw.LeastRecent(9)}, "kept only 9 of the 40 imported rows"),
        ({"admit": sw.MinCount()}, "regardless of admit"),
        ({"optimizer": sw.Ftrl()}, "Ftrl replaces"),
    ],
)
def test_shard_warns_if_importing_the_weights_defeats_an_option(worker, fields, words):
    with pytest.warns(UserWarning, match=words):
        sw.torch.shard(Model(), worker, **{"optimizer": sw.Sgd(), **fields})


def test_load_state_dict_warns_if_rows_are_evicted(worker):
    table = worker.table("t", 2, evict=sw.LeastRecent(9))
    with pytest.warns(UserWarning, match="kept only 9 of the 40"):
        sw.torch.Embedding(table, parameter=True).load_state_dict({"weight": torch.ones(40, 2)})
