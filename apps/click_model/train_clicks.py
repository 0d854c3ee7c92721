"""Trains a click-through model in one pass. Run it alone, or under torchrun.

Each batch is scored before the model learns from it, so the AUC is of unseen samples.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import clicks
import shardwire as sw
import shardwire.torch
from dlrm import Dlrm

BATCHES_PER_REPORT = 50


def auc(labels: torch.Tensor, scores: torch.Tensor) -> float:
    """The chance that a click scores higher than a non-click. Ties count half."""
    clicked, others = scores[labels == 1].numpy(), np.sort(scores[labels == 0].numpy())
    below = np.searchsorted(others, clicked, "left") + np.searchsorted(others, clicked, "right")
    return float(below.mean() / (2 * len(others))) if len(clicked) and len(others) else np.nan


def train(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[clicks.Batch]
) -> torch.Tensor:
    """Each rank takes a share of each batch. Returns this rank's labels and scores."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    scored = []
    for batch in batches:
        labels, counts, categories = (column[rank::ranks] for column in batch)
        logits = model(counts, categories)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        optimizer.zero_grad()
        (loss * ranks / len(batch.labels)).backward()
        optimizer.step()
        scored.append(torch.stack([labels, logits.detach()]))
    return torch.cat(scored, dim=1)


def run(options: argparse.Namespace, batches: Iterable[clicks.Batch]) -> None:
    torch.manual_seed(0)
    model: torch.nn.Module = Dlrm(options.rows, options.dim)
    if not options.plain:
        model = sw.torch.shard(model, sw.join(), optimizer=sw.Adagrad(lr=options.lr))
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=options.lr)

    total, batches = 0, iter(batches)
    while chunk := list(itertools.islice(batches, BATCHES_PER_REPORT)):
        started = time.perf_counter()
        labels, scores = train(model, optimizer, chunk)
        count = sum(len(batch.labels) for batch in chunk)
        speed, total = count / (time.perf_counter() - started), total + count
        report(f"{total:,} samples: AUC {auc(labels, scores):.4f}, {speed:,.0f} samples a second")
    if total == 0:
        sys.exit(f"{options.clicks} has no samples")


def report(line: str) -> None:
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(line, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clicks", nargs="?", type=Path, help="Criteo's TSV; synthetic by default")
    parser.add_argument("--plain", action="store_true", help="skip the line that calls shard")
    parser.add_argument("--samples", type=positive, default=1_024_000, help="if synthetic")
    parser.add_argument("--rows", type=positive, default=200_000, help="for each feature")
    parser.add_argument("--dim", type=positive, default=32, help="length of a row")
    parser.add_argument("--batch", type=positive, default=2048, help="batch size over all ranks")
    parser.add_argument("--lr", type=float, default=0.05, help="Adagrad's learning rate")
    options = parser.parse_args()
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    report(f"clicks from {options.clicks}" if options.clicks else "SYNTHETIC clicks")
    try:
        if options.clicks:
            run(options, clicks.read(options.clicks, options.batch))
        else:
            run(options, clicks.synthetic(options.samples, options.batch))
    except (clicks.ClicksError, sw.Error) as error:
        sys.exit(str(error))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
