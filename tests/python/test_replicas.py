"""Replicas, with real processes that are killed, frozen and cut off."""

import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import shardwire as sw
import shardwire.torch
from local_cluster import LocalCluster, freeze
from programs import BENCH, MPIRUN, free_address, output_of, phases_of_resize, python, torchrun


@pytest.mark.parametrize(
    ("fault", "transport"),
    [("kill", "shm"), ("kill", "tcp"), ("freeze", "shm"), ("silence", "tcp")],
)
def test_training_through_faults_keeps_its_bits(fault, transport):
    flags = ["--victim", "server", "--faults", 2, "--fault", fault, "--transport", transport]
    assert "the same bits" in output_of([sys.executable, BENCH / "chaos.py", *flags])


def test_servers_with_replicas_are_added_and_drained_under_load():
    phases = phases_of_resize("--rows", 2**16, "--replicas", 2)
    assert max(phase["imbalance"] for phase in phases.values()) < 0.1


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWIRE_DATA_DIR", str(tmp_path))
    with LocalCluster(2, "shm", "--replicas", "2") as cluster:
        yield cluster


def test_a_thawed_server_does_not_write_into_rows_that_were_returned(cluster):
    with sw.join(scheduler=cluster.address) as worker:
        table, keys = worker.table("t", 64), np.arange(4096)
        table.put(keys, np.ones((4096, 64)))
        table.pull(keys)
        freeze(cluster.servers[0])
        rows = table.pull(keys)
        assert (rows == 1).all()
        rows[:] = 5
        cluster.servers[0].send_signal(signal.SIGCONT)
        cluster.await_copies()
        assert (rows == 5).all()


def test_a_lookup_is_not_spoilt_by_a_thawed_server(cluster):
    with sw.join(scheduler=cluster.address) as worker:
        table, keys = worker.table("t", 64), torch.arange(4096)
        bags = sw.torch.EmbeddingBagCollection({"ids": table})
        batch = {"ids": keys[:, None]}
        table.put(keys, np.ones((4096, 64)))
        freeze(cluster.servers[0])
        table.put_async(keys, np.full((4096, 64), 2))
        with torch.no_grad():
            assert (bags(batch).values() == 2).all()
        cluster.servers[0].send_signal(signal.SIGCONT)
        cluster.await_copies()
        assert (table.pull(keys) == 2).all()


def test_a_table_in_files_fails_over_and_top_and_hooks_tell_of_it(cluster):
    events, has_come = [], threading.Event()

    def hook(event):
        events.append(event)
        has_come.set()

    with sw.join(scheduler=cluster.address, hooks={sw.ShardFailedOver: hook}) as worker:
        table = worker.table("t", 8, optimizer=sw.Adagrad(), init=sw.Normal(), storage="files")
        rows = table.update_and_pull(range(5000), np.ones((5000, 8)))
        cluster.servers[0].kill()
        assert (table.pull(range(5000)) == rows).all()
        assert has_come.wait(60)
        assert [(e.node.rank, e.shard.rank, e.new_server) for e in events] == [(0, 0, 1)]

        top = ["shardwire", "top", cluster.metrics_address, "--once", "--interval", 0.01]
        assert "serves server 0 (shard 0)" in output_of(top)
        view = json.loads(output_of([*top, "--json"]))
        assert (view["missing_copies"], view["failovers"]) == (2, 1)
        assert "server 0 (shard 0) has 1 of 2 copies" in view["troubles"]


def test_a_backup_without_the_memory_is_reported_and_calls_go_on(cluster):
    cluster.servers[1].kill()
    cluster.start(*cluster.server_words(1), "--memory-limit", str(2**24))
    with sw.join(scheduler=cluster.address) as worker:
        table = worker.table("t", 256, routing=sw.ByModulo())
        keys = np.arange(0, 2**16, 2)  # All on server 0, and twice what server 1 can hold.
        table.put(keys, np.ones((len(keys), 256)))
        top = ["shardwire", "top", cluster.metrics_address, "--once", "--json", "--interval", 0.01]
        troubles = json.loads(output_of(top))["troubles"]
        assert any("1 of 2 copies" in trouble and "memory" in trouble for trouble in troubles)
        assert (table.pull(keys) == 1).all()


KILLER = """
    import os, pathlib, signal, sys, time
    with sw.join() as worker:
        table, pid = worker.table("t", 1), pathlib.Path(sys.argv[1], "pid0")
        table.put(range(100), [[5]] * 100)
        first = pid.read_text()
        os.kill(int(first), signal.SIGKILL)
        print(f"total {table.pull(range(100)).sum()}")
        while sys.argv[2] == "waits" and not (worker.dead_nodes() or pid.read_text() != first):
            time.sleep(0.01)
        while sys.argv[2] == "waits" and sys.argv[3] == "1" and pid.read_text() == first:
            time.sleep(0.01)
"""


@pytest.mark.parametrize(("pace", "restarts"), [("waits", 1), ("waits", 0), ("leaves", 0)])
def test_a_servers_death_does_not_end_a_run(tmp_path, pace, restarts):
    server = tmp_path / "server"
    server.write_text(
        f"#!/bin/sh\necho $$ > {tmp_path}/pid$SHARDWIRE_RANK\nexec shardwire server\n"
    )
    server.chmod(0o755)
    flags = ["--servers", 2, "--replicas", 2, "--restarts", restarts, "--server-program", server]
    output = output_of(
        ["shardwire", "run", *flags, "--", *python(KILLER), tmp_path, pace, restarts]
    )
    assert "total 500.0" in output
    assert output.count("starting it again (1 of 1)") == restarts


def test_a_replacement_that_cannot_start_does_not_end_a_run(tmp_path):
    server, pid = tmp_path / "server", f"{tmp_path}/pid$SHARDWIRE_RANK"
    server.write_text(
        f"#!/bin/sh\necho >> {tmp_path}/starts\n[ -e {pid} ] && exit 3\n"
        f"echo $$ > {pid}\nexec shardwire server\n"
    )
    server.chmod(0o755)
    program = python("""
        import os, pathlib, signal, sys, time
        with sw.join() as worker:
            os.kill(int(pathlib.Path(sys.argv[1], "pid0").read_text()), signal.SIGKILL)
            while len(pathlib.Path(sys.argv[1], "starts").read_text()) < 4:
                time.sleep(0.01)
            print("rows", worker.table("t", 1).count())
    """)
    flags = ["--servers", 2, "--replicas", 2, "--restarts", 2, "--server-program", server]
    assert "rows 0" in output_of(["shardwire", "run", *flags, "--", *program, tmp_path])


def test_ranks_that_host_the_servers_are_warned(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import shardwire as sw\nsw.join().close()\n")
    assert "replicas do not help here" in output_of(torchrun(script), SHARDWIRE_REPLICAS="2")


UNDER_LAUNCHER = """
import os, signal, sys
import shardwire as sw

with sw.join() as worker:
    table = worker.table("t", 1)
    table.add(range(100), [[1]] * 100)
    worker.barrier("added")
    if worker.rank == 0:
        os.kill(int(sys.argv[1]), signal.SIGKILL)
    worker.barrier("killed")
    print(f"total {table.pull(range(100)).sum()}")
"""


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_separate_servers_fail_over_under_a_launcher(tmp_path, monkeypatch, launcher):
    script, address = tmp_path / "train.py", free_address()
    script.write_text(UNDER_LAUNCHER)
    monkeypatch.setenv("SHARDWIRE_TOKEN", "secret")
    job = {"SERVERS": "2", "REPLICAS": "2", "PORT": address.split(":")[1]}
    ranks = {"torchrun": torchrun(script), "mpirun": [*MPIRUN, "-n", 2, sys.executable, script]}
    servers = [subprocess.Popen(["shardwire", "server", "--scheduler", address]) for _ in range(2)]
    try:
        variables = {f"SHARDWIRE_{name}": value for name, value in job.items()}
        output = output_of([*ranks[launcher], servers[0].pid], **variables)
        assert output.count("total 200.0") == 2
        assert [server.wait(60) for server in servers] == [-signal.SIGKILL, 0]
    finally:
        for server in servers:
            server.kill()
