"""Learns from a stream of clicks, until it is stopped. answer.py serves what it learns."""

import contextlib

import numpy as np

import shardwire as sw
from events import BAG, next_events

BATCH, DIM = 1024, 16


def main() -> None:
    with sw.join(team="learner") as worker:
        items = worker.table("items", DIM, optimizer=sw.Sgd(lr=0.002))
        while True:
            shown, clicked = next_events(BATCH)
            bags = sw.Bags(shown.ravel(), np.arange(BATCH) * BAG)
            chance = 1 / (1 + np.exp(-items.pull_bags(bags).sum(axis=1)))
            items.update_bags(bags, np.repeat((chance - clicked)[:, None], DIM, axis=1))
            worker.step()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
