"""Trains dense weights and a table that depend on each other, and checkpoints after each step.

Arguments: the folder, the dense weights' megabytes, and the last step.
"""

import sys
import time
import zlib

import numpy as np

import shardwire as sw

folder, megabytes, last_step = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
KEYS = np.arange(20_000)


def say(*words):
    if worker.rank == 0:
        print(*words, flush=True)


def digest():
    return f"{zlib.crc32(dense):08x}-{zlib.crc32(table.pull(KEYS)):08x}"


with sw.join() as worker:
    table = worker.table(
        "t", dim=64, optimizer=sw.Adam(), init=sw.Normal(), consistency="synchronous"
    )
    if loaded := worker.resume(folder):
        step, dense = loaded.state["step"], loaded.state["dense"]
    else:
        step, dense = 0, np.arange(megabytes * 250_000, dtype=np.float32) % 1000
    say("at", step, digest())
    while step < last_step:
        step += 1
        keys = np.random.default_rng([step, worker.rank]).choice(KEYS, 5000)
        rows = table.pull(keys)
        table.update(keys, rows * dense[step])
        worker.step()
        change = rows.sum(keepdims=True)
        worker.world.all_reduce(change)
        dense += change.item() / 100
        say("at", step, digest())
        say("saving", step)
        started = time.monotonic()
        worker.checkpoint(folder, state={"dense": dense, "step": step}, incremental=True)
        say("took", time.monotonic() - started)
