"""Batches of ad impressions: from a file in Criteo's layout, or synthetic."""

import csv
import gzip
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

COUNTS, CATEGORIES = 13, 26
FIELDS = 1 + COUNTS + CATEGORIES


class ClicksError(Exception):
    pass


class Batch(NamedTuple):
    labels: torch.Tensor  # 1 for a click, and otherwise 0.
    counts: torch.Tensor  # [batch, 13] logarithms.
    categories: torch.Tensor  # [batch, 26] hashes of 32 bits.


def _count(field: str) -> float:
    try:
        return float(int(field.removesuffix(".0") or "0"))
    except (ValueError, OverflowError):
        raise ValueError(f"a count must be a plain whole number or empty, not {field!r}") from None


def _parse(fields: list[str]) -> tuple[float, list[float], list[int]]:
    fields = [field.strip() for field in fields]
    if not any(fields[FIELDS:]):
        del fields[FIELDS:]
    if len(fields) != FIELDS:
        raise ValueError(
            f"expected {FIELDS} fields separated by tabs (a label, {COUNTS} counts and "
            f"{CATEGORIES} categories), but found {len(fields)}"
        )
    if fields[0].removesuffix(".0") not in ("0", "1"):
        raise ValueError(f"the label must be 0 or 1, not {fields[0]!r}")
    label, *counts = map(_count, fields[: 1 + COUNTS])
    return label, counts, [zlib.crc32(field.encode()) for field in fields[1 + COUNTS :]]


def _samples(path: Path) -> Iterator[tuple[float, list[float], list[int]]]:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = csv.reader(file, delimiter="\t", strict=True)
            for fields in lines:
                if any(map(str.strip, fields)) and fields[0].strip().lower() != "label":
                    yield _parse(fields)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise ClicksError(f"cannot read {path} as UTF-8 text: {error}") from None
    except (ValueError, csv.Error) as error:
        raise ClicksError(f"{path}, line {lines.line_num}: {error}") from None


def read(path: Path, batch_size: int) -> Iterator[Batch]:
    """Streams a file, which may be gzipped. Any field but the label may be empty."""
    samples = _samples(path)
    while chunk := list(itertools.islice(samples, batch_size)):
        labels, counts, categories = (np.array(column) for column in zip(*chunk, strict=True))
        logarithms = torch.from_numpy(counts).clamp(min=0).log1p().float()
        yield Batch(torch.from_numpy(labels).float(), logarithms, torch.from_numpy(categories))


def synthetic(count: int, batch_size: int) -> Iterator[Batch]:
    """Ids are log-uniform, and each has a hidden effect on the odds of a click."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(10, 10**7, CATEGORIES)
    for first in range(0, count, batch_size):
        size = min(batch_size, count - first)
        ids = (sizes ** random.random((size, CATEGORIES))).astype(np.int64)
        hashes = (ids * CATEGORIES + np.arange(CATEGORIES)) * 0x9E3779B1 % 2**32
        counts = random.exponential(size=(size, COUNTS))
        odds = np.exp(0.5 * np.sin(hashes).sum(axis=1) + counts[:, 0] - counts[:, 1] - 1)
        labels = random.random(size) < odds / (1 + odds)
        yield Batch(
            torch.tensor(labels).float(), torch.tensor(counts).float(), torch.tensor(hashes)
        )
