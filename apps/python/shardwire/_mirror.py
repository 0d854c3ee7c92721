"""Read-only copies of tables in this process, for serving."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from . import _arrays, _core
from ._local import LocalRows
from ._settings import texts_of

if TYPE_CHECKING:
    from ._checkpoint import SavedTable

MirrorDtype = Literal["float32", "bf16", "fp16", "int8"]


class Mirror(LocalRows):
    """A copy of a table's rows that stays fresh. Reads use no network, and any thread may read.

    A row is never seen half written, but rows are refreshed one by one. Cut off from its job, a
    mirror serves on while its `lag` grows, and later catches up by itself.
    """

    def __init__(self, core: _core.Mirror, name: str, dtype: MirrorDtype) -> None:
        self._core: _core.Mirror = core
        self._name, self._dtype = name, dtype
        self._dim = core.dim()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a mirror cannot be pickled; make one in each process that needs it")

    def __deepcopy__(self, memo: dict[int, Any]) -> Mirror:
        return self

    def __repr__(self) -> str:
        return f"<shardwire.Mirror {self._name!r}, dim={self._dim}, {self._dtype}>"

    @property
    def name(self) -> str:
        """The table's name."""
        return self._name

    @property
    def dim(self) -> int:
        """How many floats a row has."""
        return self._dim

    @property
    def dtype(self) -> MirrorDtype:
        """How the mirror stores its rows. Reads always give float32."""
        return self._dtype

    @property
    def lag(self) -> float:
        """Seconds. The mirror has all older changes. Infinite with only a checkpoint's rows."""
        return self._core.lag()

    def wait(self, step: int = 0, *, timeout: float | None = None) -> None:
        """Blocks until the mirror has every change that was complete before this call.

        With `step`, it first waits until the trainers have taken that many, as `Worker.steps`
        counts them.
        """
        self._core.wait(_arrays.count(step, "step"), timeout)


def mirror(
    name: str,
    dtype: MirrorDtype = "float32",
    *,
    start_from: SavedTable | None = None,
    timeout: float | None = None,
    **settings: str | float | os.PathLike[str] | None,
) -> Mirror:
    """Mirrors a table of the job at `scheduler=` or SHARDWIRE_SCHEDULER, without joining that job.

    The read-only token is enough. It waits for the job, the table and the first copy. With
    `start_from` it returns at once, and serves those rows until the job's have arrived.

        items = sw.mirror("items", dtype="int8", scheduler="trainer:7000")
    """
    if not isinstance(name, str):
        raise TypeError(
            f"name must be a table's name, not {name!r}, which may have its own mirror()"
        )
    if start_from is not None and not isinstance(
        getattr(start_from, "_core", None), _core.SavedTable
    ):
        raise TypeError(f"start_from must come from Checkpoint.table, not be {start_from!r}")
    saved = None if start_from is None else start_from._core
    return Mirror(_core.Mirror.of_job(name, dtype, saved, timeout, texts_of(settings)), name, dtype)
