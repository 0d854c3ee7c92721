"""Compares calls on 2 servers with two replicas and with one, in alternating turns.

Arguments select the sections: calls, steps, rebuilding. `shardwire` must be on the PATH.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

import shardwire as sw
import training_step
from from_python import PAIRS, random, zipf
from local_cluster import LocalCluster

DIM, BATCH = 64, 4096
GRADIENTS = np.full((BATCH, DIM), 0.01, np.float32)
Job = tuple[LocalCluster, sw.Worker]


@contextlib.contextmanager
def job(transport: str, replicas: int) -> Iterator[Job]:
    with (
        LocalCluster(2, transport, "--replicas", str(replicas), log_level="error") as cluster,
        sw.join(scheduler=cluster.address, transport=transport) as worker,
    ):
        yield cluster, worker


def cpu_seconds(cluster: LocalCluster) -> float:
    """Of the servers and this process together, including the time that they spend polling."""
    threads = (t for s in cluster.servers for t in Path(f"/proc/{s.pid}/task").glob("*/schedstat"))
    return time.process_time() + sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def race(label: str, jobs: list[Job], turns: list[Callable[[], object]], calls: int) -> None:
    """Prints the times of two replicas and of one, in microseconds a call, and their ratios."""

    def measure(cluster: LocalCluster, turn: Callable[[], object]) -> tuple[float, float]:
        cpu, wall = cpu_seconds(cluster), time.perf_counter()
        turn()
        return time.perf_counter() - wall, cpu_seconds(cluster) - cpu

    sides = list(zip((cluster for cluster, _ in jobs), turns, strict=True))
    times = np.array([[measure(*side) for side in sides] for _ in range(PAIRS + 1)][1:])
    two, one = np.median(times[:, :, 0], axis=0) * 1e6 / calls
    wall_ratio, cpu_ratio = np.median(times[:, 0] / times[:, 1], axis=0)
    cpu = np.median(times[:, 0, 1]) * 1e6 / calls
    print(
        f"| {label} | {two:,.0f} | {one:,.0f} | {wall_ratio:.2f} | {cpu:,.0f} | {cpu_ratio:.2f} |",
        flush=True,
    )


def filled_table(worker: sw.Worker, batches: np.ndarray) -> sw.Table:
    table = worker.table("rows", DIM, optimizer=sw.Sgd(lr=0.01))
    for keys in batches:
        table.pull(keys)
    return table


def operations(table: sw.Table) -> dict[str, Callable[[np.ndarray], object]]:
    return {"Pull": table.pull, "Update": lambda keys: table.update(keys, GRADIENTS)}


def each(operation: Callable[[np.ndarray], object], batches: np.ndarray) -> None:
    for keys in batches:
        operation(keys)


def calls(transport: str) -> None:
    keys = random.integers(-(2**63), 2**63, (256, BATCH))
    batches = random.permutation(keys.ravel()).reshape(keys.shape)
    with job(transport, 2) as two, job(transport, 1) as one:
        both = [operations(filled_table(worker, keys)) for _, worker in (two, one)]
        for name in both[0]:
            turns: list[Callable[[], object]] = [partial(each, by[name], batches) for by in both]
            race(f"{name}, {transport}", [two, one], turns, len(batches))


def steps(transport: str) -> None:
    rule, peer_rule, _ = training_step.RULES["Row-wise Adagrad"]
    for bag in (1, 20):
        count = training_step.TABLES * training_step.BAGS * bag
        ids = list(torch.from_numpy(zipf(training_step.ROWS, training_step.BATCHES, count)))
        peer = training_step.Peer(peer_rule, ids, 1)
        with job(transport, 2) as two, job(transport, 1) as one:
            both = [training_step.Ours(worker, rule, peer) for _, worker in (two, one)]
            label = f"Step, bags of {bag}, {transport}"
            race(label, [two, one], [ours.turn for ours in both], training_step.BATCHES)


def rebuilding(transport: str) -> None:
    """Replaces a server, and times the calls while both shards are copied to it."""
    keys = random.integers(-(2**63), 2**63, (512, BATCH))

    def median_until(operation: Callable[[np.ndarray], object], wait: Callable[[], None]) -> float:
        times = []
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(wait)
            while not waiting.done():
                batch, started = keys.ravel()[random.integers(512) :: 512], time.perf_counter()
                operation(batch)
                times.append(time.perf_counter() - started)
            waiting.result()
        return 1e6 * statistics.median(times)

    with job(transport, 2) as (cluster, worker):
        for name, operation in operations(filled_table(worker, keys)).items():
            rest = median_until(operation, partial(time.sleep, 2))
            cluster.servers[1].kill()
            cluster.servers[1] = cluster.start_server(1)
            cluster.await_metrics("a new copy", lambda now: now["copies_in_progress"] != [0])
            started = time.perf_counter()
            busy = median_until(operation, cluster.await_copies)
            print(
                f"{name}, {transport}: {busy:.0f} us while copies are rebuilt, {busy / rest:.2f} "
                f"times as long as at rest. That took {time.perf_counter() - started:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    print("| Call | Two copies, us | One, us | Ratio | CPU of two, us | CPU ratio |")
    for section in (calls, steps, rebuilding):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            for way in ("shm", "tcp"):
                section(way)
