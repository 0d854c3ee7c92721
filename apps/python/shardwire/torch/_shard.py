"""Swaps a model's embeddings for Shardwire tables."""

from __future__ import annotations

import collections
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast

import torch

from .._checkpoint import is_url
from .._definitions import (
    Consistency,
    Dtype,
    Eviction,
    Initializer,
    MinCount,
    Optimizer,
    StateDtype,
    Storage,
    Uniform,
)
from .._worker import Worker
from . import _norms, _steps, _torchrec
from ._local_reader import ReadOnlyTable
from ._modules import Embedding, EmbeddingBag
from ._options import DeepCopy
from ._sharded_tables import Source, Wanted, open_tables
from ._stand_in import StandIn
from ._weights import AnyTable, TableWeights

Model = TypeVar("Model", bound=torch.nn.Module)
Filter = Callable[[str, torch.nn.Module], bool] | Collection[str]

_PLAIN_TYPES = (torch.nn.Embedding, torch.nn.EmbeddingBag)


def configure(
    model: torch.nn.Module,
    *,
    average: bool | None = None,
    folder: str | os.PathLike[str] | None = None,
    small_bytes: int | None = None,
    deepcopy: DeepCopy | None = None,
) -> None:
    """Sets options for all the tables in `model.parameters()`. None leaves an option as it is.

    average: divide gradients by the number of workers, as DDP does. On by default.
    small_bytes: the size, with optimizer state, up to which a table is small. 256 MiB by default.
    folder: where `state_dict` saves a table that is not small. Every server must see it.
    deepcopy: whether a deep copy gets a "snapshot" of a table, or can "share" it. By default it
        takes snapshots of small tables, shares the others, and warns.
    """
    _check_deepcopy(deepcopy)
    stand_ins = [each for each in model.parameters() if isinstance(each, StandIn)]
    if not stand_ins:
        raise ValueError("the model has no table among its parameters")
    name = None if folder is None else os.fspath(folder)
    absolute = name if name is None or is_url(name) else os.path.abspath(name)
    given = {
        "average": average,
        "folder": absolute,
        "small_bytes": small_bytes,
        "deepcopy": deepcopy,
    }
    for stand_in in stand_ins:
        vars(stand_in._options).update(
            (key, value) for key, value in given.items() if value is not None
        )


def _check_deepcopy(deepcopy: DeepCopy | None) -> None:
    if deepcopy not in (None, "snapshot", "share"):
        raise ValueError(f"deepcopy must be 'snapshot' or 'share', not {deepcopy!r}")


def shard(
    model: Model,
    worker: Worker,
    *,
    optimizer: Optimizer,
    include: Filter | None = None,
    prefix: str = "",
    init: Initializer | None = None,
    consistency: Consistency | None = None,
    storage: Storage = "memory",
    dtype: Dtype = "float32",
    state_dtype: StateDtype = "float32",
    admit: MinCount | None = None,
    evict: Eviction | None = None,
    replace: bool = False,
    average: bool | None = None,
    folder: str | os.PathLike[str] | None = None,
    small_bytes: int | None = None,
    deepcopy: DeepCopy | None = None,
) -> Model:
    """Moves the model's embeddings into tables, and returns the model. All workers call it.

    It swaps `nn.Embedding`, `nn.EmbeddingBag` and TorchRec's collections: all, or those whose paths
    are in `include`, or for which `include(path, module)` is true. A table is named `prefix` +
    path, and `optimizer` is its update rule. Make your own optimizer afterwards, as usual.

    Worker 0 imports the weights, but only into a table that this call creates; `replace` drops an
    existing one first. Weights on the meta device are never materialised: `init`, by default the
    module's usual distribution, makes each row when its id is first used. With several workers,
    tables are synchronous by default. `configure` describes the last four options, and
    `Worker.table` the others. They apply to each table, so each gets the whole limit of `evict`.

        model = sw.torch.shard(model, worker, optimizer=sw.Adagrad(lr=0.05))
    """
    _check_deepcopy(deepcopy)
    consistency = _choose_consistency(worker, consistency)
    chosen = _choose_modules(model, include)
    sources: dict[int, Source] = {}  # By the weight's id, so that tied weights get one table.
    for path, module in chosen.items():
        for part, (weight, usual_init) in _weights_of(module).items():
            name = _table_name(prefix, path, part)
            sources.setdefault(id(weight), Source(name, weight, init or usual_init))
    wanted = Wanted(
        optimizer,
        storage,
        replace,
        {
            "consistency": consistency,
            "dtype": dtype,
            "state_dtype": state_dtype,
            "admit": admit,
            "evict": evict,
        },
    )
    opened = dict(zip(sources, open_tables(worker, list(sources.values()), wanted), strict=True))

    replacements = {}
    for module in chosen.values():
        weights = {part: weight for part, (weight, _) in _weights_of(module).items()}
        tables = {part: opened[id(weight)][0] for part, weight in weights.items()}
        swapped = replacements[id(module)] = _replacement_for(module, tables).train(module.training)
        for part, weight in weights.items():
            _take_over(
                cast(TableWeights, swapped.get_submodule(part)), weight, opened[id(weight)][1]
            )
        configure(
            swapped, average=average, folder=folder, small_bytes=small_bytes, deepcopy=deepcopy
        )
    return _swap(model, replacements)


def serve(
    model: Model,
    tables: Callable[[str], ReadOnlyTable],
    *,
    include: Filter | None = None,
    prefix: str = "",
) -> Model:
    """Like `shard`, but with read-only tables. It returns the model in `eval()`.

    `tables` gets the name that `shard` gave a table, and returns its `Mirror` or `SavedTable`. The
    embeddings' own weights are not used, so make them on the meta device.

        model = sw.torch.serve(Model(), sw.mirror)
        model = sw.torch.serve(Model(), sw.Checkpoint("ckpt").table)
    """
    if not callable(tables):
        raise TypeError(
            f"tables must be a function such as sw.mirror or a checkpoint's `table`, not {tables!r}"
        )
    opened: dict[int, ReadOnlyTable] = {}  # By the weight's id, as in `shard`.
    replacements = {}
    for path, module in _choose_modules(model, include).items():
        weights = {part: weight for part, (weight, _) in _weights_of(module).items()}
        for part, weight in weights.items():
            if id(weight) not in opened:
                opened[id(weight)] = _read_only(tables(_table_name(prefix, path, part)), weight)
        swapped = replacements[id(module)] = _replacement_for(
            module, {part: opened[id(weight)] for part, weight in weights.items()}
        )
        for part, weight in weights.items():
            vars(swapped.get_submodule(part)).update(
                num_embeddings=len(weight), _dtype=weight.dtype
            )
    return _swap(model, replacements).eval()


def _read_only(table: object, weight: torch.Tensor) -> ReadOnlyTable:
    if not isinstance(table, ReadOnlyTable):
        raise TypeError(f"tables must return a Mirror or a SavedTable, not {table!r}")
    if table.dim != weight.shape[1]:
        raise ValueError(f"{table} does not fit an embedding of {weight.shape[1]} values")
    return table


def _table_name(prefix: str, path: str, part: str) -> str:
    return prefix + (".".join(filter(None, (path, part))) or "embedding")


def _swap(model: Model, replacements: Mapping[int, torch.nn.Module]) -> Model:
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            parent._modules[name] = replacements.get(id(child), child)
    return cast(Model, replacements.get(id(model), model))


def _choose_consistency(worker: Worker, given: Consistency | None) -> Consistency:
    if not isinstance(worker, Worker):
        raise TypeError(f"worker must come from shardwire.join, not be {worker!r}")
    replicas = _norms.replica_count()
    if replicas > 1 and worker.size == 1:
        raise RuntimeError(_norms.describe_mismatch(replicas))
    if replicas > 1 and worker.size == 0 and given is None:
        raise ValueError(
            "on a standing cluster only a team has synchronous tables, so the ranks' gradients "
            "would not be averaged as DDP's are. Set SHARDWIRE_TEAM, or pass "
            "consistency='asynchronous' to accept that"
        )
    # The next team of that name may be larger, and must find the same definition.
    return given or ("synchronous" if worker.size > 1 or worker.team else "asynchronous")


def _choose_modules(model: torch.nn.Module, include: Filter | None) -> dict[str, Any]:
    if any(isinstance(each, torch.nn.parallel.DistributedDataParallel) for each in model.modules()):
        raise ValueError("swap the embeddings before wrapping the model in DistributedDataParallel")
    types = (*_PLAIN_TYPES, *_torchrec.collection_types())
    found: dict[str, Any] = {}
    inside_collections: set[int] = set()
    for path, module in model.named_modules():
        if isinstance(module, types) and id(module) not in inside_collections:
            found[path] = module
            inside_collections.update(map(id, found[path].modules()))
    if callable(include):
        found = {path: module for path, module in found.items() if include(path, module)}
    elif include is not None:
        paths = [include] if isinstance(include, str) else list(include)
        if unknown := [path for path in paths if path not in found]:
            raise ValueError(f"the model has no embeddings at {unknown}, only at {list(found)}")
        found = {path: module for path, module in found.items() if path in paths}

    # Leaving one module as it is may leave a weight that another is tied to.
    while reasons := _reasons_to_leave(model, found, types):
        for path, why in reasons.items():
            warnings.warn(
                f"Shardwire leaves {path or 'the model'!r} as it is, because {why}", stacklevel=3
            )
            del found[path]
    if not found:
        raise ValueError(
            "the model has no nn.Embedding, nn.EmbeddingBag or TorchRec collection to replace"
        )
    return found


def _reasons_to_leave(
    model: torch.nn.Module, chosen: dict[str, Any], types: tuple[type, ...]
) -> dict[str, str]:
    """Why some of the chosen modules would behave differently as tables."""
    inside = {id(part) for module in chosen.values() for part in module.modules()}
    other_users = collections.defaultdict(list)
    for path, module in model.named_modules():
        for parameter in () if id(module) in inside else module.parameters(recurse=False):
            other_users[id(parameter)].append(path)
    reasons = {}
    for path, module in chosen.items():
        if type(module) not in types:
            reasons[path] = f"its class {type(module).__name__} may change how it works"
        elif any(part._forward_hooks or part._forward_pre_hooks for part in module.modules()):
            reasons[path] = "it has forward hooks. Register them after shard"
        elif getattr(module, "max_norm", None) or getattr(module, "scale_grad_by_freq", False):
            reasons[path] = "tables do not support max_norm or scale_grad_by_freq"
        elif users := [user for each in module.parameters() for user in other_users[id(each)]]:
            reasons[path] = f"its weight is tied to that of {users[0]!r}, which stays dense"
    return reasons


def _weights_of(module: Any) -> dict[str, tuple[torch.Tensor, Initializer | None]]:
    """Each weight by the path of its submodule, with its distribution if that is declared."""
    if isinstance(module, _PLAIN_TYPES):
        return {"": (module.weight, None)}
    return {
        path: (part.weight, Uniform(config.get_weight_init_min(), config.get_weight_init_max()))
        for path, (part, config) in _torchrec.parts_of(module).items()
    }


def _replacement_for(module: Any, tables: Mapping[str, AnyTable]) -> torch.nn.Module:
    if not isinstance(module, _PLAIN_TYPES):
        return _torchrec.replacement_for(module, tables)
    swapped: Any
    if isinstance(module, torch.nn.Embedding):
        swapped = Embedding(tables[""], padding_idx=module.padding_idx, parameter=True)
    else:
        swapped = EmbeddingBag(
            tables[""],
            cast(Any, module.mode),
            include_last_offset=module.include_last_offset,
            padding_idx=module.padding_idx,
            parameter=True,
        )
    return cast(torch.nn.Module, swapped)


def _take_over(module: TableWeights, weight: torch.Tensor, is_new: bool) -> None:
    stand_in = module.stand_in
    assert stand_in is not None
    vars(module)["num_embeddings"] = stand_in._rows = len(weight)
    module._dtype = weight.dtype
    stand_in._move_like(
        torch.empty(0, dtype=weight.dtype, device="cpu" if weight.is_meta else weight.device)
    )
    stand_in.requires_grad_(weight.requires_grad)
    stand_in._history.has_fresh_state = is_new
    _steps.replaced_weights[id(weight)] = weight
