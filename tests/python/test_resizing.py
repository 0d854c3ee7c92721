"""Adding, draining and restarting servers, with the real commands."""

import json
import signal

import pytest
import torch

import shardwire as sw
import shardwire.torch
from programs import output_of, phases_of_resize, python
from resize import Cluster


@pytest.fixture
def cluster():
    with Cluster("auto") as cluster:
        yield cluster


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_growing_and_draining_under_load_keeps_exact_totals_and_balance(transport):
    phases = phases_of_resize("--rows", 2**17, "--transport", transport)
    assert phases["2 to 8"]["moved_share"] >= 0.7
    assert phases["8 to 3"]["moved_share"] >= 0.6
    assert max(phase["imbalance"] for phase in phases.values()) < 0.1


def test_a_lookup_that_was_planned_before_a_move_trains_the_same(cluster):
    def train(worker, after_forward):
        torch.manual_seed(0)
        table = worker.table("t", 64, optimizer=sw.Sgd(lr=0.1), init=sw.Normal())
        module = sw.torch.Embedding(table)
        for step in range(3):
            loss = module(torch.randperm(5000)[:4000]).square().sum()
            after_forward(step)
            loss.backward()
        return table.pull(range(5000))

    with sw.join() as alone, sw.join(scheduler=cluster.address) as worker:
        changes = [cluster.grow, cluster.shrink, lambda: None]
        assert (train(worker, lambda step: changes[step]()) == train(alone, lambda _: None)).all()


def test_the_last_server_is_not_drained_and_says_so_on_sigterm(cluster):
    with sw.join(scheduler=cluster.address):
        drain = ["shardwire", "drain", "--scheduler", cluster.address]
        output_of([*drain, 0])
        assert "no other server" in output_of([*drain, 1], status=1)
        assert "has no server 7" in output_of([*drain, 7], status=1)
        top = ["shardwire", "top", cluster.metrics_address, "--once", "--json", "--interval", 0.01]
        view = json.loads(output_of(top))
        assert [(s["state"], s["partitions"]) for s in view["shards"]] == [
            ("left", 0),
            ("up", 1024),
        ]
        assert view["troubles"] == []
        cluster.servers[1].send_signal(signal.SIGTERM)
        assert [server.wait(60) for server in cluster.servers] == [0, 1]


def test_a_further_server_needs_add(cluster):
    with sw.join(scheduler=cluster.address):
        assert "pass --add" in output_of(
            ["shardwire", "server", "--scheduler", cluster.address], status=1
        )


SURVIVOR = """
    import os, pathlib, signal, sys, time
    with sw.join() as worker:
        table = worker.table("t", 1)
        table.put([1], [[5]])
        worker.save(sys.argv[1] + "/saved")
        for death in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP):
            os.kill(int(pathlib.Path(sys.argv[1], "pid").read_text()), death)
            while True:
                try:
                    table.pull([1])
                except sw.Error as error:
                    if "rows were lost" in str(error):
                        break
                time.sleep(0.01)
            worker.load(sys.argv[1] + "/saved")
            print("resumed with", table.pull([1])[0, 0])
"""


@pytest.mark.parametrize(("restarts", "status"), [(3, 0), (2, 1)])
def test_run_restarts_a_stopped_a_killed_and_a_frozen_server_as_often_as_it_may(
    tmp_path, restarts, status
):
    server = tmp_path / "server"
    server.write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec shardwire server\n")
    server.chmod(0o755)
    flags = ["--restarts", restarts, "--dead-after", 2, "--server-program", server]
    output = output_of(["shardwire", "run", *flags, "--", *python(SURVIVOR), tmp_path], status)
    assert output.count("resumed with 5.0") == output.count("starting it again") == restarts
