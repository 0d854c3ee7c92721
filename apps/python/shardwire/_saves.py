"""The methods of `Worker` that save and load."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _arrays, _core, _state
from ._arrays import Array
from ._profiler import profiled
from ._rpc import LazyResultRpc, Rpc, blocking
from ._table import Table

Folder = str | os.PathLike[str]
Tables = Iterable[str | Table] | Mapping[str, str] | Mapping[Table, str]


@dataclass(frozen=True)
class Loaded:
    """What `Worker.load` or `Worker.resume` loaded, and what was saved with it.

    `tables` names the job's tables that were loaded, and `skipped` the checkpoint's that were not.
    `steps` is `Worker.steps` at the save. If the job's tables were kept and not loaded,
    `steps_behind` says by how many steps `state` is behind them.
    """

    generation: int
    blob: bytes
    tables: tuple[str, ...] = field(default=(), compare=False)
    skipped: tuple[str, ...] = field(default=(), compare=False)
    tags: tuple[str, ...] = field(default=(), compare=False)
    steps: int = field(default=0, compare=False, repr=False)
    steps_behind: int = field(default=0, compare=False, repr=False)
    _parts: Mapping[str, Array] = field(default_factory=dict, compare=False, repr=False)

    @functools.cached_property
    def state(self) -> Any:
        """The `state` that was saved, or None. Its tensors are on the CPU."""
        return _state.unpack(self._parts)


def _name_of(table: object) -> str:
    if isinstance(table, Table | str):
        return table if isinstance(table, str) else table.name
    raise TypeError(f"tables must hold names or tables, not {table!r}")


def _choice(tables: Tables | None) -> list[tuple[str, str]] | None:
    if tables is None:
        return None
    if isinstance(tables, str | Table):
        raise TypeError(f"tables must be a list or a dict, such as [{tables!r}]")
    pairs = tables.items() if isinstance(tables, Mapping) else ((name, name) for name in tables)
    return [(_name_of(here), _name_of(saved)) for here, saved in pairs]


def _tag(tag: str | None) -> str:
    if tag is not None and not isinstance(tag, str):
        raise TypeError(f"tag must be a string, not {tag!r}")
    if tag == "":
        raise ValueError("tag must not be empty")
    return tag or ""


def _blob(blob: bytes) -> bytes:
    if not isinstance(blob, bytes):
        raise TypeError(f"blob must be bytes, not {type(blob).__name__}")
    return blob


def _switch(value: bool, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{name} must be True or False, not a {type(value).__name__}. Your own data goes into "
            "the `state` of a save, and comes back in the `state` of a load's result"
        )
    return bool(value)


def _save_options(
    tables: Tables | None,
    tag: str | None,
    optimizer_state: bool,
    blob: bytes,
    incremental: bool,
    keep: int,
    timeout: float | None,
) -> Any:
    """Checks the arguments of a save, and puts them in the order that `_core` takes."""
    chosen = _choice(tables), _switch(optimizer_state, "optimizer_state"), _tag(tag)
    return (_blob(blob), bool(incremental), keep, timeout, *chosen)


def _load_options(
    tables: Tables | None,
    tag: str | None,
    generation: int | None,
    optimizer_state: bool,
    state: bool,
    merge: bool,
    timeout: float | None,
) -> Any:
    """As `_save_options`, for a load."""
    switches = _switch(optimizer_state, "optimizer_state"), _switch(state, "state")
    number = None if generation is None else _arrays.count(generation, "generation")
    return (number, timeout, _choice(tables), *switches, _tag(tag), bool(merge))


class SavingWorker:
    __slots__ = ("_core", "_loads")

    def __init__(self, core: _core.Worker) -> None:
        self._core = core
        self._loads = 0  # A count, which tells a prefetch whether it is stale.

    @contextlib.contextmanager
    def _together(self, call: str) -> Iterator[None]:
        """For a call that all workers make. If this one's arguments are wrong, it fails on all."""
        try:
            yield
        except (TypeError, ValueError) as error:
            self._core.fail_together(call, ascii(error))
            raise

    @profiled
    def save_async(
        self,
        folder: Folder,
        *,
        tables: Tables | None = None,
        state: object = None,
        tag: str | None = None,
        optimizer_state: bool = True,
        blob: bytes = b"",
        incremental: bool = False,
        keep: int = 2,
        timeout: float | None = None,
    ) -> Rpc[None]:
        """Writes tables and `state` as a new generation of a folder that every server sees.

        Call it from one worker, or use `checkpoint` on all for a consistent snapshot. The
        generation appears atomically. The folder keeps its newest `keep` generations, and those
        that have a `tag`. With `incremental`, only the rows that have changed are written.

        `tables` is a list, or a dict of {name here: name saved}. The default is all tables. `state`
        is nested dicts and lists of arrays, tensors and plain values, of any size, and is copied
        before the call returns. `blob` is up to 1 MiB of your own bytes.
        """
        options = _save_options(tables, tag, optimizer_state, blob, incremental, keep, timeout)
        return Rpc(self, self._core.save(folder, options, _state.pack(state)), None)

    def checkpoint(
        self,
        folder: Folder,
        *,
        tables: Tables | None = None,
        state: object = None,
        tag: str | None = None,
        optimizer_state: bool = True,
        blob: bytes = b"",
        incremental: bool = False,
        keep: int = 2,
        timeout: float | None = None,
    ) -> None:
        """Saves like `save`, at an exact cut. All workers call it, and worker 0's arguments count.

        It waits until every worker has come and its writes have ended, and returns when the
        generation is complete. In a standing cluster it waits only for its team.

            worker.checkpoint("ckpt", state={"dense": model.state_dict(), "epoch": epoch})
        """
        with self._together("checkpoint"):
            keep = _arrays.count(keep, "keep")
            options = _save_options(tables, tag, optimizer_state, blob, incremental, keep, timeout)
            leads = self._core.size() <= 1 or self._core.rank() == 0
            self._core.checkpoint(folder, options, _state.pack(state if leads else None))

    @profiled
    def load_async(
        self,
        folder: Folder,
        *,
        tables: Tables | None = None,
        tag: str | None = None,
        generation: int | None = None,
        optimizer_state: bool = True,
        state: bool = True,
        merge: bool = False,
        timeout: float | None = None,
    ) -> Rpc[Loaded]:
        """Restores saved tables on any number of shards, from the newest generation by default.

        Call it from one worker, or use `resume` on all. Raises "not_found" if `folder` holds no
        such generation. `tables` is as for `save`. Without `optimizer_state`, the rows start with
        fresh state, and the optimizer may differ. With `merge`, a table keeps the rows that the
        checkpoint lacks. `state=False` does not read the saved state.
        """
        options = _load_options(tables, tag, generation, optimizer_state, state, merge, timeout)
        self._loads += 1
        call, loaded = self._core.load(folder, options)
        return LazyResultRpc(self, call, functools.cache(lambda: Loaded(*loaded())))

    def resume(
        self,
        folder: Folder,
        *,
        tables: Tables | None = None,
        tag: str | None = None,
        generation: int | None = None,
        optimizer_state: bool = True,
        state: bool = True,
        merge: bool = False,
        timeout: float | None = None,
    ) -> Loaded | None:
        """Loads like `load`. All workers call it, and each gets the result.

        Returns None if no save has finished in `folder`.

            if loaded := worker.resume("ckpt"):
                model.load_state_dict(loaded.state["dense"])
        """
        with self._together("resume"):
            options = _load_options(tables, tag, generation, optimizer_state, state, merge, timeout)
            self._loads += 1
            loaded = self._core.resume(folder, options)
        return None if loaded is None else Loaded(*loaded)

    save = blocking(save_async)
    load = blocking(load_async)
