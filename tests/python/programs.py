"""Running other programs from a test."""

import os
import socket
import subprocess
import sys
import textwrap
import time

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def torchrun(script):
    host, port = free_address().split(":")
    flags = ["--nproc_per_node", "2", "--master_addr", host, "--master_port", port]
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


def await_that(what, holds):
    """Gives the first true value that `holds` returns."""
    deadline = time.monotonic() + 120
    while not (value := holds()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)
    return value
