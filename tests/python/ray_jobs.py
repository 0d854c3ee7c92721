"""Runs the named jobs on a local Ray cluster. Start it only through test_ray.py."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray
import ray.cluster_utils

import shardwire as sw
import shardwire.ray
from programs import await_that, output_of, python

KEYS = range(1000)
METRICS = "127.0.0.1:9400"


def processes(*words):
    """The running `shardwire` commands that have these words."""
    return [
        process
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "shardwire" and {*words} <= {*(process.info["cmdline"] or ())}
    ]


def raylet_of(process):
    return process.parent().parent().pid


def await_successor(process, *words):
    await_that("the process has ended", lambda: process not in processes(*words))
    (successor,) = await_that("Ray has restarted it", lambda: processes(*words))
    return successor


def await_health():
    top = ["shardwire", "top", METRICS, "--once", "--json", "--interval", 0.01]
    await_that("all copies are back", lambda: '"troubles":[]' in output_of(top))


def train(nodes):
    """Ray Train's workers kill a server at step 3, and one of themselves at step 6."""
    import ray.train.torch

    def open_table(worker):
        return worker.table("t", 1, optimizer=sw.Sgd(lr=1), consistency="synchronous")

    def loop():
        with cluster.join(team="clicks") as worker:
            assert (worker.rank, worker.size) == (ray.train.get_context().get_world_rank(), 2)
            table = open_table(worker)
            first = worker.steps
            for step in range(first, 10):
                table.update(KEYS, [[-1]] * len(KEYS))
                table.pull(KEYS)  # The gradients have arrived, so a new team must drop them.
                if (first, step, worker.rank) == (0, 3, 0):
                    os.kill(victim_pid, signal.SIGKILL)
                if (first, step, worker.rank) == (0, 6, 1):
                    os.kill(os.getpid(), signal.SIGKILL)
                worker.step()
            assert first == 6

    with sw.ray.Cluster(servers=2, replicas=2, metrics=METRICS) as cluster:
        assert len({raylet_of(server) for server in processes("server")}) == 2
        (victim,) = processes("server", "1")
        victim_pid = victim.pid
        ray.train.torch.TorchTrainer(
            loop,
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(failure_config=ray.train.FailureConfig(max_failures=1)),
        ).fit()
        await_successor(victim, "server", "1")
        await_health()
        with cluster.join(team="clicks", rank=0, workers=1) as worker:
            assert worker.steps == 10
            assert (open_table(worker).pull(KEYS) == 20).all()
    await_that("all processes have ended", lambda: not processes())


def actors(nodes):
    """Kills the actors of a server and of the scheduler, and starts again from the last save."""
    with sw.ray.Cluster(2, replicas=2, metrics=METRICS, save_to=Path("/run/saves")) as cluster:
        with cluster.join() as worker:
            table = worker.table("t", 1)
            for words in (["server", "0"], ["scheduler"]):
                (victim,) = processes(*words)
                victim.parent().kill()
                await_successor(victim, *words)
                table.add(KEYS, [[1]] * len(KEYS))
                worker.tables()
        await_health()
        with pytest.raises(RuntimeError, match="only the process that started"):
            ray.get(ray.put(cluster)).close()
    await_that("all processes have ended", lambda: not processes())
    with (
        sw.ray.Cluster(save_to="/run/saves", encrypt=True) as cluster,
        ray.get(ray.put(cluster)).join() as worker,
    ):
        assert (worker.table("t", 1).pull(KEYS) == 2).all()


def refusals(nodes):
    with pytest.raises(sw.Error, match="'replica' is not a setting"):
        sw.ray.Cluster(replica=2)
    with pytest.raises(sw.Error, match=r"(?s)the scheduler did not start.*replicas"):
        sw.ray.Cluster(replicas=2)
    with pytest.raises(sw.Error, match="server 0 did not start in time"):
        sw.ray.Cluster(server_options={"num_cpus": 99}, timeout=0.5)
    await_that("all processes have ended", lambda: not processes())


def node(nodes):
    """Kills a whole Ray node."""
    doomed = nodes.add_node(num_cpus=3)
    raylet = doomed.all_processes["raylet"][0].process.pid
    with sw.ray.Cluster(3, replicas=2, metrics=METRICS) as cluster, cluster.join() as worker:
        table = worker.table("t", 1)
        table.put(KEYS, [[7]] * len(KEYS))
        await_health()
        (victim,) = (each for each in processes("server") if raylet_of(each) == raylet)
        rank = victim.cmdline()[victim.cmdline().index("--rank") + 1]
        nodes.remove_node(doomed, allow_graceful=False)
        await_successor(victim, "server", rank)
        await_health()
        assert (table.pull(KEYS) == 7).all()


def driver(nodes):
    program = python("""
        import os, shardwire.ray
        cluster = sw.ray.Cluster()
        os.kill(os.getpid(), 9)
    """)
    output_of(program, status=-signal.SIGKILL, RAY_ADDRESS=nodes.address)
    await_that("all processes have ended", lambda: not processes())


def manual(nodes):
    nodes.add_node(num_cpus=3)
    page = (Path(__file__).parents[2] / "docs/ray.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "__main__"})


if __name__ == "__main__":
    assert os.getppid() == 1, __doc__
    nodes = ray.cluster_utils.Cluster()
    for _ in range(2):
        nodes.add_node(num_cpus=2, include_dashboard=False)
    nodes.connect()
    for job in sys.argv[1:]:
        start = time.monotonic()
        globals()[job](nodes)
        print(f"passed: {job}, in {time.monotonic() - start:.0f} s", flush=True)
    ray.shutdown()  # A driver whose node ends first exits with an error.
