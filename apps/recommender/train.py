"""Trains a recommender whose embeddings are in Shardwire, and whose small dense part is not.

Run it alone, or under `shardwire run`, torchrun, mpirun or srun. Its tables are synchronous, so
any number of workers takes the same steps. As a team on a standing cluster, it also goes on when
elastic torchrun starts it again with another number of workers.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ratings
import shardwire as sw
import shardwire.torch
from ratings import Ratings, RatingsError

HELD_OUT = 10  # One rating in this many is held out for evaluation.
PENALTY = 0.02
HIDDEN_UNITS = 16
DENSE_RATE = 0.001


class Model(torch.nn.Module):
    """Predicts the mean rating + user bias + item bias + the dot product of their vectors.

    A dense network adds a correction, which starts as zero.
    """

    def __init__(self, worker: sw.Worker, dim: int, lr: float) -> None:
        super().__init__()
        self.mean = 0.0
        torch.manual_seed(0)  # All workers must start with the same dense weights.
        last = torch.nn.Linear(HIDDEN_UNITS, 1, bias=False)
        torch.nn.init.zeros_(last.weight)
        self.dense = torch.nn.Sequential(torch.nn.Linear(dim, HIDDEN_UNITS), torch.nn.Tanh(), last)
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
        products = user[:, 1:] * item[:, 1:]
        guess = self.mean + user[:, 0] + item[:, 0] + products.sum(dim=1)
        guess = guess + self.dense(products)[:, 0]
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


def sum_gradients(worker: sw.Worker, module: torch.nn.Module) -> None:
    """Gives every worker the whole batch's gradients, as a synchronous table gets them."""
    gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
    for summing in [worker.world.all_reduce_async(gradient) for gradient in gradients]:
        summing.wait()


def progress_of(loaded: sw.Loaded) -> dict[str, Any]:
    """Earlier versions of this example had no dense part, and kept their progress in the blob."""
    if loaded.blob.startswith(b'{"epochs"'):
        return {**json.loads(loaded.blob), "hash": "blake2b"}
    progress: dict[str, Any] = (loaded.state or {}).get("progress", {"hash": "xxh3", "ratings": ""})
    return progress


def resume(worker: sw.Worker, options: argparse.Namespace) -> sw.Loaded | None:
    """Keeps the cluster's tables if asked to, unless they are older than the checkpoint."""
    if options.keep_tables and worker.steps:
        loaded = worker.resume(options.checkpoint, tables=[])
        if loaded is None or loaded.steps <= worker.steps:
            return loaded
    return worker.resume(options.checkpoint)


def train(worker: sw.Worker, data: Ratings, options: argparse.Namespace) -> None:
    model = Model(worker, options.dim, options.lr)
    optimizer = sw.torch.Optimizer(model)
    dense_optimizer = torch.optim.Adam(model.dense.parameters(), lr=DENSE_RATE)
    progress: dict[str, Any] = {"epochs": 0, "hash": "xxh3", "ratings": data.fingerprint()}

    def save(epochs: int) -> None:
        state = {
            "progress": {**progress, "epochs": epochs},
            "dense": model.dense.state_dict(),
            "dense_optimizer": dense_optimizer.state_dict(),
        }
        worker.checkpoint(options.checkpoint, state=state)

    steps_to_skip = 0
    if options.checkpoint and (loaded := resume(worker, options)):
        progress = progress_of(loaded)
        if options.ratings and progress["hash"] != "xxh3":
            data = ratings.read(options.ratings, progress["hash"])
        if progress["ratings"] != data.fingerprint():
            sys.exit(
                f"{options.checkpoint} holds a model trained on other ratings. "
                "Pass another --checkpoint"
            )
        if loaded.state:
            model.dense.load_state_dict(loaded.state["dense"])
            dense_optimizer.load_state_dict(loaded.state["dense_optimizer"])
        report(worker, f"resumed from {options.checkpoint} after epoch {progress['epochs']}")
        if steps_to_skip := loaded.steps_behind:
            report(worker, f"kept the tables; the dense weights lag by {loaded.steps_behind} steps")
    elif options.checkpoint and worker.team:
        save(0)  # The tables outlive this team, so the next one needs a start to go back to.

    order = np.random.default_rng(0).permutation(len(data))
    cut = len(data) // HELD_OUT
    held_out, training = data[order[:cut]], data[order[cut:]]
    model.mean = float(training.scores.mean())
    baseline = math.sqrt(np.square(held_out.scores - model.mean).mean())
    report(
        worker, f"{worker.size} worker(s); guessing the mean has a held-out RMSE of {baseline:.4f}"
    )

    for epoch in range(progress["epochs"] + 1, options.epochs + 1):
        started = reported = time.monotonic()
        shuffled = training[np.random.default_rng(epoch).permutation(len(training))]
        model.train()
        seen_errors, skipped = 0.0, steps_to_skip
        shuffled, steps_to_skip = shuffled[skipped * options.batch :], 0
        for step, batch in enumerate(own_batches(worker, shuffled, options.batch), skipped + 1):
            errors, weights = model(batch)
            (errors + PENALTY * weights).backward()
            sum_gradients(worker, model.dense)
            optimizer.step()
            dense_optimizer.step()
            dense_optimizer.zero_grad()
            seen_errors += errors.item()
            if time.monotonic() > reported + 5:
                reported = time.monotonic()
                report(worker, f"epoch {epoch}: {min(1, step * options.batch / len(training)):.0%}")

        model.eval()
        with torch.no_grad():
            unseen_errors = sum(
                model(batch)[0].item() for batch in own_batches(worker, held_out, 65536)
            )
        seen = max(len(shuffled), 1)
        summary = (
            f"epoch {epoch}: training RMSE {root_mean(worker, seen_errors, seen):.4f}, "
            f"held-out RMSE {root_mean(worker, unseen_errors, len(held_out)):.4f}"
        )
        if options.checkpoint:
            save(epoch)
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
    parser.add_argument(
        "--keep-tables",
        action="store_true",
        help="as a new team, keep the tables' later steps and resume only the dense weights",
    )
    options = parser.parse_args()
    if options.keep_tables and not options.checkpoint:
        parser.error("--keep-tables needs --checkpoint")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)  # The batches are small, and workers may share a host.
    try:
        data = ratings.read(options.ratings) if options.ratings else ratings.synthetic(100_000)
        if len(data) < HELD_OUT:
            raise RatingsError(f"it has {len(data)} ratings, and training needs {HELD_OUT}")
        with sw.join() as worker:
            if worker.size == 0:
                sys.exit("set SHARDWIRE_TEAM, or start the scheduler with --workers")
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
