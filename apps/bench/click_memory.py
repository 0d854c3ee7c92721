"""Trains the click-through example with and without each way to save memory.

It prints a line for each run, for click_memory.plot. apps/click_model must be on the PYTHONPATH.
"""

from typing import Any

import torch

import clicks
import shardwire as sw
import shardwire.torch
from dlrm import Dlrm
from train_clicks import auc, train

RATE, DIM, BATCH, SAMPLES = 0.05, 32, 2048, 2_048_000
SCORED = SAMPLES // 4  # The AUC is of the last samples, each scored before it is learned.
ALL_IDS = 2**32  # With so many rows for each feature, no two ids share one.
OVERHEAD = 32  # About the bytes that the index takes for a row.
BF16: dict[str, Any] = {"dtype": "bf16", "state_dtype": "bf16"}


def run(batches: list[clicks.Batch], series: str, rows: int = ALL_IDS, **fields: Any) -> None:
    torch.manual_seed(0)
    model = Dlrm(1, DIM)
    model.rows = rows
    with sw.join() as worker:
        rule, init = sw.Adagrad(RATE), sw.Normal(std=0.01)
        table = worker.table("ids", DIM, optimizer=rule, init=init, **fields)
        model.embedding = sw.torch.Embedding(table, parameter=True)
        scored = train(model, torch.optim.Adagrad(model.parameters(), RATE), batches)
        row_bytes = 2 * DIM * (2 if "dtype" in fields else 4) + OVERHEAD + 16 * ("evict" in fields)
        sketch_bytes = fields["admit"].sketch_bytes if "admit" in fields else 0
        megabytes = (table.count() * row_bytes + sketch_bytes) / 1e6
    print(f"{series} {megabytes:.1f} {auc(*scored[:, -SCORED:]):.4f}", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    batches = list(clicks.synthetic(SAMPLES, BATCH))
    run(batches, "unlimited")
    run(batches, "bf16", **BF16)
    for rows in (1000, 10_000, 100_000):
        run(batches, "hashing", rows)
    for count in (50, 10, 3):
        run(batches, "MinCount", admit=sw.MinCount(count, 4 << 20))
    for limit in (20_000, 200_000, 1_000_000):
        run(batches, "LeastRecent", evict=sw.LeastRecent(limit))
        run(batches, "LeastFrequent", evict=sw.LeastFrequent(limit))
    for limit in (20_000, 200_000):
        admit = sw.MinCount(10, 1 << 20)
        run(batches, "together", admit=admit, evict=sw.LeastFrequent(limit), **BF16)


if __name__ == "__main__":
    main()
