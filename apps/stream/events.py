"""A synthetic stream of clicks, in which the items' appeal drifts with the time of day."""

import time

import numpy as np
from numpy.typing import NDArray

ITEMS, BAG = 100_000, 4
PERIOD_SECONDS = 600

_random = np.random.default_rng()


def next_events(count: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The items that each event shows, and whether it was clicked."""
    items = (ITEMS ** _random.random((count, BAG))).astype(np.int64)
    appeal = np.sin(items + 2 * np.pi * time.time() / PERIOD_SECONDS).sum(axis=1)
    return items, _random.random(count) < 1 / (1 + np.exp(-3 * appeal))
