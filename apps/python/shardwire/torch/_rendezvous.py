"""Forms a job for one process group's collectives, through that group's store."""

import json
import multiprocessing.util
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Any

from torch._C._distributed_c10d import Store

from .. import _core
from .._error import Error
from .._settings import texts_of
from .._worker import Worker, fatal_exception, join

# The process's variables may describe another job, which has its tables.
_OWN_JOB: dict[str, Any] = {
    "servers": 0,
    "replicas": 1,
    "save_every": 0,
    "save_every_steps": 0,
    **dict.fromkeys(["probes", "metrics", "namespace", "save_to", "state_dir", "team"], ""),
}

# Each runs until its job has ended, since other ranks may be in a call when rank 0 leaves.
_schedulers: list[_core.Scheduler] = []


def join_through(store: Store, rank: int, size: int, timeout: float) -> Worker:
    """Rank 0 hosts the scheduler. Returns when all ranks have joined."""
    settings = {**_OWN_JOB, "workers": size, "timeout": timeout}
    job = _offer_job(store, size, settings) if rank == 0 else _find_job(store, rank, timeout)
    own: dict[str, Any] = {"scheduler": job["scheduler"], "token": job["token"], "rank": rank}
    if job["host_id"] == _host_id():  # The scheduler may see this rank come from loopback.
        own["advertise"] = job["host"]
    return join(**settings, **own, listen=job["listen"])


# The store may still have the keys of an earlier group or attempt. So each side makes up a nonce,
# and trusts only what comes back with it.
def _offer_job(store: Store, size: int, settings: dict[str, Any]) -> dict[str, Any]:
    nonce = secrets.token_hex(8)
    store.set("nonce", nonce)
    others = [json.loads(store.get(f"{nonce} {rank}")) for rank in range(1, size)]
    job = _start_job({host for _, host in others} <= {_host_id()}, settings)
    store.set(f"{nonce} job", json.dumps({**job, "nonces": [theirs for theirs, _ in others]}))
    return job


def _find_job(store: Store, rank: int, timeout: float) -> dict[str, Any]:
    own, answered = secrets.token_hex(8), ""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if (nonce := store.get("nonce").decode()) != answered:
            store.set(f"{nonce} {rank}", json.dumps([own, _host_id()]))
            answered = nonce
        if store.check([f"{nonce} job"]):
            job: dict[str, Any] = json.loads(store.get(f"{nonce} job"))
            if own in job["nonces"]:
                return job
        time.sleep(0.02)
    raise Error("timed_out", f"rank 0 has not formed the process group within {timeout} s")


def _start_job(has_one_host: bool, settings: dict[str, Any]) -> dict[str, str | None]:
    host = "127.0.0.1" if has_one_host else _outward_host()
    listen = f"{host}:0" if has_one_host else "[::]:0" if host.startswith("[") else "0.0.0.0:0"
    # The store is not encrypted, so it never carries the user's token, or a key for TLS.
    encrypts = os.environ.get("SHARDWIRE_ENCRYPT", "") not in ("", "0", "false")
    token = None if encrypts or os.environ.get("SHARDWIRE_TOKEN") else secrets.token_hex(32)
    scheduler = _core.Scheduler.start(texts_of({**settings, "listen": listen, "token": token}))
    _schedulers[:] = [scheduler, *(each for each in _schedulers if not each.ended())]
    # At exit this runs after the workers have left, whose priority is 0.
    multiprocessing.util.Finalize(None, _await_jobs, (settings["timeout"],), exitpriority=-1)
    port = scheduler.address().rpartition(":")[2]
    return {
        "scheduler": f"{host}:{port}",
        "token": token,
        "listen": listen,
        "host": host,
        "host_id": _host_id(),
    }


def _await_jobs(timeout: float) -> None:
    """Gives the other ranks time to finish, unless an exception is ending this process."""
    deadline = time.monotonic() + (0 if fatal_exception() else timeout)
    while not all(each.ended() for each in _schedulers) and time.monotonic() < deadline:
        time.sleep(0.01)
    _schedulers.clear()


def _host_id() -> str:
    """The same for processes that share a loopback interface."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.readlink('/proc/self/ns/net')}"


def _outward_host() -> str:
    """This host's address on its route to MASTER_ADDR, or else its name."""
    if given := os.environ.get("SHARDWIRE_ADVERTISE"):
        return given
    master = os.environ.get("MASTER_ADDR", "localhost")
    if master == "localhost":
        return socket.gethostname()
    family, kind, _, _, address = socket.getaddrinfo(master, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # This sends nothing.
        own: str = probe.getsockname()[0]
    if own.startswith("127.") or own == "::1":  # Many hosts resolve their own name to loopback.
        return master
    return f"[{own}]" if ":" in own else own
