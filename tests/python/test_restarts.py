"""A standing cluster of real processes, any or all of which are killed."""

import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import shardwire as sw
from local_cluster import LocalCluster
from programs import BENCH, free_address, output_of, python

CHAOS = [sys.executable, BENCH / "chaos.py"]


def train(worker, steps):
    table = worker.table("t", 1, optimizer=sw.Sgd(lr=1), consistency="synchronous")
    for _ in range(steps):
        table.update(range(100), [[-1]] * 100)
        worker.step()
    assert (table.pull(range(100)) == worker.steps).all()
    return worker.steps


@pytest.mark.parametrize(("victim", "faults"), [("scheduler", 6), ("worker", 2)])
def test_training_through_kills_keeps_its_bits(victim, faults):
    assert "the same bits" in output_of([*CHAOS, "--victim", victim, "--faults", faults])


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_the_same_commands_bring_back_a_cluster_that_was_killed_at_once(tmp_path, request, place):
    saves = request.getfixturevalue("bucket") if place == "bucket" else str(tmp_path / "saves")
    flags = ["--state-dir", str(tmp_path / "state"), "--save-to", saves, "--replicas", "2"]
    with LocalCluster(2, "auto", *flags, "--save-every-steps", "5") as cluster:
        program = python("""
            from test_restarts import train
            saved = []
            with sw.join(team="a", hooks={sw.CheckpointSaved: saved.append}) as worker:
                while len(saved) < 2:
                    train(worker, 1)
                print(flush=True)
                train(worker, 10**9)
        """)
        env = os.environ | {"SHARDWIRE_SCHEDULER": cluster.address}
        env["PYTHONPATH"] = os.pathsep.join(sys.path)
        with subprocess.Popen(program, env=env, stdout=subprocess.PIPE) as trainer:
            assert trainer.stdout.readline()
            for process in (cluster.scheduler, *cluster.servers, trainer):
                process.kill()
        cluster.restart_scheduler()
        cluster.servers = [cluster.start_server(rank) for rank in range(2)]
        with sw.join(scheduler=cluster.address, team="a") as worker:
            assert worker.steps >= 10
            steps = train(worker, 1)

        output_of(["shardwire", "stop", "--scheduler", cluster.address])
        assert [node.wait(60) for node in (cluster.scheduler, *cluster.servers)] == [0, 0, 0]
    with (
        LocalCluster(3, "auto", *flags) as cluster,
        sw.join(scheduler=cluster.address, team="a") as worker,
    ):
        assert train(worker, 0) == steps


def test_save_and_stop_by_hand(tmp_path):
    (tmp_path / "file").touch()
    with LocalCluster(1, "auto", "--save-to", str(tmp_path / "saves")) as cluster:
        save, stop = (
            ["shardwire", verb, "--scheduler", cluster.address] for verb in ("save", "stop")
        )
        with sw.join(scheduler=cluster.address, team="a") as worker:
            assert "has no tables" in output_of(save, status=1)
            train(worker, 2)
        output_of([*save, tmp_path / "elsewhere"])
        assert sw.Checkpoint(tmp_path / "elsewhere/automatic").table("t").count() == 100
        (tmp_path / "saves").symlink_to(tmp_path / "file")
        assert "the cluster goes on" in output_of(stop, status=1)
        cluster.await_metrics("the failure to show", lambda now: now["healthy"] == [0])
        output_of([*stop, "--no-save"])
        assert cluster.servers[0].wait(60) == 0


def test_sigterm_leaves_the_cluster_running_and_a_second_scheduler_is_kept_out(tmp_path):
    with (
        LocalCluster(1, "auto", "--state-dir", str(tmp_path)) as cluster,
        sw.join(scheduler=cluster.address, team="a") as worker,
    ):
        train(worker, 1)
        second = ["shardwire", "scheduler", "--state-dir", tmp_path]
        assert "another scheduler is running" in output_of(second, status=1)
        cluster.scheduler.send_signal(signal.SIGTERM)
        assert cluster.scheduler.wait(60) == 0
        cluster.restart_scheduler()
        assert train(worker, 1) == 2
        now = cluster.metrics()
        assert (now["scheduler_restarts_total"], now["steps_total"]) == ([1], [2])


def status_at(address, path):
    try:
        with urllib.request.urlopen(f"http://{address}/{path}") as page:
            return page.status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_server_is_live_at_once_and_ready_when_it_has_joined():
    address, health = free_address(), free_address()
    command = ["shardwire", "server", "--scheduler", address, "--probes", health]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().startswith(b"listening")
            assert [status_at(health, path) for path in ("live", "ready", "x")] == [200, 503, 404]
            with subprocess.Popen(["shardwire", "scheduler", "--listen", address]):
                with sw.join(scheduler=address):
                    assert status_at(health, "ready") == 200
                output_of(["shardwire", "stop", "--scheduler", address])
        finally:
            server.kill()


MOVING_NAMES = """
    import pathlib, subprocess, sys, threading
    from test_restarts import train

    def start(host, *words):
        pathlib.Path("/etc/hosts").write_text(f"{host} head rows\\n")
        return subprocess.Popen(["shardwire", *words, "--log-level", "warn"])

    def start_both(host):
        scheduler = ["--listen", f"{host}:7000", "--state-dir", sys.argv[1]]
        server = ["--listen", f"{host}:7001", "--advertise", "rows", "--transport", "tcp"]
        return (
            start(host, "scheduler", *scheduler),
            start(host, "server", "--scheduler", "head:7000", "--rank", "0", *server),
        )

    nodes = start_both("127.0.0.2")
    left = threading.Event()
    hooks = {sw.NodeLeft: lambda _: left.set()}
    with sw.join(scheduler="head:7000", team="a", timeout=30, hooks=hooks) as worker:
        train(worker, 3)
        worker.checkpoint(sys.argv[1])
        for node in nodes:
            node.kill()
            node.wait()
        start_both("127.0.0.3")
        assert left.wait(30)
        worker.resume(sys.argv[1])
        print("steps:", train(worker, 1))
"""


def test_nodes_that_come_back_under_their_names_at_other_addresses_are_found(tmp_path):
    alone = Path(__file__).with_name("loopback_only.sh")
    command = [alone, *python(MOVING_NAMES), tmp_path / "state"]
    assert "steps: 4" in output_of(command, PYTHONPATH=os.pathsep.join(sys.path))


KILLS_ITS_SCHEDULER = """
    import os, pathlib, signal
    with sw.join() as worker:
        table = worker.table("t", 1, optimizer=sw.Sgd(lr=1), consistency="synchronous")
        launcher = pathlib.Path(f"/proc/{os.getppid()}/task/{os.getppid()}")
        for step in range(3):
            table.update([0], [[-1]])
            for child in (launcher / "children").read_text().split() if worker.rank == 0 else []:
                command = pathlib.Path(f"/proc/{child}/cmdline").read_bytes()
                if step and b"\\0scheduler\\0" in command:
                    os.kill(int(child), signal.SIGKILL)
            worker.step()
        print("total", table.pull([0]).sum())
"""


@pytest.mark.parametrize(("restarts", "transport"), [(2, "auto"), (2, "shm"), (1, "auto")])
def test_a_run_starts_its_scheduler_again(restarts, transport):
    flags = ["--workers", 2, "--restarts", restarts, "--transport", transport]
    command = ["shardwire", "run", *flags, "--", *python(KILLS_ITS_SCHEDULER)]
    output = output_of(command, status=0 if restarts == 2 else 128 + signal.SIGKILL)
    assert output.count("starting it again") == restarts
    assert output.count("total 6.0") == (2 if restarts == 2 else 0)
