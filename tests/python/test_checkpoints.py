import collections
import concurrent.futures
import multiprocessing
import operator
import pickle
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import shardwire as sw
from programs import output_of


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_state_comes_back_as_it_was(worker, tmp_path):
    grid = torch.arange(6).reshape(2, 3)
    state = {
        "plain": [None, True, 2**100, -0.5, float("inf"), float("nan"), "\u00e9\ud800", b"\0\xff"],
        "keys": {1: "int", "1": "str", (1, 2): "tuple", None: {}},
        "like a marker": {"tensor": "x"},
        "counter": collections.Counter([3, 3, 8]),
        "arrays": (grid.numpy().T, np.zeros((0, 2)), np.array(True), np.float32(1.5)),
        "tensors": [grid.T, grid[0, ::3], grid[:0], grid.bool(), grid.bfloat16(), torch.tensor(7)],
        "random": np.random.RandomState(1).get_state(),
    }
    worker.save(tmp_path, state=state)
    assert_same(worker.load(tmp_path).state, state)
    assert_same(sw.Checkpoint(tmp_path).state, state)
    assert worker.load(tmp_path, state=False).state is None
    worker.save(tmp_path)
    assert worker.load(tmp_path) == sw.Loaded(2, b"")
    assert sw.Checkpoint(tmp_path).state is None


def test_the_arrays_are_stored_as_safetensors_and_copied_at_the_call(worker, tmp_path):
    weights = torch.ones(3, 2, dtype=torch.bfloat16)
    saving = worker.save_async(tmp_path, state={"w": weights, "n": np.arange(3, dtype=">i8")})
    weights += 1
    saving.wait()
    stored = sw.Checkpoint(tmp_path)._core.state()["state.safetensors"]
    expected = {"state['n']": torch.arange(3), "state['w']": weights - 1}
    assert_same(dict(sorted(safetensors.torch.load(stored.tobytes()).items())), expected)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"a": [1, torch.nn.ReLU()]}, r"state\['a'\]\[1\] is a ReLU.*state_dict"),
        ({"a": {1, 2}}, "is a set"),
        (np.array(["text"]), "has the type <U4"),
        (np.ma.array([1], mask=[True]), "is a MaskedArray"),
        (torch.eye(2).to_sparse(), "sparse"),
    ],
)
def test_a_state_that_cannot_be_stored_is_refused(worker, tmp_path, state, words):
    with pytest.raises(TypeError, match=words):
        worker.save(tmp_path / "ckpt", state=state)
    assert not (tmp_path / "ckpt").exists()


def test_a_model_and_its_optimizer_resume_with_the_same_bits(tmp_path):
    def run(folder, steps):
        with sw.join() as worker:
            table = worker.table("ids", dim=512, optimizer=sw.Adam(), init=sw.Normal())
            torch.manual_seed(0)
            dense = torch.nn.Sequential(torch.nn.Linear(512, 256), torch.nn.BatchNorm1d(256))
            adam = torch.optim.Adam(dense.parameters())
            schedule = torch.optim.lr_scheduler.MultiStepLR(adam, [1, 3])
            parts, step = {"dense": dense, "adam": adam, "schedule": schedule}, 0
            if loaded := worker.resume(folder):
                assert loaded.state["dense"]._metadata == dense.state_dict()._metadata
                step = loaded.state["step"]
                torch.set_rng_state(loaded.state["random"])
                for name, part in parts.items():
                    part.load_state_dict(loaded.state[name])
            for _ in range(step, steps):
                ids = torch.randint(20, (8,))
                rows = torch.from_numpy(table.pull(ids)).requires_grad_()
                adam.zero_grad()
                dense(rows).sin().sum().backward()
                table.update(ids, rows.grad)
                adam.step()
                schedule.step()
            state = {name: part.state_dict() for name, part in parts.items()}
            worker.checkpoint(
                folder, state={**state, "step": steps, "random": torch.get_rng_state()}
            )
            return dense.state_dict(), table.pull(range(20))

    run(tmp_path / "broken", 2)
    assert_same(run(tmp_path / "broken", 5), run(tmp_path / "unbroken", 5))


def test_all_workers_checkpoint_and_resume(pair, tmp_path):
    def run(worker):
        table = worker.table("counts", dim=1)
        assert worker.resume(tmp_path) is None
        table.add_async([1], [[1]])
        worker.checkpoint(tmp_path, state={"rank": np.array([worker.rank])}, tag="best")
        table = worker.table("counts", dim=1, init=sw.Constant(5), replace=True)
        assert table.pull([1]) == 5
        loaded = worker.resume(tmp_path, tag="best")
        return loaded.state["rank"].tolist(), loaded.tags, table.pull([1]).item()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, pair)) == [([0], ("best",), 2)] * 2


def test_a_wrong_argument_on_one_worker_fails_the_call_on_all(pair, tmp_path):
    def run(worker):
        with pytest.raises((TypeError, sw.Error), match="is a set"):
            worker.checkpoint(tmp_path, state=None if worker.rank else {1})
        with pytest.raises((TypeError, sw.Error), match="tag must be a string"):
            worker.resume(tmp_path, tag=5 if worker.rank else None)
        worker.checkpoint(tmp_path, state={1} if worker.rank else "the first")
        return worker.resume(tmp_path).state

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, pair)) == ["the first"] * 2


def test_chosen_tables_are_renamed_and_merged(worker, items, tmp_path):
    rows = items.pull([1, 2])
    worker.table("users", dim=1)
    worker.table("scratch", dim=1)
    worker.save(tmp_path, tables=[items, "users"])
    tuned = worker.table("tuned", dim=4, optimizer=sw.Adam())
    tuned.put([3], rows[:1])
    loaded = worker.load(tmp_path, tables={"tuned": "items"}, optimizer_state=False, merge=True)
    assert (loaded.tables, loaded.skipped) == (("tuned",), ("users",))
    assert (tuned.pull([1, 2, 3]) == rows[[0, 1, 0]]).all()
    for wrong in (
        {"tables": "items"},
        {"tables": [7]},
        {"tag": 7},
        {"state": {}},
        {"optimizer_state": {}},
        {"generation": -1},
    ):
        with pytest.raises(TypeError):
            worker.load(tmp_path, **wrong)


def test_the_command_shows_and_changes_tags(worker, items, tmp_path):
    folder = tmp_path / "ckpt"
    worker.table("users", dim=1, optimizer=sw.Adam())
    worker.save(folder, state={"epoch": 1}, tag="best\n", optimizer_state=False)
    worker.save(folder)
    shown = output_of(["shardwire", "inspect", folder, "--tag", "best\n"])
    assert 'generation 1\n  tags: "best\\n"' in shown
    assert 'state "state.json": 24 bytes' in shown
    assert '"users": 0 rows, without optimizer state' in shown
    assert "generation 2" not in shown

    assert "generation 2 has" in output_of(["shardwire", "tag", folder, "final"])
    output_of(["shardwire", "export", folder, "items", tmp_path / "x.npy", "--tag", "final"])
    output_of(["shardwire", "tag", folder, "best\n", "--remove"])
    worker.save(folder, keep=1)
    assert "2 to 3, not 1" in output_of(
        ["shardwire", "tag", folder, "x", "--generation", 1], status=1
    )
    final = sw.Checkpoint(folder, tag="final")
    final.add_tag("shipped")
    final.remove_tag("final")
    assert final.tags == sw.Checkpoint(folder, 2).tags == ("shipped",)


def test_a_saved_table_pools_bags_like_a_live_one(worker, tmp_path):
    random = np.random.default_rng(0)
    table = worker.table("wide", dim=512, init=sw.Normal())
    table.pull(range(50))
    worker.save(tmp_path)
    saved = sw.Checkpoint(tmp_path).table("wide")
    keys, offsets = random.integers(60, size=2000), [0, 0, 3, 900, 901, 1500, 2000]
    for weights, pooling in ((None, "sum"), (random.random(2000), "mean")):
        bags = sw.Bags(keys, offsets, weights, pooling)
        expected = table.pull_bags(bags, create=False)
        np.testing.assert_allclose(saved.pull_bags(bags), expected, atol=1e-3)
    with pytest.raises(sw.Error, match="offsets must start at 0"):
        saved.pull_bags(sw.Bags([1], [1]))


def test_a_saved_table_is_pickled_as_a_reference(worker, items, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = items.pull(range(1000))
    worker.save("ckpt")
    saved = sw.Checkpoint("ckpt").table("items")
    assert repr(saved) == "<shardwire.SavedTable 'items', dim=4, 1000 rows, generation 1>"
    worker.save("ckpt")
    monkeypatch.chdir("/")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert (pool.apply(operator.methodcaller("pull", range(1000)), [saved]) == rows).all()
    pickled = pickle.dumps(saved)
    assert len(pickled) < 1000
    shutil.rmtree(tmp_path / "ckpt")
    worker.save(tmp_path / "ckpt")
    with pytest.raises(sw.Error, match="another run's"):
        pickle.loads(pickled)


def test_optimizer_state_goes_through_scan_and_put(worker):
    table = worker.table("t", dim=2, optimizer=sw.RowWiseAdagrad(lr=1))
    assert (table.name, table.dim) == ("t", 2)
    assert repr(table).startswith("<shardwire.Table 't', dim=2, optimizer=RowWiseAdagrad(lr=1")
    table.put([7], [[1, 1]], optimizer_state=[[9]])
    table.update([7], [[4, 4]])
    ((keys, rows, state),) = table.scan(optimizer_state=True)
    assert (keys.tolist(), state.tolist()) == ([7], [[25]])
    np.testing.assert_allclose(rows, [[0.2, 0.2]], rtol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(1, 1\)"):
        table.put([7], [[1, 1]], optimizer_state=[[9, 9]])
