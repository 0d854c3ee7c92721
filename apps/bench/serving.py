"""Times reads from mirrors and checkpoints beside their peers, and calls over TLS.

Arguments select the sections: reads, checkpoint, tls, clicks. `shardwire` must be on the PATH.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as fbgemm
from fbgemm_gpu.split_embedding_configs import SparseType

import clicks as click_log
import shardwire as sw
import shardwire.torch
from dlrm import Dlrm
from from_python import PAIRS, random, zipf
from local_cluster import LocalCluster
from train_clicks import auc, train
from training_step import hashed

ROWS, DIM, BATCH, BAGS, BAG = 2**21, 64, 4096, 2048, 20
Contender = tuple[Callable[[Any], object], Sequence[Any]]  # A call, and its arguments in a turn.


def race(label: str, ours: Contender, theirs: Contender, threads: int = 1) -> None:
    """Prints each side's time for a call on each thread, and the median ratio of the turns."""

    def turn(call: Callable[[Any], object], inputs: Sequence[Any]) -> float:
        def run(thread: int) -> None:
            for each in inputs[thread::threads]:
                call(each)

        started = time.perf_counter()
        list(pool.map(run, range(threads)))
        return (time.perf_counter() - started) * threads / len(inputs)

    with ThreadPoolExecutor(threads) as pool:
        times = np.array([[turn(*ours), turn(*theirs)] for _ in range(PAIRS + 1)][1:])
    own, other = np.median(times, axis=0) * 1e6
    ratio = statistics.median(times[:, 0] / times[:, 1])
    print(f"| {label} | {own:,.0f} | {other:,.0f} | {ratio:.2f} |", flush=True)


def filled(worker: sw.Worker) -> tuple[sw.Table, np.ndarray]:
    dense = random.standard_normal((ROWS, DIM), np.float32)
    table = worker.table("rows", DIM)
    table.put(hashed(np.arange(ROWS)), dense)
    return table, dense


def draws(calls: int, count: int) -> dict[str, np.ndarray]:
    """Popular ids are scattered, as they are in a table that was filled as they came."""
    scattered = random.permutation(ROWS)[zipf(ROWS, calls, count)]
    return {"uniform": random.integers(0, ROWS, (calls, count)), "Zipf": scattered}


def reads() -> None:
    with sw.join() as worker, tempfile.TemporaryDirectory() as folder:
        _, dense = filled(worker)
        worker.save(folder)
        saved = sw.Checkpoint(folder).table("rows")
        exact, narrow = saved.mirror(), saved.mirror("int8")
    spec = ("rows", ROWS, DIM, SparseType.INT8, fbgemm.EmbeddingLocation.HOST)
    peer = fbgemm.IntNBitTableBatchedEmbeddingBagsCodegen(
        [spec], device="cpu", output_dtype=SparseType.FP32
    )
    peer.fill_random_weights()
    starts, offsets = np.arange(BAGS) * BAG, torch.arange(BAGS + 1, dtype=torch.int32) * BAG
    for threads in (1, 2):
        for name, ids in draws(512, BATCH).items():
            race(
                f"float32 mirror's pull, {name}, {threads} at once, to `numpy.take`",
                (exact.pull, list(hashed(ids))),
                (lambda each: dense.take(each, axis=0), list(ids)),
                threads,
            )
        for name, ids in draws(64, BAGS * BAG).items():
            race(
                f"int8 mirror's bags, {name}, {threads} at once, to FBGEMM",
                (narrow.pull_bags, [sw.Bags(each, starts) for each in hashed(ids)]),
                (lambda each: peer(each, offsets), list(torch.from_numpy(ids).int())),
                threads,
            )


def checkpoint() -> None:
    with sw.join() as worker, tempfile.TemporaryDirectory(dir="build") as folder:
        table, _ = filled(worker)
        worker.save(folder)
        saved = sw.Checkpoint(folder).table("rows")
        keys = list(hashed(random.permutation(ROWS)).reshape(-1, BATCH))
        race(
            "Warm pull from a checkpoint, to an embedded table",
            (saved.pull, keys),
            (table.pull, keys),
        )


def tls() -> None:
    keys = list(hashed(random.permutation(ROWS // 2)).reshape(-1, BATCH))
    with mock.patch.dict(os.environ, SHARDWIRE_TOKEN="bench", SHARDWIRE_TRANSPORT="tcp"):
        with mock.patch.dict(os.environ, SHARDWIRE_ENCRYPT="true"):
            cluster = LocalCluster(1, "tcp", log_level="error")
        with (
            cluster,
            LocalCluster(1, "tcp", log_level="error") as other,
            sw.join(scheduler=cluster.address, encrypt=True) as encrypted,
            sw.join(scheduler=other.address) as plain,
        ):
            for dim, rows in ((64, BATCH), (16, BATCH), (64, 1)):
                batches = [each[:rows] for each in keys]
                ours, theirs = (
                    (each.table(f"{dim}", dim).pull, batches) for each in (encrypted, plain)
                )
                race(f"Pull of {rows:,} x {dim} over TLS, to plain TCP", ours, theirs)


def clicks() -> None:
    """Scores the click-through example's unseen samples from a mirror of each dtype."""
    batches = list(click_log.synthetic(1_228_800, 2048))
    torch.manual_seed(0)
    with sw.join() as worker:
        model = sw.torch.shard(Dlrm(200_000, 32), worker, optimizer=sw.Adagrad(lr=0.05))
        train(model, torch.optim.Adagrad(model.parameters(), lr=0.05), batches[:500])
        table = worker.find_table("embedding")
        labels = torch.cat([batch.labels for batch in batches[500:]])
        for dtype in ("float32", "bf16", "fp16", "int8"):
            model.embedding = sw.torch.Embedding(table.mirror(dtype))
            with torch.no_grad():
                scores = torch.cat(
                    [model(batch.counts, batch.categories) for batch in batches[500:]]
                )
            print(f"AUC from a mirror in {dtype}: {auc(labels, scores):.7f}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Call | Ours, us | Peer, us | Ratio |\n|---|---|---|---|")
    for section in (reads, checkpoint, tls, clicks):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            section()
