"""Measures how soon a mirror has a change, and what it costs the shard, under a busy trainer.

The trainer, the server and the mirror are three processes. `shardwire` must be on the PATH.
"""

import multiprocessing
import os
import signal
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import shardwire as sw
from from_python import PAIRS, random, zipf
from local_cluster import LocalCluster

ROWS, DIM, BATCH = 2**21, 64, 4096
GRADIENTS = np.full((BATCH, DIM), 0.01, np.float32)
PROBE = np.array([-1])  # The key whose row the trainer keeps setting to a rising number.
TURN_SECONDS = 1.0


def serve(address: str, transport: str, orders: Connection) -> None:
    """Until its next order, it notes when it first sees each number in the probe's row."""
    mirror = sw.mirror("rows", scheduler=address, transport=transport)
    orders.send(None)
    while True:
        seen = []
        while not orders.poll(0.001):
            seen.append((mirror.pull(PROBE)[0, 0], time.monotonic()))
        if orders.recv() == "stop":
            return
        mirror.wait()
        orders.send([*seen, (mirror.pull(PROBE)[0, 0], time.monotonic())])


class Trainer:
    def __init__(self, table: sw.Table, ids: np.ndarray) -> None:
        self.table, self.ids, self.written = table, ids, list[float]()

    def turn(self, seconds: float) -> int:
        """Keeps two updates open, so that the shard is never idle. Returns how many it made."""
        end, count = time.monotonic() + seconds, 0
        last = self.table.update_async(self.ids[0], GRADIENTS)
        while time.monotonic() < end:
            count += 1
            following = self.table.update_async(self.ids[count % len(self.ids)], GRADIENTS)
            last.wait()
            last = following
            if count % 16 == 0:
                self.written.append(time.monotonic())
                self.table.put(PROBE, np.full((1, DIM), len(self.written), np.float32))
        last.wait()
        return count + 1


def cpu_per_update(pid: int, trainer: Trainer) -> float:
    def cpu() -> float:
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    before = cpu()
    count = trainer.turn(TURN_SECONDS)
    return (cpu() - before) / count


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def measure(transport: str, name: str, ids: np.ndarray) -> None:
    with (
        LocalCluster(1, transport, log_level="error") as cluster,
        sw.join(scheduler=cluster.address, transport=transport) as worker,
    ):
        pid = cluster.servers[0].pid
        mirrored, alone = (
            Trainer(worker.table(each, DIM, optimizer=sw.Adagrad()), ids)
            for each in ("rows", "twin")
        )
        for trainer in (mirrored, alone):
            trainer.table.pull(random.permutation(ROWS))
        context = multiprocessing.get_context("spawn")
        orders, theirs = context.Pipe()
        server = context.Process(
            target=serve, args=(cluster.address, transport, theirs), daemon=True
        )
        server.start()
        orders.recv()

        def catch_up() -> np.ndarray:
            orders.send("report")
            return np.array(orders.recv())

        costs, delays = [], []
        for _ in range(PAIRS):
            first = len(mirrored.written)
            cost = cpu_per_update(pid, mirrored)
            time.sleep(0.3)  # A report would hurry the mirror.
            seen = catch_up()
            numbers = np.arange(first, len(mirrored.written)) + 1
            delays += list(seen[np.searchsorted(seen[:, 0], numbers), 1] - mirrored.written[first:])
            costs.append((cost, cpu_per_update(pid, alone)))
        median, high = np.percentile(delays, [50, 99]) * 1000
        with_mirror, without = np.median(costs, axis=0) * 1e6
        ratio = statistics.median(a / b for a, b in costs)
        print(
            f"| {name}, {transport} | {median:.0f} | {high:.0f} | {with_mirror:.0f} "
            f"| {without:.0f} | {ratio:.2f} |",
            flush=True,
        )
        if (transport, name) == ("tcp", "uniform"):
            assert server.pid is not None
            os.kill(server.pid, signal.SIGSTOP)
            sizes = [resident_megabytes(pid)]
            for _ in range(5):
                mirrored.turn(4)
                sizes.append(resident_megabytes(pid))
            os.kill(server.pid, signal.SIGCONT)
            thawed = time.monotonic()
            assert catch_up()[-1, 0] == len(mirrored.written)
            print(
                f"\nWith the mirror frozen, the server's MB every 4 s: {np.round(sizes, 1)}. "
                f"Thawed, it caught up in {time.monotonic() - thawed:.2f} s"
            )
        orders.send("stop")
        server.join()


if __name__ == "__main__":
    print("| Ids | Median, ms | 99%, ms | Shard's CPU an update, us | With no mirror | Ratio |")
    for label in ("Zipf", "uniform"):
        drawn = (
            zipf(ROWS, 4096, BATCH) if label == "Zipf" else random.integers(0, ROWS, (4096, BATCH))
        )
        for way in ("shm", "tcp"):
            measure(way, label, drawn)
