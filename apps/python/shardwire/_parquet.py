"""Copies a table's rows to and from Parquet files, a batch at a time."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _keys
from ._arrays import Array, Rows

Path = str | os.PathLike[str]

_BATCH_BYTES = 16 << 20
_STATE_COLUMN = "optimizer_state"
_OPTIMIZER_KEY = b"shardwire.optimizer"  # In a file's metadata: whose state that column holds.


class Layout(NamedTuple):
    dim: int
    state_width: int  # 0 unless the optimizer state is wanted.
    optimizer: str


def _pyarrow() -> Any:
    try:
        import pyarrow.dataset
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError("Parquet files need pyarrow: run `pip install pyarrow`") from error
    return pyarrow


def _in_groups(batches: Iterable[tuple[Array, ...]]) -> Iterator[list[Array]]:
    """Joins a scan's small batches, since each group that is written becomes a row group."""
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += sum(array.nbytes for array in batch)
        if size >= _BATCH_BYTES:
            yield [np.concatenate(column) for column in zip(*group, strict=True)]
            group, size = [], 0
    if group:
        yield [np.concatenate(column) for column in zip(*group, strict=True)]


def write(path: Path, batches: Iterable[tuple[Array, ...]], layout: Layout) -> int:
    """Writes a scan, and returns its number of rows. The file appears whole or not at all."""
    arrow = _pyarrow()
    dim, state_width, optimizer = layout
    widths = {"row": dim, _STATE_COLUMN: state_width} if state_width else {"row": dim}
    lists = [(name, arrow.list_(arrow.float32(), width)) for name, width in widths.items()]
    schema = arrow.schema([("key", arrow.int64()), *lists], {_OPTIMIZER_KEY: optimizer})
    draft, count = f"{os.fspath(path)}.draft", 0
    try:
        with (
            open(draft, "wb") as file,
            arrow.parquet.ParquetWriter(file, schema, use_dictionary=False) as writer,
        ):
            for keys, *values in _in_groups(batches):
                columns = [
                    arrow.FixedSizeListArray.from_arrays(value.ravel(), width)
                    for value, width in zip(values, widths.values(), strict=False)
                ]
                writer.write_table(arrow.table([keys, *columns], schema=schema))
                count += len(keys)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
    return count


def _without_nulls(column: Any, name: str) -> Any:
    if column.null_count:
        raise ValueError(f"the column {name!r} has missing values")
    return column


def _keys_in(batch: Any, name: str) -> Array:
    column = _without_nulls(batch[name], name)
    if _keys.is_arrow_text(column.type):
        return _keys.keys_of(column)
    return _arrays.integers(column.to_numpy(zero_copy_only=False), f"the column {name!r}")


def _rows_in(batch: Any, names: Sequence[str], width: int) -> Rows:
    """Puts the columns side by side. Each holds a number, or a list of numbers, for every row."""
    blocks = []
    for name in names:
        column = _without_nulls(batch[name], name)
        column = getattr(column, "storage", column)  # Such as Arrow's tensor type.
        if hasattr(column.type, "value_field"):
            lengths = np.unique(column.value_lengths())
            if len(lengths) > 1:
                raise ValueError(f"the column {name!r} has lists of lengths {lengths[:5].tolist()}")
            column = _without_nulls(column.flatten(), name)
        block = column.to_numpy(zero_copy_only=False).reshape(len(batch), -1)
        blocks.append(_arrays.floats(block, block.shape, f"the column {name!r}"))
    rows = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
    if rows.shape[1] != width:
        raise ValueError(f"a row of {list(names)} has {rows.shape[1]} numbers, not {width}")
    return rows


def _check_schema(schema: Any, columns: list[str], optimizer: str | None) -> None:
    metadata = schema.metadata or {}
    if missing := [column for column in columns if column not in schema.names]:
        advice = ". If it was pandas's index, write it with index=True" * (b"pandas" in metadata)
        raise ValueError(f"it has no column {missing[0]!r}, only {schema.names}{advice}")
    theirs = metadata.get(_OPTIMIZER_KEY, b"").decode()
    if optimizer and theirs and theirs != optimizer:
        raise ValueError(f"it has the optimizer state of {theirs}, not of {optimizer}")


def read(
    path: Path, keys: str, rows: str | Sequence[str], layout: Layout
) -> Iterator[tuple[Array, Rows, Rows | None]]:
    """Yields keys, rows and optimizer state from a file, or from a folder of files."""
    arrow = _pyarrow()
    dim, state_width, optimizer = layout
    row_columns = [rows] if isinstance(rows, str) else list(rows)
    if not row_columns:
        raise ValueError("rows must name at least one column")
    wanted = list(dict.fromkeys([keys, *row_columns, *([_STATE_COLUMN] if state_width else [])]))
    files = arrow.dataset.dataset(os.path.abspath(path), format="parquet").files
    if not files:
        raise FileNotFoundError(f"there are no Parquet files in {os.fspath(path)!r}")
    batch_rows = max(_BATCH_BYTES // (4 * (dim + state_width)), 1)
    for name in files:
        try:
            with arrow.parquet.ParquetFile(name, buffer_size=1 << 20) as file:
                _check_schema(file.schema_arrow, wanted, optimizer if state_width else None)
                for batch in filter(len, file.iter_batches(batch_rows, columns=wanted)):
                    state = _rows_in(batch, [_STATE_COLUMN], state_width) if state_width else None
                    yield _keys_in(batch, keys), _rows_in(batch, row_columns, dim), state
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from None
