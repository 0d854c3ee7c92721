"""Keeps small tables' optimizer state in the `state_dict` of the optimizer that steps them.

It goes into the parameter groups, which `load_state_dict` copies as they are. So an optimizer that
has never stepped, and has none of our hooks yet, carries it until its first step.
"""

from __future__ import annotations

import warnings
import weakref
from typing import Any

import numpy as np
import torch

from .. import _arrays, _core
from .._table import Table
from . import _snapshots, _stand_in
from ._state_dict import omits_tables

_KEY = "table_states"  # By the position of each stand-in in its group.
_INITIAL = "initial"

# The optimizers that have our hooks. Each has the ids of the stand-ins whose tables had no
# optimizer state before its first step.
_attached: weakref.WeakKeyDictionary[torch.optim.Optimizer, set[int]] = weakref.WeakKeyDictionary()


def _stand_ins(group: dict[str, Any]) -> dict[int, _stand_in.StandIn]:
    parameters = enumerate(group["params"])
    return {i: each for i, each in parameters if isinstance(each, _stand_in.StandIn)}


def attach(optimizer: torch.optim.Optimizer) -> None:
    """Call before each step. Sends the tables any state that was loaded since the last one."""
    if optimizer not in _attached:
        _attached[optimizer] = {
            id(stand_in)
            for group in optimizer.param_groups
            for stand_in in _stand_ins(group).values()
            if stand_in._history.has_fresh_state and stand_in._history.steps == 0
        }
        optimizer.register_state_dict_post_hook(_add_states)
        optimizer.register_load_state_dict_post_hook(_note_missing_states)
        _warn_of_dense_states(optimizer)
    for group in optimizer.param_groups:
        for position, saved in group.get(_KEY, {}).items():
            _restore(group["params"][position].table, saved)
        group.pop(_KEY, None)


def _warn_of_dense_states(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for stand_in in _stand_ins(group).values():
            state = optimizer.state.get(stand_in, {})
            if any(
                isinstance(value, torch.Tensor) and value.numel() > 1 for value in state.values()
            ):
                state.clear()
                warnings.warn(
                    f"the optimizer state that was loaded for table {stand_in.table.name!r} is of "
                    "a torch.nn embedding, and is not used",
                    stacklevel=1,
                )


def _add_states(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    for group, saved_group in zip(optimizer.param_groups, state_dict["param_groups"], strict=True):
        stand_ins = _stand_ins(group)
        if not stand_ins or _KEY in group:
            continue
        saved_group[_KEY] = {
            position: _read(each.table)
            for position, each in stand_ins.items()
            # A large table's state is in the checkpoint that the model's state_dict refers to.
            if not omits_tables.get()
            and each.table._state_width(True)
            and _snapshots.is_small(each.table, each._options)
        }


def _note_missing_states(optimizer: torch.optim.Optimizer) -> None:
    """Handles a `state_dict` from before the first step, as a learning rate finder restores."""
    _warn_of_dense_states(optimizer)
    for group in optimizer.param_groups:
        if _KEY in group or omits_tables.get():
            continue
        for position, each in _stand_ins(group).items():
            if not each.table._state_width(True) or not _snapshots.is_small(
                each.table, each._options
            ):
                continue
            if id(each) in _attached[optimizer]:
                group.setdefault(_KEY, {})[position] = _INITIAL
            else:
                warnings.warn(
                    f"table {each.table.name!r} keeps its optimizer state, which the state_dict "
                    "lacks because it was made before the optimizer's first step",
                    stacklevel=1,
                )


def _read(table: Table) -> dict[str, Any]:
    keys, state = _snapshots.read_sorted(table, optimizer_state=True)
    return {
        "optimizer": type(table.definition.optimizer).__name__,
        "keys": torch.from_numpy(keys),
        "state": torch.from_numpy(state),
        "steps": _core.step_count(table._core),
    }


def _restore(table: Table, saved: Any) -> None:
    rule, width = table.definition.optimizer, table._state_width(True)
    if saved == _INITIAL:
        saved = {
            "keys": torch.empty(0, dtype=torch.int64),
            "state": torch.empty(0, width),
            "steps": 0,
        }
    elif saved["optimizer"] != type(rule).__name__ or saved["state"].shape[1] != width:
        raise ValueError(
            f"table {table.name!r} is trained by {rule}, but the loaded optimizer state is of "
            f"{saved['optimizer']}, with {saved['state'].shape[1]} floats a row"
        )
    _core.set_step_count(table._core, saved["steps"])
    saved_keys, saved_state = _arrays.integers(saved["keys"].cpu()), saved["state"].cpu().numpy()
    for keys, rows in table.scan():
        state = np.full((len(keys), width), getattr(rule, "initial_accumulator", 0), np.float32)
        places = np.searchsorted(saved_keys, keys)
        is_saved = places < len(saved_keys)
        is_saved[is_saved] = saved_keys[places[is_saved]] == keys[is_saved]
        state[is_saved] = saved_state[places[is_saved]]
        table.put(keys, rows, optimizer_state=state)
