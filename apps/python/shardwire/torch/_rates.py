"""Passes the changes of a PyTorch optimizer's learning rate on to its tables."""

import math
import warnings
from typing import Any

import torch

from .._table import Table

_BASE_KEY = "table_base_lr"  # Kept in the parameter group, so that it is saved with the optimizer.


def rate_factor(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> float:
    """What the group's rate has been multiplied by since the optimizer was made."""
    if group.get("lr") is None:
        return 1.0
    rate = float(group["lr"])
    # Schedulers note the rate that they started from, or for OneCycleLR its peak.
    base = group.get("max_lr", group.get("initial_lr"))
    if base is None:
        if _BASE_KEY not in group:
            group[_BASE_KEY] = _guess_base(optimizer, rate)
        base = group[_BASE_KEY]
        if rate > base != optimizer.defaults.get("lr"):
            warnings.warn(
                f"the rate of a parameter group has risen from {base} at its first step, and its "
                "tables' rates rise in proportion. If this is a warm-up, set the group's "
                "'initial_lr' to the rate that it warms up to",
                stacklevel=1,
            )
    return rate / float(base) if base else 0.0


def _guess_base(optimizer: torch.optim.Optimizer, rate: float) -> float:
    """A first rate that is not the default is either the group's own, or a warm-up by hand."""
    default = float(optimizer.defaults.get("lr") or rate)
    is_common = all(float(group["lr"]) == rate for group in optimizer.param_groups)
    if rate >= default or (rate != 0 and not is_common):
        return rate
    warnings.warn(
        f"a parameter group's first rate, {rate}, is below the optimizer's default of {default}. "
        "That is taken as a warm-up, which lowers its tables' rates in proportion. Set the group's "
        "'initial_lr' to the rate at which the tables should have their own",
        stacklevel=1,
    )
    return default


def warn_of_ignored_options(
    optimizer: torch.optim.Optimizer, group: dict[str, Any], table: Table
) -> None:
    """For a group that was made for tables alone, and so has options that are meant for them."""
    if not all(hasattr(parameter, "table") for parameter in group["params"]):
        return
    own_decay = getattr(table.definition.optimizer, "weight_decay", 0)
    for key, value, in_effect in (
        ("lr", group.get("max_lr", group.get("initial_lr", group.get("lr"))), table.learning_rate),
        ("weight_decay", group.get("weight_decay"), own_decay),
    ):
        if (
            value
            and value != optimizer.defaults.get(key)
            and not math.isclose(value, in_effect, rel_tol=1e-6)
        ):
            warnings.warn(
                f"{key}={value} in the parameter group of table {table.name!r} has no effect. The "
                f"table is trained by its own rule, {table.definition.optimizer}",
                stacklevel=1,
            )
