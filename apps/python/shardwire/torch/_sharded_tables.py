"""Creates or finds the tables for `shard`, and imports the weights into new ones."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._definitions import Ftrl, Initializer, Normal, Optimizer, Storage
from .._error import Error
from .._keys import keys_of
from .._table import Table
from .._worker import Worker
from ._pretrained import import_rows


@dataclass
class Source:
    name: str
    weight: torch.Tensor
    init: Initializer | None


@dataclass
class Wanted:
    optimizer: Optimizer
    storage: Storage
    replace: bool
    fields: dict[str, Any]  # The rest of the definition, which an existing table must have too.


def open_tables(worker: Worker, sources: list[Source], wanted: Wanted) -> list[tuple[Table, bool]]:
    """Returns each table, and whether this call has created it."""
    is_new = np.zeros(len(sources), np.int32)
    if worker.size <= 1 or worker.rank == 0:
        existing = {definition.name for definition in worker.tables()}
        for index, source in enumerate(sources):
            replaces = wanted.replace or (bool(worker.team) and _mark_of(source) in existing)
            if source.name in existing and replaces:
                worker.find_table(source.name).drop()
            if source.name not in existing or replaces:
                with _marked_as_unfinished(worker, source):
                    _create(worker, source, wanted)
                is_new[index] = 1
        _warn_of_kept_rows([each for each, new in zip(sources, is_new, strict=True) if not new])
    if worker.size > 1:
        worker.barrier("shardwire.torch.shard")
        worker.world.broadcast(is_new, 0)
    return [
        (_open(worker, each, wanted), bool(new)) for each, new in zip(sources, is_new, strict=True)
    ]


def _mark_of(source: Source) -> str:
    return f"shardwire.torch.importing.{keys_of([source.name])[0]}"


@contextlib.contextmanager
def _marked_as_unfinished(worker: Worker, source: Source) -> Iterator[None]:
    """An empty table tells the next team that this one was killed while it imported the weights."""
    mark = worker.table(_mark_of(source), 1, consistency="synchronous") if worker.team else None
    yield
    if mark is not None:
        mark.drop()


def _init_like(weight: torch.Tensor) -> Initializer:
    """For ids beyond the weight's rows. PyTorch's default is the standard normal distribution."""
    if weight.is_meta or weight.numel() < 2:
        return Normal()
    sample = weight.detach()[:1024].float()
    return Normal(std=float(f"{sample.square().mean().sqrt().nan_to_num(1, 1):.2g}"))


def _create(worker: Worker, source: Source, wanted: Wanted) -> None:
    table = worker.table(
        source.name,
        source.weight.shape[1],
        optimizer=wanted.optimizer,
        init=source.init or _init_like(source.weight),
        seed=torch.initial_seed(),
        storage=wanted.storage,
        **wanted.fields,
    )
    try:
        if not source.weight.is_meta:
            _warn_of_pointless_import(table)
            import_rows(table, source.weight.detach(), overwrite=True)
    except BaseException:
        table.drop()  # A later call would take a half-imported table for a trained one.
        raise


def _warn_of_pointless_import(table: Table) -> None:
    if table.definition.admit:
        consequence = "every id below num_embeddings has a row at once, regardless of admit"
    elif isinstance(table.definition.optimizer, Ftrl):
        consequence = "Ftrl replaces most of a row's imported value at its first update"
    else:
        return
    warnings.warn(
        f"shard imports the weights into table {table.name!r}, but then {consequence}. If they "
        "are untrained, make them on the meta device",
        stacklevel=5,
    )


def _warn_of_kept_rows(sources: list[Source]) -> None:
    if ignored := [source.name for source in sources]:
        warnings.warn(
            f"the tables {ignored[:10]} exist, so they keep their rows and the model's weights are "
            "not imported. That is right after a restart. Otherwise pass replace=True to start "
            "afresh, or prefix= to give another model its own tables",
            stacklevel=4,
        )


def _open(worker: Worker, source: Source, wanted: Wanted) -> Table:
    """An existing table keeps its seed and its initializer. Only its rate may change."""
    table = worker.find_table(source.name)
    found = table.definition
    rule = dataclasses.replace(wanted.optimizer, lr=found.optimizer.lr)
    changes = {"dim": source.weight.shape[1], **wanted.fields}
    try:
        worker.table(**{**vars(found), **changes, "optimizer": rule})
    except Error as error:
        if error.code != "conflict":
            raise
        advice = "To use saved rows under this definition, call shard before resume or load"
        raise Error(error.code, f"{error.message}. {advice}") from None
    table.learning_rate = wanted.optimizer.lr
    return table
