"""Trains on 3 servers with 2 replicas and 2 workers, and fails one random server after another.

It waits for the copies to be rebuilt after each fault, and prints the longest call that the fault
has caused. It fails if a call fails, a read is not exact, or the trained rows differ by a bit from
those of an undisturbed run.
"""

import argparse
import contextlib
import hashlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shardwire as sw
from local_cluster import LocalCluster

SERVERS, WORKERS, DIM, BATCH, ROWS = 3, 2, 64, 4096, 2**15
NOTABLE_SECONDS = 0.005


@dataclass
class Report:
    """What one worker has seen. `stalls` has the end and the length of each slow call."""

    steps: int = 0
    digest: str = ""
    stalls: list[tuple[float, float]] = field(default_factory=list)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        if (end := time.monotonic()) - start > NOTABLE_SECONDS:
            self.stalls.append((end, end - start))


def count(table: sw.Table, totals: np.ndarray, own: np.ndarray, rank: int, report: Report) -> None:
    """Adds 1 to some of the worker's own rows, and checks what it reads back."""
    keys, gradients = own * WORKERS + rank, np.full((len(own), DIM), -1, np.float32)
    totals[own] += 1
    with report.timing():
        if report.steps % 2 == 0:
            rows = table.update_and_pull(keys, gradients)
        else:
            table.update(keys, gradients)
    if report.steps % 2 != 0:
        with report.timing():
            rows = table.pull(keys)
    if not (rows == totals[own, None]).all():
        raise RuntimeError(f"worker {rank} has read wrong totals in step {report.steps}")


def train(worker: sw.Worker, table: sw.Table, keys: np.ndarray, report: Report) -> None:
    """One synchronous step, whose gradients depend on the rows that it reads."""
    with report.timing():
        rows = table.pull(keys)
    gradients = rows - rows.mean(axis=0) + (keys % 7 - 3)[:, None].astype(np.float32)
    with report.timing():
        table.update(keys, gradients)
    with report.timing():
        worker.step()


def work(address: str, rank: int, trains: bool, steps: int | None, folder: Path) -> Report:
    """Runs so many steps, or else until `folder` has a file called "stop"."""
    report, draws, totals = Report(), np.random.default_rng(rank), np.zeros(ROWS, np.float32)
    with sw.join(scheduler=address, rank=rank, timeout=30) as worker:
        counts = worker.table("counts", DIM, optimizer=sw.Sgd(lr=1))
        weights = worker.table(
            "weights", DIM, optimizer=sw.Adam(), init=sw.Normal(), consistency="synchronous"
        )
        (folder / str(rank)).touch()
        while report.steps != steps:
            keys = (draws.integers(ROWS) + 61 * np.arange(BATCH)) % ROWS
            count(counts, totals, keys, rank, report)
            if trains:
                train(worker, weights, keys, report)
            report.steps += 1
            stops = np.array([steps is None and (folder / "stop").exists()], np.float32)
            if trains:
                worker.world.all_reduce(stops)
            if stops[0]:
                break
        if not (counts.pull(np.arange(ROWS) * WORKERS + rank) == totals[:, None]).all():
            raise RuntimeError(f"worker {rank}'s rows have wrong totals")
        trained = weights.pull(np.arange(ROWS), create=False)
        report.digest = hashlib.sha256(trained.tobytes()).hexdigest()
    return report


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


class Cluster(LocalCluster):
    """With `is_spread`, each server is in a network namespace of its own."""

    def __init__(self, transport: str, is_spread: bool) -> None:
        self.is_spread = is_spread
        flags = ["--replicas", "2", "--workers", str(WORKERS)]
        address = "10.2.0.1:7000" if is_spread else ""
        super().__init__(SERVERS, transport, *flags, address=address, log_level="error")

    def start_server(self, rank: int) -> "subprocess.Popen[bytes]":
        if not self.is_spread:
            return super().start_server(rank)
        words = [*self.server_words(rank), "--listen", "0.0.0.0:0"]
        return self.start(*words, prefix=["ip", "netns", "exec", f"host{rank}"])

    def fail(self, rank: int, fault: str) -> None:
        """Returns when the server is back, with all its copies."""
        server, failovers = self.servers[rank], self.metrics()["failovers_total"][0]
        if fault == "kill":
            server.kill()
            server.wait()
            self.servers[rank] = self.start_server(rank)
        elif fault == "freeze":
            server.send_signal(signal.SIGSTOP)
        else:
            ip(f"link set port{rank} nomaster")
        self.await_metrics("a failover", lambda now: now["failovers_total"][0] > failovers)
        if fault == "freeze":
            server.send_signal(signal.SIGCONT)
        elif fault == "silence":
            ip(f"link set port{rank} master switch")
        self.await_copies()


def make_network() -> None:
    """Runs this program again in namespaces of its own, where it puts the hosts on a bridge."""
    if os.getpid() != 1:
        spaces = ["--user", "--map-root-user", "--net", "--mount", "--pid"]
        os.execvp("unshare", ["unshare", *spaces, "--fork", "--kill-child", *sys.orig_argv])
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ["SHARDWIRE_INSECURE"] = "1"
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    ip("link set lo up")
    ip("link add switch address 02:00:00:00:00:01 up type bridge")
    ip("address add 10.2.0.1/24 dev switch")
    for rank in range(SERVERS):
        ip(f"netns add host{rank}")
        ip(f"link add port{rank} up master switch type veth peer name eth0 netns host{rank}")
        ip(f"-n host{rank} address add 10.2.0.{rank + 2}/24 dev eth0")
        ip(f"-n host{rank} link set eth0 up")


def check_running(workers: list[Future[Report]]) -> None:
    for worker in workers:
        if worker.done():
            worker.result()


def run(options: argparse.Namespace, steps: int | None) -> tuple[list[Report], list[float]]:
    """Returns the reports, and when each fault began. A run of given `steps` has no faults."""
    spawn, starts = multiprocessing.get_context("spawn"), []
    with (
        TemporaryDirectory() as name,
        ProcessPoolExecutor(WORKERS, spawn) as pool,
        Cluster(options.transport, options.fault == "silence") as cluster,
    ):
        folder, trains = Path(name), not options.asynchronous
        workers = [
            pool.submit(work, cluster.address, rank, trains, steps, folder)
            for rank in range(WORKERS)
        ]
        while steps is None and len(list(folder.iterdir())) < WORKERS:
            check_running(workers)
            time.sleep(0.05)
        for _ in range(options.faults if steps is None else 0):
            check_running(workers)
            time.sleep(random.uniform(0, 0.05))
            starts.append(time.monotonic())
            cluster.fail(random.randrange(SERVERS), options.fault)
        if steps is None:
            time.sleep(options.calm)
            check_running(workers)
            failovers = cluster.metrics()["failovers_total"][0]
            if failovers != options.faults:
                raise SystemExit(f"{options.faults} faults have caused {failovers:.0f} failovers")
        (folder / "stop").touch()
        return [worker.result() for worker in workers], starts


def print_stalls(reports: list[Report], starts: list[float], fault: str) -> None:
    longest = np.full(len(starts) + 1, NOTABLE_SECONDS)
    for report in reports:
        for end, seconds in report.stalls:
            number = np.searchsorted(starts, end)
            longest[number] = max(longest[number], seconds)
    for index, seconds in enumerate(longest[1:], 1):
        print(f"{fault} {index}: the longest call took {1e3 * seconds:.0f} ms")
    median, p99, worst = 1e3 * np.percentile(longest[1:] if starts else longest, [50, 99, 100])
    print(
        f"{len(starts)} faults in {reports[0].steps} steps: no call failed, and all totals are "
        f"exact. Longest call: median {median:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=10)
    parser.add_argument("--fault", choices=["kill", "freeze", "silence"], default="kill")
    parser.add_argument("--transport", choices=["shm", "tcp"], default="shm")
    parser.add_argument("--calm", type=float, default=0, help="Seconds to go on after the faults")
    parser.add_argument("--asynchronous", action="store_true", help="Only count, and do not train")
    options = parser.parse_args()
    if options.fault == "silence":
        options.transport = "tcp"
        make_network()
    reports, starts = run(options, None)
    print_stalls(reports, starts, options.fault)
    if options.asynchronous:
        return
    undisturbed, _ = run(options, reports[0].steps)
    if {report.digest for report in reports} != {undisturbed[0].digest}:
        raise SystemExit("the trained rows differ from an undisturbed run's")
    print("the trained rows have the same bits as an undisturbed run's")


if __name__ == "__main__":
    main()
