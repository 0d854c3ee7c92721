"""Trains on 3 servers with 2 replicas and 2 workers, and fails one process after another.

It waits for the job to be whole again after each fault, and prints the longest call that the fault
has caused. It fails if a call fails, a read is not exact, or the trained rows differ by a bit from
those of an undisturbed run. If only servers fail, the job has a fixed size. Otherwise the workers
are a team on a standing cluster, whose scheduler has a state folder.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from chaos_worker import NOTABLE_SECONDS, WORKERS, Plan, work
from local_cluster import LocalCluster

SERVERS = 3
ROLES = ["server", "scheduler", "worker"]


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


class Cluster(LocalCluster):
    """With `is_spread`, each server is in a network namespace of its own."""

    def __init__(self, transport: str, is_spread: bool, state: Path | None) -> None:
        self.is_spread = is_spread
        flags = ["--state-dir", str(state)] if state else ["--workers", str(WORKERS)]
        flags += ["--replicas", "2"]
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

    def resident_megabytes(self) -> list[float]:
        """The scheduler's, and then the largest server's."""
        statms = [Path(f"/proc/{node.pid}/statm") for node in (self.scheduler, *self.servers)]
        pages = [int(statm.read_text().split()[1]) for statm in statms]
        return [count * os.sysconf("SC_PAGE_SIZE") / 2**20 for count in (pages[0], max(pages[1:]))]


class Workers(contextlib.ExitStack):
    """As under torchrun, if one of them is killed, all are started again."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.start()

    def start(self) -> None:
        pool = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"))
        self.enter_context(pool)
        self.callback((self.plan.folder / "stop").touch)
        self.results = [pool.submit(work, self.plan, rank) for rank in range(WORKERS)]
        while len(self.marks()) < WORKERS:
            self.check_running()
            time.sleep(0.05)

    def marks(self) -> list[Path]:
        return list(self.plan.folder.glob("worker *"))

    def check_running(self) -> None:
        for result in self.results:
            if result.done():
                result.result()

    def kill_one(self) -> None:
        os.kill(int(random.choice(self.marks()).name.split()[1]), signal.SIGKILL)
        wait(self.results)
        self.close()
        for mark in (*self.marks(), self.plan.folder / "stop"):
            mark.unlink()
        self.start()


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


def cause_faults(
    options: argparse.Namespace, cluster: Cluster, workers: Workers
) -> list[tuple[float, str]]:
    """Returns when each fault began, and its victim's role."""
    faults: list[tuple[float, str]] = []
    memory, end = [], time.monotonic() + 60 * options.minutes
    while len(faults) < options.faults or time.monotonic() < end:
        workers.check_running()
        time.sleep(random.uniform(0, 0.05))
        role = random.choice(ROLES) if options.victim == "any" else options.victim
        faults.append((time.monotonic(), role))
        if role == "server":
            cluster.fail(random.randrange(SERVERS), options.fault)
        elif role == "worker":
            workers.kill_one()
        else:
            cluster.kill_scheduler()
            time.sleep(options.downtime)
            cluster.restart_scheduler()
            cluster.await_copies()
        memory.append(cluster.resident_megabytes())
    time.sleep(options.calm)
    workers.check_running()
    failovers = cluster.metrics()["failovers_total"][0]
    if failovers != (expected := sum(role == "server" for _, role in faults)):
        raise SystemExit(f"{expected} faults of servers have caused {failovers:.0f} failovers")
    for third in np.array_split(memory, 3) if len(memory) >= 30 else []:
        scheduler, server = np.median(third, axis=0)
        print(f"memory in a third of the run: scheduler {scheduler:.0f}, server {server:.0f} MiB")
    return faults


def run(options: argparse.Namespace, steps: int | None) -> tuple[int, set[str]]:
    """Returns the steps and the workers' digests. A run of given `steps` has no faults."""
    team = None if options.victim == "server" else "chaos"
    with TemporaryDirectory() as name:
        folder = Path(name)
        state = folder / "state" if team else None
        with (
            Cluster(options.transport, options.fault == "silence", state) as cluster,
            Workers(
                Plan(cluster.address, folder, team, not options.asynchronous, steps)
            ) as workers,
        ):
            faults = cause_faults(options, cluster, workers) if steps is None else []
            (folder / "stop").touch()
            results = [result.result() for result in workers.results]
        if steps is None:
            print_stalls(folder / "stalls", faults)
            print(f"{results[0][0]} steps: no call failed, and all totals are exact")
    return results[0][0], {digest for _, digest in results}


def print_stalls(stalls: Path, faults: list[tuple[float, str]]) -> None:
    longest = np.full(len(faults) + 1, NOTABLE_SECONDS)
    stalls.touch()
    for end, seconds in (map(float, line.split()) for line in stalls.read_text().splitlines()):
        number = np.searchsorted([start for start, _ in faults], end)
        longest[number] = max(longest[number], seconds)
    by_role: dict[str, list[float]] = {} if faults else {"no": [longest[0]]}
    for index, (_, role) in enumerate(faults, 1):
        by_role.setdefault(role, []).append(longest[index])
        print(f"{role} fault {index}: the longest call took {1e3 * longest[index]:.0f} ms")
    for role, times in by_role.items():
        median, p99, worst = 1e3 * np.percentile(times, [50, 99, 100])
        print(
            f"{role} faults ({len(times)}), longest call: "
            f"median {median:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms"
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--victim", choices=[*ROLES, "any"], default="any")
    parser.add_argument("--faults", type=int, default=10)
    parser.add_argument("--minutes", type=float, default=0, help="Go on with faults for so long")
    parser.add_argument(
        "--fault", choices=["kill", "freeze", "silence"], default="kill", help="For servers"
    )
    parser.add_argument("--downtime", type=float, default=0, help="Seconds without a scheduler")
    parser.add_argument("--transport", choices=["shm", "tcp"], default="shm")
    parser.add_argument("--calm", type=float, default=0, help="Seconds to go on after the faults")
    parser.add_argument("--asynchronous", action="store_true", help="Only count, and do not train")
    options = parser.parse_args()
    if options.asynchronous and options.victim in ("worker", "any"):
        parser.error("--asynchronous takes no steps to go on from, so give another --victim")
    return options


def main() -> None:
    options = parse_options()
    if options.fault == "silence":
        options.transport = "tcp"
        make_network()
    steps, digests = run(options, None)
    if options.asynchronous:
        return
    if digests != run(options, steps)[1] or len(digests) != 1:
        raise SystemExit("the trained rows differ from an undisturbed run's")
    print("the trained rows have the same bits as an undisturbed run's")


if __name__ == "__main__":
    main()
