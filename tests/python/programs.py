"""Running other programs from a test."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

BENCH = Path(__file__).parents[2] / "apps/bench"
_PORTS = iter(random.SystemRandom().sample(range(10_000, 20_000), 10_000))
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]


def free_address():
    """Below the ports that the kernel hands out, so that no other node gets it meanwhile."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise OSError("no port is free")


def torchrun(script, ranks=2):
    host, port = free_address().split(":")
    flags = ["--nproc_per_node", str(ranks), "--master_addr", host, "--master_port", port]
    return [sys.executable, "-m", "torch.distributed.run", *flags, script]


def python(source):
    return [sys.executable, "-c", "import shardwire as sw\n" + textwrap.dedent(source)]


def output_of(command, status=0, **variables):
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=200,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def phases_of_resize(*flags):
    """The resize benchmark's figures, by phase. Fails if a node logs anything."""
    output = output_of([sys.executable, BENCH / "resize.py", *flags])
    lines = output.splitlines()
    assert all(line.startswith("{") for line in lines), output
    return {phase["phase"]: phase for phase in map(json.loads, lines)}


def await_that(what, holds):
    """Gives the first true value that `holds` returns."""
    deadline = time.monotonic() + 120
    while not (value := holds()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)
    return value
