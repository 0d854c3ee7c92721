"""Times the user's state and `keys_of`, and counts what tagged saves write and partial loads read.

The argument is a folder on a real disk with 3 GB free.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import shardwire as sw

ROUNDS = 7
DIM = 128


def race(*contenders: Callable[[], object]) -> list[float]:
    """Each one's median seconds, over alternating turns."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for own, contender in zip(times, contenders, strict=True):
            started = time.perf_counter()
            contender()
            own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in times]


def sizes_in(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir()}


def evict(folder: Path) -> None:
    for file in folder.iterdir():
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read_by(action: Callable[[], object]) -> int:
    def so_far() -> int:
        return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])

    before = so_far()
    action()
    return so_far() - before


def text_keys() -> None:
    texts = [
        f"sku-{number:x}"
        for number in np.random.default_rng(0).permutation(10**9 + np.arange(10**6))
    ]
    objects = np.array(texts, object)
    print("keys_of, a million distinct strings: ms, pandas.util.hash_array's ms, and the ratio")
    for name, given in {
        "list": texts,
        "NumPy, objects": objects,
        "NumPy, fixed width": np.array(texts),
        "Arrow": pa.array(texts),
    }.items():
        ours, default, plain = race(
            partial(sw.keys_of, given),
            partial(pd.util.hash_array, objects),
            partial(pd.util.hash_array, objects, categorize=False),
        )
        print(
            f"  {name:20}{ours * 1e3:7.1f}{default * 1e3:7.0f}{ours / default:7.3f}"
            f"   with categorize=False:{plain * 1e3:5.0f}{ours / plain:7.3f}"
        )


def dense_state(worker: sw.Worker, folder: Path) -> None:
    weights = np.random.default_rng(0).random(50_000_000, np.float32)
    plain = folder / "plain"

    def write_plainly() -> None:
        with plain.open("wb") as file:
            file.write(weights.data)
            os.fsync(file.fileno())

    times = race(
        lambda: worker.checkpoint(folder / "state", state=weights),
        write_plainly,
        lambda: worker.load(folder / "state").state,
        lambda: np.fromfile(plain, np.float32),
    )
    print("200 MB of state, ms: save {:.0f}, plain write {:.0f};".format(*(t * 1e3 for t in times)))
    print("  warm load {:.0f}, plain read {:.0f}".format(*(t * 1e3 for t in times[2:])))


def tags_and_partial_loads(worker: sw.Worker, folder: Path) -> None:
    for name, rows in (("a", 2_000_000), ("small", 2000), ("z", 2_000_000)):
        table = worker.table(name, dim=DIM, init=sw.Constant(1))
        for keys in np.array_split(np.arange(rows), 40):
            table.pull(keys)
    worker.checkpoint(folder, tag="best")
    print(f"a checkpoint of {sum(sizes_in(folder).values()) / 1e6:,.0f} MB")
    written = []
    for key in range(30):
        table.add([key], np.ones((1, DIM)))
        before = sizes_in(folder).keys() - {"manifest"}
        worker.checkpoint(folder, tag=("latest", "best")[key % 2], incremental=True)
        written.append(sum(size for name, size in sizes_in(folder).items() if name not in before))
    print(f"  30 saves of one changed row, under two tags: {min(written)} to {max(written)} bytes")
    for label, tables in (("one table of 1 MB", ["small"]), ("one of 1 GB", ["a"]), ("all", None)):
        evict(folder)
        started = time.perf_counter()
        read = bytes_read_by(partial(worker.load, folder, tables=tables))
        print(
            f"  loading {label} reads {read / 1e6:,.1f} MB in {time.perf_counter() - started:.2f} s"
        )


def main() -> None:
    text_keys()
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch, sw.join(shards=2) as worker:
        dense_state(worker, Path(scratch))
        tags_and_partial_loads(worker, Path(scratch) / "tables")


if __name__ == "__main__":
    main()
