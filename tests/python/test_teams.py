import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import shardwire as sw
import shardwire.torch
from shardwire.torch import _sharded_tables


def run_team(address, size, work, **settings):
    def run(rank):
        with sw.join(scheduler=address, team="a", rank=rank, workers=size, **settings) as worker:
            return work(worker)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def shard(worker):
    model = torch.nn.Embedding.from_pretrained(torch.full((100, 2), 7.0), freeze=False)
    return sw.torch.shard(model, worker, optimizer=sw.Sgd(lr=1))


@pytest.mark.filterwarnings("ignore:.*restart")
def test_a_sharded_model_goes_on_with_teams_of_any_size(standing_cluster):
    def train(worker):
        model = shard(worker)
        model(torch.tensor([3])).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        return worker.steps, model.table.pull([3])[0, 0]

    for steps, size in enumerate((1, 2, 1), 1):
        assert run_team(standing_cluster, size, train) == [(steps, 7 - steps)] * size


def test_an_import_that_its_team_did_not_finish_is_done_again(standing_cluster, monkeypatch):
    with sw.join(scheduler=standing_cluster, team="a") as worker, monkeypatch.context() as patch:

        def die_halfway(table, rows, overwrite):
            table.put(range(50), rows[:50])
            worker.abort("killed")
            raise SystemExit

        patch.setattr(_sharded_tables, "import_rows", die_halfway)
        with pytest.raises(sw.Error):
            shard(worker)
    with sw.join(scheduler=standing_cluster, team="a") as worker:
        assert (shard(worker).table.pull(range(100)) == 7).all()
        assert len(worker.tables()) == 1


def test_a_teams_hooks_give_ranks_in_the_team(standing_cluster):
    ranks, has_all = [], threading.Event()

    def note(event):
        ranks.append(event.node.rank)
        if len(ranks) == 4:
            has_all.set()

    with sw.join(scheduler=standing_cluster) as client:

        def meet(worker):
            if worker.rank == 0:
                client.barrier("alone", count=1)
            worker.barrier("all")
            assert has_all.wait(60)

        run_team(standing_cluster, 2, meet, hooks={sw.BarrierEntered: note})
    assert sorted(ranks) == [0, 0, 1, 1]
