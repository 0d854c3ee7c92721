"""A standing cluster whose scheduler and servers are Ray actors."""

import collections
import contextlib
import http.client
import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import warnings
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._error import Error
from ._settings import texts_of
from ._worker import Worker, join

__all__ = ["Cluster"]

_RESERVED = {"add", "advertise", "probes", "listen", "rank", "scheduler", "state_dir", "workers"}
# Runs a command that the kernel kills when its parent ends. 1 is PR_SET_PDEATHSIG.
_TIE_TO_PARENT = """
import ctypes, os, signal, sys
if ctypes.CDLL(None).prctl(1, signal.SIGKILL) != 0 or os.getppid() != int(sys.argv[1]):
    sys.exit("cannot tie the process to its actor")
os.execv(sys.argv[2], sys.argv[2:])
"""


class Cluster:
    """Starts a scheduler on this Ray node and servers on all, and waits until they have joined.

    Ray restarts any that ends. Settings are the flags of `shardwire scheduler` and `shardwire
    server`, with underscores. `server_options` are Ray's options for each server's actor.
    Pass the cluster to tasks, actors or a training function, and call `join` there.

        with sw.ray.Cluster(servers=3, replicas=2) as cluster: ...
    """

    address: str
    token: str

    def __init__(
        self,
        servers: int = 1,
        *,
        server_options: Mapping[str, Any] | None = None,
        **settings: str | float | os.PathLike[str] | None,
    ) -> None:
        variables = _as_variables({"servers": servers, **settings})
        known = {**os.environ, **variables}
        self.token = known.get("SHARDWIRE_TOKEN") or secrets.token_hex(32)
        self._encrypt = known.get("SHARDWIRE_ENCRYPT") or "false"
        variables |= self._link_variables()
        if read_token := known.get("SHARDWIRE_READ_TOKEN"):
            variables["SHARDWIRE_READ_TOKEN"] = read_token
        if not ray.is_initialized():
            ray.init()
        host = ray.util.get_node_ip_address()
        self.address = _address(host, _free_port(host))

        self._actors: list[Any] = []
        self._state = tempfile.TemporaryDirectory(prefix="shardwire-")
        self._is_copy = False
        # The scheduler stays on this node, which has its address and its state.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        spread = {
            "num_cpus": int(variables.get("SHARDWIRE_SHARDS", 1)),
            "scheduling_strategy": "SPREAD",
            **(server_options or {}),
        }
        try:
            words = ["scheduler", "--listen", self.address, "--state-dir", self._state.name]
            self._start(words, variables, {"num_cpus": 0, "scheduling_strategy": here})
            for rank in range(servers):
                words = ["server", "--scheduler", self.address, "--rank", str(rank)]
                self._start(words, variables, spread)
            self._await_actors(float(known.get("SHARDWIRE_TIMEOUT", 300)))
        except BaseException:
            self._discard()
            raise

    def join(self, **settings: Any) -> Worker:
        """Like `sw.join`. Given a `team`, Ray Train's workers keep their ranks."""
        return join(scheduler=self.address, token=self.token, encrypt=self._encrypt, **settings)

    def close(self) -> None:
        """Ends the cluster, after a last automatic checkpoint if it has `save_to`."""
        if self._is_copy:
            raise RuntimeError("only the process that started the cluster can close it")
        if not self._actors:
            return
        try:
            stop = [_program(), "stop", "--scheduler", self.address]
            variables = os.environ | self._link_variables()
            done = subprocess.run(stop, env=variables, capture_output=True, text=True)
            if done.returncode != 0:
                raise Error(
                    "unreachable", f"the cluster did not stop cleanly: {done.stderr.strip()}"
                )
        finally:
            self._discard()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        return {
            "address": self.address,
            "token": self.token,
            "_encrypt": self._encrypt,
            "_is_copy": True,
        }

    def _link_variables(self) -> dict[str, str]:
        """What a process needs to reach the cluster. Actors lack the driver's variables."""
        return {"SHARDWIRE_TOKEN": self.token, "SHARDWIRE_ENCRYPT": self._encrypt}

    def _start(self, words: list[str], variables: dict[str, str], options: dict[str, Any]) -> None:
        node: Any = ray.remote(_Node)
        options = {"max_restarts": -1, "max_task_retries": -1, **options}
        self._actors.append(node.options(**options).remote(words, variables))

    def _await_actors(self, timeout: float) -> None:
        names = ["the scheduler", *(f"server {rank}" for rank in range(len(self._actors) - 1))]
        calls = (actor.await_ready.remote() for actor in self._actors)
        pending = dict(zip(calls, names, strict=True))
        deadline = time.monotonic() + timeout
        while pending:
            done, _ = ray.wait(list(pending), timeout=max(0, deadline - time.monotonic()))
            if not done:
                late = ", ".join(pending.values())
                raise Error("timed_out", f"{late} did not start in time; Ray may lack resources")
            name = pending.pop(done[0])
            if failure := ray.get(done[0]):
                raise Error("system_error", f"{name} did not start: {failure}")

    def _discard(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())
        self._state.cleanup()


class _Node:
    """An actor that runs `shardwire`, and dies when that does, so that Ray restarts both."""

    def __init__(self, words: list[str], variables: dict[str, str]) -> None:
        self._probes_port = _free_port("127.0.0.1")
        command = [_program(), *words, "--probes", f"127.0.0.1:{self._probes_port}"]
        if words[0] == "server":
            command += ["--listen", _address(ray.util.get_node_ip_address(), 0)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # About Ray's own code.
            # A first start that fails is reported and not repeated, as its settings may be wrong.
            self._has_run = ray.get_runtime_context().was_current_actor_reconstructed
        self._last_lines: collections.deque[str] = collections.deque(maxlen=5)
        self._watcher = threading.Thread(target=self._run, args=(command, variables), daemon=True)
        self._watcher.start()

    def await_ready(self) -> str | None:
        """Returns the reason if the process has ended instead."""
        while not self._is_ready():
            self._watcher.join(0.05)
            if not self._watcher.is_alive():
                return "".join(self._last_lines).strip() or "its process ended"
        self._has_run = True
        return None

    def _is_ready(self) -> bool:
        client = http.client.HTTPConnection("127.0.0.1", self._probes_port, timeout=5)
        with contextlib.closing(client), contextlib.suppress(OSError):
            client.request("GET", "/ready")
            return client.getresponse().status == 200
        return False

    def _run(self, command: list[str], variables: dict[str, str]) -> None:
        # The kernel takes the starting thread for the parent, so this one must outlive the process.
        tied = [sys.executable, "-ISc", _TIE_TO_PARENT, str(os.getpid()), *command]
        try:
            with subprocess.Popen(tied, env=os.environ | variables, stderr=subprocess.PIPE) as node:
                for line in node.stderr or ():
                    self._last_lines.append(line.decode(errors="replace"))
                    print(self._last_lines[-1], end="", file=sys.stderr, flush=True)
        finally:
            time.sleep(1)  # Keeps a node that fails at once from being restarted in a tight loop.
            if self._has_run:
                os._exit(1)


def _as_variables(settings: Mapping[str, str | float | os.PathLike[str] | None]) -> dict[str, str]:
    """Refuses a name that neither command has, because they ignore unknown variables."""
    usage = "".join(
        subprocess.check_output([_program(), role, "--help"], text=True)
        for role in ("scheduler", "server")
    )
    for name in settings:
        if name in _RESERVED or f"--{name.replace('_', '-')}" not in usage.split():
            raise Error("invalid_argument", f"{name!r} is not a setting of a cluster on Ray")
    return {
        f"SHARDWIRE_{name.upper().replace('-', '_')}": text
        for name, text in texts_of(settings).items()
    }


def _program() -> str:
    """Ray may run a virtual environment's Python without putting its programs on the path."""
    path = shutil.which("shardwire", path=sysconfig.get_path("scripts"))
    if path := path or shutil.which("shardwire"):
        return path
    raise FileNotFoundError("the shardwire command is not on this node's path")


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _free_port(host: str) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as probe:
        return int(probe.getsockname()[1])
