"""The workers of `chaos.py`. What a step does depends only on its number and the worker's rank."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import shardwire as sw

WORKERS, DIM, BATCH, ROWS = 2, 64, 4096, 2**15
NOTABLE_SECONDS = 0.005


@dataclass(frozen=True)
class Plan:
    """Without `steps`, the workers go on until `folder` has a file called "stop"."""

    address: str
    folder: Path
    team: str | None
    trains: bool
    steps: int | None


@contextlib.contextmanager
def timing(plan: Plan) -> Iterator[None]:
    """Appends the end and the length of a slow call to a file, which outlasts a killed worker."""
    start = time.monotonic()
    yield
    if (end := time.monotonic()) - start > NOTABLE_SECONDS:
        with open(plan.folder / "stalls", "a") as stalls:
            stalls.write(f"{end} {end - start}\n")


def first_places(steps: np.ndarray, rank: int) -> np.ndarray:
    """A step uses `BATCH` places in a row from here on. Place p has the key 61 p."""
    places: np.ndarray = (steps * 7919 + rank * 104729) % ROWS
    return places


def keys_of(step: int, rank: int) -> np.ndarray:
    return 61 * (first_places(np.array(step), rank) + np.arange(BATCH)) % ROWS


def totals_after(steps: int, rank: int) -> np.ndarray:
    starts = np.bincount(first_places(np.arange(steps), rank), minlength=ROWS)
    sums = np.concatenate([starts[-BATCH:], starts]).cumsum()
    totals = np.empty(ROWS, np.float32)
    totals[61 * np.arange(ROWS) % ROWS] = sums[BATCH:] - sums[:-BATCH]
    return totals


def undo_unfinished_count(table: sw.Table, totals: np.ndarray, step: int, rank: int) -> None:
    """The last team may have counted for the step that it did not finish."""
    own = keys_of(step, rank)
    surplus = table.pull(own * WORKERS + rank) - totals[own, None]
    if not np.isin(surplus, [0, 1]).all():
        raise RuntimeError(f"the last worker {rank} has left wrong totals in step {step}")
    table.add(own * WORKERS + rank, -surplus)


def count(plan: Plan, table: sw.Table, totals: np.ndarray, step: int, rank: int) -> None:
    """Adds 1 to some of the worker's own rows, and checks what it reads back."""
    own = keys_of(step, rank)
    keys, gradients = own * WORKERS + rank, np.full((len(own), DIM), -1, np.float32)
    totals[own] += 1
    with timing(plan):
        if step % 2 == 0:
            rows = table.update_and_pull(keys, gradients)
        else:
            table.update(keys, gradients)
    if step % 2 != 0:
        with timing(plan):
            rows = table.pull(keys)
    if not (rows == totals[own, None]).all():
        raise RuntimeError(f"worker {rank} has read wrong totals in step {step}")


def train(plan: Plan, worker: sw.Worker, table: sw.Table, keys: np.ndarray) -> None:
    """One synchronous step, whose gradients depend on the rows that it reads."""
    with timing(plan):
        rows = table.pull(keys)
    gradients = rows - rows.mean(axis=0) + (keys % 7 - 3)[:, None].astype(np.float32)
    with timing(plan):
        table.update(keys, gradients)
    with timing(plan):
        worker.step()


def work(plan: Plan, rank: int) -> tuple[int, str]:
    """Returns the number of steps, and a digest of the trained rows."""
    with sw.join(
        scheduler=plan.address, team=plan.team, rank=rank, workers=WORKERS, timeout=30
    ) as worker:
        counts = worker.table("counts", DIM, optimizer=sw.Sgd(lr=1))
        weights = worker.table(
            "weights", DIM, optimizer=sw.Adam(), init=sw.Normal(), consistency="synchronous"
        )
        step, totals = worker.steps, totals_after(worker.steps, rank)
        undo_unfinished_count(counts, totals, step, rank)
        (plan.folder / f"worker {os.getpid()}").touch()
        while step != plan.steps:
            count(plan, counts, totals, step, rank)
            if plan.trains:
                train(plan, worker, weights, keys_of(step, rank))
            step += 1
            stops = np.array([plan.steps is None and (plan.folder / "stop").exists()], np.float32)
            if plan.trains:
                worker.world.all_reduce(stops)
            if stops[0]:
                break
        if not (counts.pull(np.arange(ROWS) * WORKERS + rank) == totals[:, None]).all():
            raise RuntimeError(f"worker {rank}'s rows have wrong totals")
        trained = weights.pull(np.arange(ROWS), create=False)
        return step, hashlib.sha256(trained.tobytes()).hexdigest()
