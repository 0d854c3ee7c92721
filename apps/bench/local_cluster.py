"""A job's scheduler and servers, as processes on this host."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence

_PORTS = iter(random.SystemRandom().sample(range(10_000, 20_000), 10_000))


def free_address() -> str:
    """Below the ports that the kernel hands out, so that no other node gets it meanwhile."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise OSError("no port is free")


def freeze(process: "subprocess.Popen[bytes]") -> None:
    """Returns once the process has stopped or ended, which it may have done already."""
    process.send_signal(signal.SIGSTOP)
    if process.returncode is None:
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


class LocalCluster(contextlib.ExitStack):
    """Its processes end with the `with` block. `flags` are the scheduler's."""

    def __init__(
        self, servers: int, transport: str, *flags: str, address: str = "", log_level: str = "warn"
    ) -> None:
        super().__init__()
        self._processes: list[subprocess.Popen[bytes]] = []
        self.callback(self._end_processes)
        self.address, self.metrics_address = address or free_address(), free_address()
        self.transport, self.log_level = transport, log_level
        self.replicas = int(flags[flags.index("--replicas") + 1]) if "--replicas" in flags else 1
        places = ["--listen", self.address, "--metrics", self.metrics_address]
        self.scheduler_words = ["scheduler", *places, "--servers", str(servers), *flags]
        self.scheduler = self.start(*self.scheduler_words)
        self.servers = [self.start_server(rank) for rank in range(servers)]

    def start(self, *words: str, prefix: Sequence[str] = ()) -> "subprocess.Popen[bytes]":
        command = [*prefix, "shardwire", *words, "--log-level", self.log_level]
        self._processes.append(subprocess.Popen(command))
        return self._processes[-1]

    def _end_processes(self) -> None:
        """Stops all before it kills any, so that none reports the end of another."""
        for process in self._processes:
            freeze(process)
        for process in self._processes:
            process.kill()
            process.wait()

    def server_words(self, rank: int) -> list[str]:
        flags = ["--scheduler", self.address, "--rank", str(rank), "--transport", self.transport]
        return ["server", *flags, "--add", "--drain-on-term"]

    def start_server(self, rank: int) -> "subprocess.Popen[bytes]":
        return self.start(*self.server_words(rank))

    def kill_scheduler(self) -> None:
        self.scheduler.kill()
        self.scheduler.wait()

    def restart_scheduler(self) -> None:
        self.kill_scheduler()
        self.scheduler = self.start(*self.scheduler_words)

    def metrics(self) -> dict[str, list[float]]:
        """Each metric's samples, by its name without "shardwire_"."""
        with urllib.request.urlopen(f"http://{self.metrics_address}/metrics") as page:
            lines = page.read().decode().splitlines()
        samples: dict[str, list[float]] = {}
        for line in lines:
            if not line.startswith("#"):
                name = line.split("{")[0].removeprefix("shardwire_")
                samples.setdefault(name, []).append(float(line.split()[-1]))
        return samples

    def await_metrics(self, what: str, holds: Callable[[dict[str, list[float]]], bool]) -> None:
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError):  # The scheduler may not be listening yet.
                if holds(self.metrics()):
                    return
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited in vain for {what}")
            time.sleep(0.05)

    def await_copies(self) -> None:
        """Waits until each server has its own shard again, and its share of the backups."""
        self.await_metrics(
            "all copies",
            lambda now: (
                now["healthy"] == [1]
                and now["copies_in_progress"] == [0]
                and set(now["primaries"]) == {1}
                and set(now["backups"]) == {self.replicas - 1}
            ),
        )
