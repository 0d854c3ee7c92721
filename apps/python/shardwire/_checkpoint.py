"""Reads a checkpoint in place, without a job."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, overload

from . import _arrays, _core, _parquet, _state
from ._arrays import Array
from ._error import Error
from ._local import LocalRows
from ._mirror import Mirror, MirrorDtype
from ._readable import ReadableTable, Scan, ScanWithState


def is_url(folder: str) -> bool:
    """Whether `folder` must not be made absolute. The library checks the rest of a URL."""
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*:/", folder) is not None


class SavedTable(ReadableTable, LocalRows):
    """A table of a `Checkpoint`. It stays readable even after a later save deletes its files.

    It can be pickled, as a data loader's workers need. The pickle only refers to the generation, so
    tag that if saves to its folder go on.
    """

    def __init__(self, checkpoint: Checkpoint, core: _core.SavedTable) -> None:
        super().__init__(core.definition())
        self._checkpoint = checkpoint
        self._core: _core.SavedTable = core

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint.table, (self._checkpoint, self.name)

    def __repr__(self) -> str:
        return (
            f"<shardwire.SavedTable {self.name!r}, dim={self._dim}, {self.count()} rows, "
            f"generation {self._checkpoint.generation}>"
        )

    def mirror(self, dtype: MirrorDtype = "float32") -> Mirror:
        """Copies the rows into memory, as a `Mirror` that follows no job."""
        return Mirror(_core.Mirror.of_saved(self._core, dtype), self.name, dtype)

    @overload
    def scan(self, *, optimizer_state: Literal[False] = False) -> Scan: ...
    @overload
    def scan(self, *, optimizer_state: Literal[True]) -> ScanWithState: ...
    def scan(self, *, optimizer_state: bool = False) -> Iterator[tuple[Array, ...]]:
        """Iterates over the whole table like `Table.scan`."""
        wanted = bool(optimizer_state)
        return self._scan(lambda cursor: self._core.scan(cursor, wanted), wanted)

    def to_parquet(self, path: _parquet.Path, *, optimizer_state: bool = False) -> int:
        """Writes a Parquet file like `Table.to_parquet`."""
        batches = self.scan(optimizer_state=True) if optimizer_state else self.scan()
        return _parquet.write(path, batches, self._parquet_layout(optimizer_state))


class Checkpoint:
    """One generation of a folder: the given one, the one that has `tag`, or else the newest."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        generation: int | None = None,
        *,
        tag: str | None = None,
    ) -> None:
        if generation is not None and tag is not None:
            raise ValueError("give a generation or a tag, not both")
        name = os.fsdecode(folder)
        self._folder = name if is_url(name) else str(Path(name).absolute())
        if tag is None:
            number = None if generation is None else _arrays.count(generation, "generation")
            self._core = _core.Checkpoint.open(self._folder, number)
        else:
            self._core = _core.Checkpoint.open_tag(self._folder, tag)
        self._tags = self._core.tags()

    def __getstate__(self) -> tuple[str, int, list[str]]:
        return self._folder, self.generation, self._core.file_names()

    def __setstate__(self, state: tuple[str, int, list[str]]) -> None:
        folder, generation, file_names = state
        Checkpoint.__init__(self, folder, generation)
        if self._core.file_names() != file_names:  # The names hold random ids.
            raise Error("not_found", f"generation {generation} of {folder!r} is now another run's")

    def __repr__(self) -> str:
        return f"<shardwire.Checkpoint {self._folder!r}, generation {self.generation}>"

    @property
    def generation(self) -> int:
        """The checkpoint's generation number. Later saves to the folder have higher numbers."""
        return self._core.generation()

    @property
    def blob(self) -> bytes:
        """The `blob` that was passed to `Worker.save`."""
        return self._core.blob()

    @functools.cached_property
    def state(self) -> Any:
        """The `state` that was passed to `Worker.save`, or None. It is read on first use."""
        return _state.unpack(self._core.state())

    @property
    def tags(self) -> tuple[str, ...]:
        """The generation's tags. Changes by others since it was opened do not show."""
        return self._tags

    def add_tag(self, tag: str) -> None:
        """Moves `tag` to this generation, which keeps it from being pruned."""
        self._core.add_tag(tag)
        self._tags = (*(other for other in self._tags if other != tag), tag)

    def remove_tag(self, tag: str) -> None:
        """Takes `tag` off this generation, so that a later save may prune it."""
        self._core.remove_tag(tag)
        self._tags = tuple(other for other in self._tags if other != tag)

    def tables(self) -> list[SavedTable]:
        """Returns the saved tables, sorted by name."""
        return [SavedTable(self, table) for table in self._core.tables()]

    def table(self, name: str) -> SavedTable:
        """Returns the table called `name`, or raises `Error` with the code "not_found"."""
        return SavedTable(self, self._core.table(name))
