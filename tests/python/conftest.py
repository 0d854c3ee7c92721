import concurrent.futures
import contextlib
import gc
import os
import subprocess

import pytest

import shardwire as sw
from object_store import bucket, relay, store  # noqa: F401
from programs import free_address

# Under Python 3.11, the torchrun of PyTorch 1.13 fails on its own defaults for these.
os.environ.update(PET_REDIRECTS="1", PET_TEE="1")


@pytest.fixture
def worker():
    with sw.join(shards=3) as worker:
        yield worker


@pytest.fixture
def items(worker):
    return worker.table("items", dim=4, optimizer=sw.Sgd(lr=0.5), init=sw.Normal())


@pytest.fixture
def without_gc():
    gc.disable()
    yield
    gc.enable()


@contextlib.contextmanager
def scheduler_and_server(workers):
    """Runs each in a process of its own, and gives the scheduler's address."""
    address = free_address()
    with contextlib.ExitStack() as stack:
        for role in (
            ["scheduler", "--listen", address, "--workers", str(workers)],
            ["server", "--scheduler", address, "--shards", "2"],
        ):
            node = stack.enter_context(subprocess.Popen(["shardwire", *role]))
            stack.callback(node.kill)
        yield address


@pytest.fixture
def standing_cluster():
    with scheduler_and_server(workers=0) as address:
        yield address


@pytest.fixture
def pair():
    """The two workers of a job whose scheduler and server are other processes."""
    with scheduler_and_server(workers=2) as address, contextlib.ExitStack() as stack:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            workers = list(pool.map(lambda rank: sw.join(scheduler=address, rank=rank), (0, 1)))
        yield [stack.enter_context(worker) for worker in workers]
