"""Several jobs in one process, as when a notebook's cell is run again."""

import asyncio
import contextlib
import gc
import weakref

import pytest

import shardwire as sw

pytestmark = pytest.mark.filterwarnings("error:join")


class Trainer:
    """Its worker's hook refers back to it."""

    def __init__(self):
        self.events = []
        self.worker = sw.join(hooks={sw.CallFinished: self.note})

    def note(self, event):
        self.events.append(event.call)


def test_a_second_job_warns_while_the_first_is_in_use():
    table = sw.join().table("t", 1)
    with pytest.warns(UserWarning, match=r"second job.*close\(\) it first") as caught:
        second = sw.join()
    assert caught[0].filename == __file__
    assert (second.tables(), table.count()) == ([], 0)


@pytest.mark.parametrize(
    "leave",
    [
        sw.Worker.close,
        lambda worker: worker.abort("done"),
        lambda worker: worker.__exit__(None, None, None),
    ],
)
def test_a_job_that_has_ended_causes_no_warning(leave):
    first = sw.join()
    leave(first)
    sw.join().close()


def test_separate_jobs_and_clients_cause_no_warning(standing_cluster):
    with sw.join(scheduler=standing_cluster), sw.join():
        sw.join(scheduler="").close()
        sw.join(scheduler=standing_cluster).close()


def test_a_job_ends_with_its_last_reference(without_gc):
    async def use(worker):
        table = worker.table("t", 64).with_priority(1)
        rows = await table.pull_async(range(1024))
        table.update_async(range(1024), rows)
        await table.count_async()
        next(table.scan())
        worker.world.all_reduce(rows)
        with contextlib.suppress(sw.Error):
            worker.find_table("missing")
        return rows

    worker = sw.join(hooks={sw.CallFinished: repr})
    rows, reference = asyncio.run(use(worker)), weakref.ref(worker)
    del worker
    assert reference() is None
    assert not rows.any()


def test_a_worker_that_only_its_hook_refers_to_ends_at_the_next_join(without_gc):
    reference = weakref.ref(Trainer().worker)
    with sw.join():
        assert reference() is None


def test_hooks_last_until_their_worker_has_ended():
    trainer = Trainer()
    gc.collect()
    trainer.worker.table("t", 1).pull([1])
    trainer.worker.close()
    assert "pull" in trainer.events

    calls = []
    sw.join(hooks={sw.CallFinished: lambda event: calls.append(event.call)}).table("t", 1).pull([1])
    assert "pull" in calls
