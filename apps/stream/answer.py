"""Predicts clicks from a mirror of the table that learn.py trains, and prints the mirror's lag."""

import argparse
import contextlib
import itertools
import time

import numpy as np

import shardwire as sw
from events import BAG, next_events

BATCH = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--after-step", type=int, default=0, help="wait for so much training first")
    parser.add_argument("--reports", type=int, help="stop after so many; by default never")
    options = parser.parse_args()
    items = sw.mirror("items", dtype="int8")
    items.wait(options.after_step)
    for _ in itertools.islice(itertools.count(), options.reports):
        shown, clicked = next_events(BATCH)
        scores = items.pull_bags(sw.Bags(shown.ravel(), np.arange(BATCH) * BAG)).sum(axis=1)
        right = np.mean((scores > 0) == clicked)
        print(
            f"lag {items.lag * 1000:.0f} ms, {items.count():,} rows, {right:.0%} right", flush=True
        )
        time.sleep(1)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
