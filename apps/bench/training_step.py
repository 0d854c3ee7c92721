"""Times a training step over 26 tables beside FBGEMM's fused tables, and checks the weights.

Arguments select the sections: targets, variants, clipping. `shardwire` must be on the PATH.
"""

import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec import KeyedJaggedTensor

import shardwire as sw
import shardwire.torch
from from_python import PAIRS, cluster, zipf

TABLES, ROWS, DIM, BAGS, BATCHES = 26, 200_000, 32, 2048, 8
NAMES = [f"t{number}" for number in range(TABLES)]
RATE, EPS = 0.01, 1e-3
GRADIENT = torch.randn(BAGS, TABLES * DIM) / BAGS  # Of the pooled vectors.
RULES: dict[str, tuple[Any, Any, float]] = {
    "Row-wise Adagrad": (sw.RowWiseAdagrad(RATE, EPS), EmbOptimType.EXACT_ROWWISE_ADAGRAD, 1.0),
    "SGD": (sw.Sgd(RATE), EmbOptimType.EXACT_SGD, 0.7),
    "Adagrad": (sw.Adagrad(RATE, EPS), EmbOptimType.EXACT_ADAGRAD, 0.4),
}


def hashed(ids: Any) -> Any:
    """Our tables get scattered 64-bit keys, where FBGEMM gets dense ids."""
    return ids * -0x61C8864680B583EB


class Peer:
    def __init__(self, rule: Any, ids: list[torch.Tensor], threads: int) -> None:
        spec = (ROWS, DIM, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
        self.bags = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [spec] * TABLES, optimizer=rule, learning_rate=RATE, eps=EPS, stochastic_rounding=False
        )
        for weight in self.bags.split_embedding_weights():
            weight.normal_(std=0.1)
        self.ids, self.threads = ids, threads
        self.offsets = torch.arange(0, len(ids[0]) + 1, len(ids[0]) // (TABLES * BAGS))

    def turn(self) -> None:
        torch.set_num_threads(self.threads)
        for ids in self.ids:
            self.bags(ids, self.offsets).backward(GRADIENT)


class Ours:
    def __init__(self, worker: sw.Worker, rule: Any, peer: Peer, prefix: str = "") -> None:
        self.worker = worker
        self.tables = [worker.table(prefix + name, DIM, optimizer=rule) for name in NAMES]
        for table, weight in zip(self.tables, peer.bags.split_embedding_weights(), strict=True):
            table.put(hashed(np.arange(ROWS)), weight)
        self.bags = sw.torch.EmbeddingBagCollection(dict(zip(NAMES, self.tables, strict=True)))
        self.optimizer = torch.optim.SGD(self.bags.parameters(), lr=1)
        self.batches: Iterable[Any] = [
            KeyedJaggedTensor(NAMES, hashed(ids), offsets=peer.offsets) for ids in peer.ids
        ]
        self.clips = False

    def turn(self) -> None:
        torch.set_num_threads(1)
        for batch in self.batches:
            self.bags(batch).values().backward(GRADIENT)
            if self.clips:
                torch.nn.utils.clip_grad_norm_(self.bags.parameters(), 0.1)
            self.optimizer.step()
            self.optimizer.zero_grad()
        self.worker.flush()

    def distance_from(self, peer: Peer) -> float:
        """The largest difference in any weight, or in any pooled vector of one batch."""
        keys, weights = hashed(np.arange(ROWS)), peer.bags.split_embedding_weights()
        rows = (torch.from_numpy(table.pull(keys)) for table in self.tables)
        pooled = self.bags(next(iter(self.batches))).values(), peer.bags(peer.ids[0], peer.offsets)
        pairs = itertools.chain(zip(rows, weights, strict=True), [pooled])
        return max(float((ours - theirs).detach().abs().max()) for ours, theirs in pairs)


def race(ours: Callable[[], None], theirs: Callable[[], None]) -> str:
    """Both medians in ms a step, and the median ratio, as cells of a table."""

    def seconds_of(turn: Callable[[], None]) -> float:
        started = time.perf_counter()
        turn()
        return time.perf_counter() - started

    pairs = [(seconds_of(ours), seconds_of(theirs)) for _ in range(PAIRS + 1)][1:]
    first, second = (statistics.median(times) * 1e3 / BATCHES for times in zip(*pairs, strict=True))
    return f"{first:.1f} | {second:.1f} | {statistics.median(a / b for a, b in pairs):.2f}"


@contextlib.contextmanager
def contenders(
    name: str, bag_size: int, way: str = "shm", threads: int = 1
) -> Iterator[tuple[Ours, Peer]]:
    ids = list(torch.from_numpy(zipf(ROWS, BATCHES, TABLES * BAGS * bag_size)))
    peer = Peer(RULES[name][1], ids, threads)
    with sw.join(scheduler="") if way == "embedded" else cluster(way) as worker:
        yield Ours(worker, RULES[name][0], peer), peer


def targets() -> None:
    print("| Optimizer | Bag | Ours, ms | FBGEMM, ms | Ratio | Target | Largest difference |")
    for name, (_, _, target) in RULES.items():
        for bag_size in (1, 20):
            with contenders(name, bag_size) as (ours, peer):
                cells = race(ours.turn, peer.turn)
                distance = ours.distance_from(peer)
                print(f"| {name} | {bag_size} | {cells} | {target} | {distance:.0e} |", flush=True)
                if distance > 1e-4:
                    sys.exit("the results should be the same")


def variants() -> None:
    print("| SGD | Bag | Ours, ms | FBGEMM, ms | Ratio |")
    for label, way, threads in (
        ("Embedded", "embedded", 1),
        ("Over TCP", "tcp", 1),
        ("Two threads for FBGEMM", "shm", 2),
        ("With the pipeline", "shm", 1),
    ):
        for bag_size in (1, 20):
            with contenders("SGD", bag_size, way, threads) as (ours, peer):
                if "pipeline" in label:
                    ours.batches = sw.torch.pipeline(ours.batches, ours.bags.prefetch)
                print(f"| {label} | {bag_size} | {race(ours.turn, peer.turn)} |", flush=True)


def clipping() -> None:
    print("| Bag | With clip_grad_norm_, ms | Without, ms | Ratio |")
    for bag_size in (1, 20):
        with contenders("Row-wise Adagrad", bag_size) as (plain, peer):
            clipped = Ours(plain.worker, RULES["Row-wise Adagrad"][0], peer, "clipped ")
            clipped.clips = True
            print(f"| {bag_size} | {race(clipped.turn, plain.turn)} |", flush=True)


if __name__ == "__main__":
    for section in (targets, variants, clipping):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            section()
