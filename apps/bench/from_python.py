"""Compares pulls from Python with C++, and counts the bytes that pooling saves.

`shardwire` and `benchmarks` must be on the PATH.
"""

import contextlib
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import shardwire as sw

PAIRS = 15
random = np.random.default_rng(0)


@contextlib.contextmanager
def cluster(transport: str, shards: int = 1) -> Iterator[sw.Worker]:
    """Starts a standing cluster in child processes, and yields a worker that has joined it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    os.environ.update(
        SHARDWIRE_SCHEDULER=address, SHARDWIRE_TRANSPORT=transport, SHARDWIRE_LOG_LEVEL="error"
    )
    scheduler = subprocess.Popen(
        ["shardwire", "scheduler", "--listen", address], stdout=subprocess.DEVNULL
    )
    server = subprocess.Popen(
        ["shardwire", "server", "--shards", str(shards)], stdout=subprocess.DEVNULL
    )
    with scheduler, server:
        try:
            with sw.join() as worker:
                yield worker
        finally:
            scheduler.terminate()


def median_seconds(action: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    times = []
    for given in inputs:
        started = time.perf_counter()
        action(given)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def race(label: str, unit: float, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    pairs = [(ours(), theirs()) for _ in range(PAIRS + 1)][1:]
    first, second = (statistics.median(times) / unit for times in zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"| {label} | {first:,.1f} | {second:,.1f} | {ratio:.2f} |", flush=True)


def zipf(rows: int, *shape: int) -> NDArray[np.int64]:
    """Draws ids so that the probability of id i is roughly proportional to 1 / i."""
    return np.asarray(np.exp(random.uniform(0, np.log(rows), shape)) - 1, np.int64)


def pulls(transport: str, dim: int) -> None:
    keys = random.integers(-(2**63), 2**63, (512, 4096))
    batches = random.permutation(keys.ravel()).reshape(keys.shape)
    with cluster(transport) as worker, tempfile.NamedTemporaryFile() as file:
        table = worker.table("rows", dim)
        for batch in keys:
            table.put(batch, np.ones((len(batch), dim)))
        batches.tofile(file.name)
        command = ["benchmarks", "pull", file.name, "4096"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

            def in_cpp() -> float:
                assert peer.stdin and peer.stdout
                os.write(peer.stdin.fileno(), b"\n")
                return float(peer.stdout.readline()) / 1e6

            in_python = partial(median_seconds, table.pull, list(batches))
            race(f"{dim} floats, {transport}", 1e-6, in_python, in_cpp)


def pooling(shards: int, label: str, keys: NDArray[np.int64]) -> None:
    with cluster("tcp", shards) as worker:
        table = worker.table("rows", 32)

        def bytes_of(action: Callable[[], object]) -> int:
            before = worker.statistics().brokers["tcp"].copied_bytes
            action()
            return worker.statistics().brokers["tcp"].copied_bytes - before

        bags = sw.Bags(keys, np.arange(0, len(keys), 20))
        pooled, plain = bytes_of(lambda: table.pull_bags(bags)), bytes_of(lambda: table.pull(keys))
        print(f"| {label} | {shards} | {pooled:,} | {plain:,} | {1 - pooled / plain:.0%} |")


def main() -> None:
    print("| Pull of 4,096 rows | Python, us | C++, us | Ratio |\n|---|---|---|---|")
    for transport in ("shm", "tcp"):
        for dim in (16, 64):
            pulls(transport, dim)
    print(
        "\n| 2,048 bags of 20 | Shards | Bytes, pooled | As rows | Saved |\n|---|---|---|---|---|"
    )
    for shards in (1, 4):
        pooling(shards, "uniform ids", random.integers(2**21, size=2048 * 20))
        pooling(shards, "Zipf ids", zipf(2**21, 2048 * 20))


if __name__ == "__main__":
    main()
