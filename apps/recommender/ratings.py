"""Reads ratings from a MovieLens file or a spreadsheet export, or generates synthetic ones."""

import csv
import functools
import hashlib
import io
import itertools
import json
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import shardwire as sw

# The accepted heading prefixes for the user, item and rating columns.
HEADINGS = (("user", "customer"), ("movie", "item", "product"), ("rating", "score", "stars"))
DELIMITERS = ("\t", ";", "|", ",", " ")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
WHOLE_NUMBER = re.compile(r"([-+]?\d{1,19}|[-+]?\d{1,3}(?:[,.'\s]\d{3}){1,6})(?:[.,]00?)?")
MISSING = ("", "nan", "null", "n/a", "#n/a", "#ref!", "#value!", "#div/0!", "#name?")
TITLE_LINES = 20


class RatingsError(Exception):
    pass


@dataclass(frozen=True)
class Ratings:
    users: NDArray[np.int64]
    items: NDArray[np.int64]
    scores: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: slice | NDArray[np.int64]) -> "Ratings":
        return Ratings(self.users[which], self.items[which], self.scores[which])

    def fingerprint(self) -> str:
        columns = (self.users, self.items, self.scores)
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()


def synthetic(count: int) -> Ratings:
    """Generates ratings of 1 to 5 from latent vectors of 4 dimensions, plus noise."""
    random = np.random.default_rng(0)
    user_count, item_count = count // 100 + 1, count // 200 + 1
    users, items = random.integers(user_count, size=count), random.integers(item_count, size=count)
    tastes, traits = random.normal(size=(user_count, 4)), random.normal(size=(item_count, 4))
    liking = (tastes[users] * traits[items]).sum(axis=1) / 2 + random.normal(0, 0.3, count)
    return Ratings(users, items, np.clip(np.round(3 + liking), 1, 5).astype(np.float32))


def xxh3_key(text: str) -> int:
    return int(sw.keys_of([text])[0])


def blake2b_key(text: str) -> int:
    """The hash of checkpoints that this example saved before it used `keys_of`."""
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


HASHES = {"xxh3": xxh3_key, "blake2b": blake2b_key}


def key_of(text: str, hash_text: Callable[[str], int] = xxh3_key) -> int:
    """A whole number is its own key. Other text is hashed."""
    if whole := WHOLE_NUMBER.fullmatch(text):
        number = int(re.sub(r"[^-\d]", "", whole[1]))
        if abs(number) < 2**63:
            return number
    if text.lower() in MISSING:
        raise ValueError(f"an id is missing: {text!r}")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", text):
        raise ValueError(f"a spreadsheet has rounded the id {text}. Format its column as text")
    return hash_text(text)


def score_of(text: str) -> float:
    if not NUMBER.fullmatch(text):
        raise ValueError(f"the rating {text!r} is not a number")
    score = float(text.replace(",", "."))
    if abs(score) > 1e6:
        raise ValueError(f"the rating {text} is too large. Is it another column?")
    return score


def rows_of(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each non-empty line."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def headed_columns(cells: list[str]) -> list[int] | None:
    """Finds columns by heading. If several match, prefers one ending in "id", then the shortest."""
    columns = []
    for starts in HEADINGS:
        fits = [cell for cell in cells if cell.lower().startswith(starts)]
        if not fits:
            return None
        ids = [cell for cell in fits if cell.lower().endswith("id")]
        columns.append(cells.index(min(ids or fits, key=len)))
    return columns


def plain_columns(cells: list[str]) -> list[int] | None:
    """For a file without headings: three columns, starting at the first non-empty cell."""
    first = next(index for index, cell in enumerate(cells) if cell)
    if len(cells) < first + 3 or not NUMBER.fullmatch(cells[first + 2]):
        return None
    return [first, first + 1, first + 2]


def find_table(text: str) -> tuple[Iterator[tuple[int, list[str]]], list[int]]:
    """Returns the data rows, and the column indexes of user, item and rating."""
    start = text[: 1 << 16]
    for find_columns in (headed_columns, plain_columns):
        for delimiter in DELIMITERS:
            for index, (_, cells) in enumerate(
                itertools.islice(rows_of(start, delimiter), TITLE_LINES)
            ):
                if columns := find_columns(cells):
                    first = index + (find_columns is headed_columns)
                    return itertools.islice(rows_of(text, delimiter), first, None), columns
    raise RatingsError(
        "found no ratings. They need the columns user, item and rating, in that order or under "
        "those headings, in a text file such as CSV"
    )


def read(path: Path, hash_name: str = "xxh3") -> Ratings:
    cached_key_of = functools.cache(lambda text: key_of(text, HASHES[hash_name]))
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "backslashreplace").replace("::", "\t")
    users, items, scores = array("q"), array("q"), array("f")
    try:
        rows, columns = find_table(text)
        for line, cells in rows:
            try:
                if len(cells) <= max(columns):
                    raise ValueError(f"it has {len(cells)} of {max(columns) + 1} columns")
                user, item, score = (cells[column] for column in columns)
                users.append(cached_key_of(user))
                items.append(cached_key_of(item))
                scores.append(score_of(score))
            except ValueError as error:
                if headed_columns(cells) != columns:  # Concatenated files repeat the heading.
                    raise RatingsError(f"line {line}: {error}") from None
                del users[len(scores) :], items[len(scores) :]
    except csv.Error as error:
        raise RatingsError(f"cannot parse the file as CSV: {error}") from None
    return Ratings(np.array(users), np.array(items), np.array(scores))
