import asyncio
import inspect
import pickle
import queue
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shardwire as sw


def test_rows_are_written_read_and_removed(items):
    items.put([1, 2], [[1] * 4, [2] * 4])
    items.add([1, 1], np.ones((2, 4)))
    items.update([2], np.ones((1, 4)))
    assert items.pull([2, 1, 2])[:, 0].tolist() == [1.5, 3, 1.5]
    items.learning_rate = 0.1
    assert items.update_and_pull(1, [10] * 4).tolist() == [2] * 4
    items.erase([2])
    found = np.empty(2, bool)
    assert items.pull([1, 2], create=False, found=found)[:, 0].tolist() == [2, 0]
    assert found.tolist() == [True, False]
    assert items.count() == items.count_async().wait() == 1
    items.clear()
    assert list(items.scan()) == []
    items.drop()
    with pytest.raises(sw.Error, match="not_found"):
        items.pull([1])


def test_a_definition_comes_back_as_it_was_given(worker):
    fields = {
        "name": "caf\u00e9\n",
        "dim": 3,
        "optimizer": sw.Adam(lr=0.05, beta1=0.8, beta2=0.9, eps=1e-6),
        "init": sw.Uniform(-0.1, 0.3),
        "seed": 2**64 - 1,
        "routing": sw.ByRange(5, 500),
        "max_rows_per_shard": 77,
        "storage": "memory",
        "consistency": "synchronous",
    }
    worker.table(**fields)
    assert worker.tables() == [sw.TableDefinition(**fields)]
    assert worker.find_table(fields["name"]).definition == sw.TableDefinition(**fields)
    with pytest.raises(sw.Error) as raised:
        worker.table(fields["name"], 4)
    assert pickle.loads(pickle.dumps(raised.value)).code == "conflict"


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"dim": -1}, ValueError, "dim cannot be -1"),
        ({"dim": 0}, sw.Error, "dim"),
        ({"optimizer": "adam"}, TypeError, "not one of shardwire's Sgd"),
        ({"optimizer": sw.Adam}, TypeError, "a class, but must be an instance"),
        ({"optimizer": sw.Sgd(lr="fast")}, TypeError, "lr cannot be 'fast'"),
        ({"consistency": "sync"}, ValueError, "asynchronous, synchronous"),
        ({"timeout": -1}, ValueError, "timeout"),
    ],
)
def test_a_wrong_definition_is_named(worker, fields, error, words):
    with pytest.raises(error, match=words):
        worker.table(**{"name": "t", "dim": 4} | fields)


def test_a_wrong_setting_is_named():
    with pytest.raises(sw.Error, match="shardz"):
        sw.join(shardz=2)
    with pytest.raises(sw.Error, match="shards"):
        sw.join(shards="many")


def test_bags_and_several_tables_go_in_one_call(worker, items):
    tags = worker.table("tags", dim=2, optimizer=sw.Sgd(lr=1), init=sw.Constant(1))
    bags = sw.Bags([1, 2, 2], [0, 0, 2], weights=[1, 3, 5], pooling="mean")
    rows, vectors = worker.pull([(items, [7]), (tags, bags)])
    assert_array_equal(rows, items.pull([7]))
    assert vectors[:, 0].tolist() == tags.pull_bags(bags)[:, 0].tolist() == [0, 2, 5]
    worker.update([(items, [7], 2 * rows), (tags, bags, np.ones((3, 2)))])
    tags.update_bags(bags, np.ones((3, 2)))
    assert not items.pull([7]).any()
    assert tags.pull([1, 2])[:, 0].tolist() == [0, -12]


def test_a_checkpoint_loads_and_is_read_in_place(worker, items, tmp_path):
    keys = np.arange(-500, 500)
    rows = items.pull(keys)
    worker.save(tmp_path, blob=b"\0step")
    items.clear()
    assert worker.load_async(str(tmp_path)).wait() == sw.Loaded(1, b"\0step")
    saved = sw.Checkpoint(tmp_path).table("items")
    for table in (items, saved):
        assert table.count() == 1000
        assert_array_equal(table.pull(keys), rows)
        scanned_keys, scanned_rows = map(np.concatenate, zip(*table.scan(), strict=True))
        assert_array_equal(scanned_rows[scanned_keys.argsort()], rows)
    with pytest.raises(sw.Error, match="not_found"):
        worker.load_async(tmp_path / "none").wait()


def test_pulled_rows_stay_while_later_pulls_reuse_memory(pair):
    table = pair[0].table("wide", dim=64, init=sw.Normal())
    batches = np.arange(200 * 300).reshape(200, 300)
    views = [table.pull(keys)[1:] for keys in batches]
    expected = table.pull(batches, out=np.empty((200, 300, 64), np.float32))[:, 1:]
    pair[0].close()
    assert_array_equal(views, expected)


def test_a_dropped_write_finishes_and_frees_its_array(worker, items):
    deltas = np.ones((50_000, 4), np.float32)
    watch = weakref.ref(deltas)
    before = items.pull(3)
    items.add_async(np.arange(50_000), deltas)
    deltas[:] = 100
    del deltas
    assert watch() is None
    worker.flush()
    assert_array_equal(items.pull(3), before + 1)


def test_calls_are_awaited_and_cancelled(pair):
    first, second = pair
    table = first.table("t", dim=1, init=sw.Constant(7))

    async def main():
        met = asyncio.ensure_future(first.barrier_async("both"))
        rows = await asyncio.gather(*(table.pull_async([key]) for key in range(100)))
        assert np.sum(rows) == 700
        assert await table.count_async() == 100
        assert not met.done()
        await asyncio.gather(met, second.barrier_async("both"))
        alone = first.barrier_async("alone")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(alone, 0.01)
        with pytest.raises(sw.Error, match="cancelled"):
            await alone

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_hooks_and_statistics_see_calls_though_a_hook_raises():
    calls = queue.Queue()
    with sw.join(hooks={sw.CallFinished: calls.put, sw.NodeJoined: lambda _: 1 / 0}) as worker:
        rpc = worker.table("t", dim=2).pull_async([1, 2, 3])
        rpc.wait()
        event = next(entry for entry in iter(calls.get, None) if entry.call == "pull")
        assert (event.id, event.target, event.bytes, event.error) == (rpc.id, "t", 48, None)
        (pulls,) = (entry for entry in worker.statistics().calls if entry.call == "pull")
        assert (pulls.count, pulls.time) == (1, event.latency)
    with pytest.raises(TypeError, match="NodeJoined"):
        sw.join(hooks={"left": print})


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda _: sw.join(workers=4), sw.Error, "shardwire run --workers"),
        (lambda _: sw.join(rank=3), sw.Error, "one worker, of rank 0"),
        (lambda _: sw.join(hooks=[print]), TypeError, "hooks must map"),
        (lambda w: w.pull([("t", [1])]), TypeError, "a table from Worker.table"),
        (lambda w: w.barrier("b", roles="worker"), TypeError, "a list of roles"),
        (lambda w: w.world.block(10, 3), ValueError, "no block for group rank 3"),
        (lambda w: setattr(w.table("t", 1), "lr", 0.5), AttributeError, "lr"),
    ],
)
def test_a_mistake_is_named(worker, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(worker)


def test_the_two_barriers_are_counted_apart(worker):
    worker.barrier("b")
    worker.world.barrier()
    counts = {entry.call: entry.count for entry in worker.statistics().calls}
    assert (counts["barrier"], counts["group_barrier"]) == (1, 1)


def test_help_gives_a_blocking_call_its_own_result():
    assert inspect.signature(sw.Table.count).return_annotation == "int"
    assert inspect.signature(sw.Table.count_async).return_annotation == "Rpc[int]"


def test_handles_keep_their_worker_until_it_is_closed():
    assert sw.join().table("t", dim=1).pull([1]).tolist() == [[0]]
    with sw.join() as worker:
        table = worker.table("t", dim=1)
    with pytest.raises(sw.Error, match="closed"):
        table.pull([1])
