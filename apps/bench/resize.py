"""Grows a job from 2 to 8 servers and drains it to 3, while a worker updates rows without pause.

It prints what each phase cost, and fails unless every row ends with its exact total.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import shardwire as sw
from local_cluster import LocalCluster

DIM, BATCH = 64, 4096


class Cluster(LocalCluster):
    """A standing cluster that starts with 2 servers."""

    def __init__(self, transport: str, replicas: int = 1) -> None:
        super().__init__(2, transport, "--replicas", str(replicas))

    def await_balance(self, servers: int) -> None:
        def is_balanced(now: dict[str, list[float]]) -> bool:
            shares = [share for share in now["partitions"] if share]
            return len(shares) == servers and max(shares) - min(shares) <= 1

        self.await_metrics(f"{servers} equal shares", is_balanced)

    def grow(self) -> None:
        self.servers += [self.start_server(rank) for rank in range(2, 8)]
        self.await_balance(8)

    def shrink(self) -> None:
        """Drains one server by the command, and four by SIGTERM."""
        for server in self.servers[1:5]:
            server.terminate()
        subprocess.run(["shardwire", "drain", "0", "--scheduler", self.address], check=True)
        if statuses := [server.returncode for server in self.servers[:5] if server.wait()]:
            raise RuntimeError(f"drained servers exited with {statuses}")
        self.await_balance(3)


def measure(
    cluster: Cluster, table: sw.Table, totals: np.ndarray, change: Callable[[], None]
) -> dict[str, float]:
    """Makes calls until `change` has returned. `totals` counts each key's updates."""
    moved_before, started = cluster.metrics()["moved_rows_total"][0], time.perf_counter()
    random, gradients = np.random.default_rng(0), np.full((BATCH, DIM), -1, np.float32)
    times = []
    with ThreadPoolExecutor(1) as pool:
        changed = pool.submit(change)
        while not changed.done():
            keys = (random.integers(len(totals)) + 61 * np.arange(BATCH)) % len(totals)
            start = time.perf_counter()
            table.update(keys, gradients)
            times.append(time.perf_counter() - start)
            totals[keys] += 1
        changed.result()
    rows = [count for count in cluster.metrics()["table_rows"] if count]
    return {
        "seconds": time.perf_counter() - started,
        "calls": len(times),
        "median_ms": 1e3 * float(np.median(times)),
        "longest_ms": 1e3 * max(times),
        "imbalance": max(rows) / min(rows) - 1,
        "moved_share": (cluster.metrics()["moved_rows_total"][0] - moved_before) / len(totals),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2**21, help="A power of two, at least 4096")
    parser.add_argument("--transport", default="auto")
    parser.add_argument("--replicas", type=int, default=1, choices=[1, 2])
    options = parser.parse_args()
    with (
        Cluster(options.transport, options.replicas) as cluster,
        sw.join(scheduler=cluster.address) as worker,
    ):
        table = worker.table("rows", DIM, optimizer=sw.Sgd(lr=1))
        totals = np.zeros(options.rows, np.float32)
        batches = np.arange(options.rows).reshape(-1, BATCH)
        for keys in batches:
            table.pull(keys)

        def rest() -> None:
            time.sleep(options.rows / 2**21)

        phases = {
            "2 at rest": rest,
            "2 to 8": cluster.grow,
            "8 at rest": rest,
            "8 to 3": cluster.shrink,
            "3 at rest": rest,
        }
        for name, change in phases.items():
            figures = measure(cluster, table, totals, change)
            print(json.dumps({"phase": name} | {key: round(x, 3) for key, x in figures.items()}))
        is_exact = all((table.pull(keys) == totals[keys, None]).all() for keys in batches)
        if not is_exact or table.count() != options.rows:
            raise SystemExit("rows or updates were lost")


if __name__ == "__main__":
    main()
