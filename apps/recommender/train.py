"""Trains a recommender by matrix factorisation, with its embeddings in Shardwire.

Run it alone, or under `shardwire run`, torchrun, mpirun or srun. Its tables are synchronous, so
any number of workers takes the same steps.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import ratings
import shardwire as sw
import shardwire.torch
from ratings import Ratings, RatingsError

HELD_OUT = 10  # One rating in this many is held out for evaluation.
PENALTY = 0.02


class Model(torch.nn.Module):
    """Predicts the mean rating + user bias + item bias + the dot product of their vectors."""

    def __init__(self, worker: sw.Worker, mean: float, dim: int, lr: float) -> None:
        super().__init__()
        self.mean = mean
        self.users, self.items = (
            sw.torch.Embedding(
                worker.table(
                    name,
                    dim=1 + dim,
                    optimizer=sw.Adagrad(lr=lr, initial_accumulator=0.1),
                    init=sw.Normal(std=0.05),
                    consistency="synchronous",
                )
            )
            for name in ("users", "items")
        )

    def forward(self, batch: Ratings) -> tuple[torch.Tensor, torch.Tensor]:
        """The batch's squared errors and squared weights, each summed."""
        user = self.users(torch.from_numpy(batch.users))
        item = self.items(torch.from_numpy(batch.items))
        guess = self.mean + user[:, 0] + item[:, 0] + (user[:, 1:] * item[:, 1:]).sum(dim=1)
        errors = guess - torch.from_numpy(batch.scores)
        return errors.square().sum(), user.square().sum() + item.square().sum()


def own_batches(worker: sw.Worker, data: Ratings, batch_size: int) -> Iterator[Ratings]:
    """Yields this worker's part of each batch, even if empty, so all take equally many steps."""
    for first in range(0, len(data), batch_size):
        yield data[first + worker.rank : first + batch_size : worker.size]


def root_mean(worker: sw.Worker, own_sum: float, count: int) -> float:
    total = np.array([own_sum])
    worker.world.all_reduce(total)
    return math.sqrt(total[0] / count)


def report(worker: sw.Worker, line: str) -> None:
    if worker.rank == 0:
        print(line, flush=True)


def resume(worker: sw.Worker, folder: Path, fingerprint: str) -> int:
    """Loads the folder's checkpoint, if any, and returns the number of completed epochs."""
    try:
        blob = sw.Checkpoint(folder).blob
    except sw.Error as error:
        if error.code != "not_found":
            raise
        return 0
    if fingerprint.encode() not in blob:
        sys.exit(f"{folder} holds a model trained on other ratings. Pass another --checkpoint")
    if worker.rank == 0:
        worker.load(folder)
    worker.barrier("loaded")
    epochs: int = json.loads(blob)["epochs"]
    report(worker, f"resumed from {folder} after epoch {epochs}")
    return epochs


def train(worker: sw.Worker, data: Ratings, options: argparse.Namespace) -> None:
    order = np.random.default_rng(0).permutation(len(data))
    cut = len(data) // HELD_OUT
    held_out, training = data[order[:cut]], data[order[cut:]]
    model = Model(worker, float(training.scores.mean()), options.dim, options.lr)
    optimizer = sw.torch.Optimizer(model)
    baseline = math.sqrt(np.square(held_out.scores - model.mean).mean())
    report(
        worker, f"{worker.size} worker(s); guessing the mean has a held-out RMSE of {baseline:.4f}"
    )

    fingerprint = data.fingerprint()
    done = resume(worker, options.checkpoint, fingerprint) if options.checkpoint else 0
    for epoch in range(done + 1, options.epochs + 1):
        started = reported = time.monotonic()
        shuffled = training[np.random.default_rng(epoch).permutation(len(training))]
        model.train()
        seen_errors = 0.0
        for step, batch in enumerate(own_batches(worker, shuffled, options.batch), 1):
            errors, weights = model(batch)
            (errors + PENALTY * weights).backward()
            optimizer.step()
            seen_errors += errors.item()
            if time.monotonic() > reported + 5:
                reported = time.monotonic()
                report(worker, f"epoch {epoch}: {min(1, step * options.batch / len(training)):.0%}")

        model.eval()
        with torch.no_grad():
            unseen_errors = sum(
                model(batch)[0].item() for batch in own_batches(worker, held_out, 65536)
            )
        summary = (
            f"epoch {epoch}: training RMSE {root_mean(worker, seen_errors, len(training)):.4f}, "
            f"held-out RMSE {root_mean(worker, unseen_errors, len(held_out)):.4f}"
        )
        if options.checkpoint:
            if worker.rank == 0:
                blob = json.dumps({"epochs": epoch, "ratings": fingerprint})
                worker.save(options.checkpoint, blob=blob.encode())
            worker.barrier("saved")
        report(worker, f"{summary}, {time.monotonic() - started:.1f} s")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "ratings",
        nargs="?",
        type=Path,
        help="u.data, ratings.dat or a CSV file; synthetic ratings by default",
    )
    parser.add_argument("--epochs", type=positive, default=5, help="total, with resumed epochs")
    parser.add_argument("--dim", type=positive, default=16, help="length of user and item vectors")
    parser.add_argument("--batch", type=positive, default=1024, help="batch size over all workers")
    parser.add_argument("--lr", type=float, default=0.1, help="Adagrad's learning rate")
    parser.add_argument("--checkpoint", type=Path, help="a folder to save in and to resume from")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)  # The batches are small, and workers may share a host.
    try:
        data = ratings.read(options.ratings) if options.ratings else ratings.synthetic(100_000)
        if len(data) < HELD_OUT:
            raise RatingsError(f"it has {len(data)} ratings, and training needs {HELD_OUT}")
        with sw.join() as worker:
            if worker.size == 0:
                sys.exit("training needs a fixed worker count: start the scheduler with --workers")
            source = f"ratings from {options.ratings}" if options.ratings else "SYNTHETIC ratings"
            users, items = len(np.unique(data.users)), len(np.unique(data.items))
            report(worker, f"{len(data):,} {source}, by {users:,} users of {items:,} items")
            train(worker, data, options)
    except RatingsError as error:
        sys.exit(f"{options.ratings}: {error}")
    except (OSError, sw.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
