"""Warnings about gradients that do not reach their table."""

import functools
import importlib
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch

# Modules without a stand-in that hold gradients, and that no shardwire.torch.Optimizer knows. Each
# has the number of other optimizers' steps since then.
_orphans: weakref.WeakKeyDictionary[torch.nn.Module, int] = weakref.WeakKeyDictionary()


def before_each_step(hook: Callable[..., Any]) -> None:
    """Registers a hook for the steps of all optimizers, which PyTorch allows from version 2.0."""
    optimizers = importlib.import_module("torch.optim.optimizer")  # torch.optim hides the name.
    getattr(optimizers, "register_optimizer_step_pre_hook", lambda _: None)(hook)


def note_orphan(module: torch.nn.Module) -> None:
    _watch_orphans()
    _orphans.setdefault(module, 0)


def adopt(module: torch.nn.Module) -> None:
    _orphans.pop(module, None)
    vars(module)["_is_attended"] = True


def _warn_of_orphan(module: torch.nn.Module) -> None:
    warnings.warn(
        f"{module} holds gradients that nothing sends, so its table does not learn. They are sent "
        "only by the step() of a shardwire.torch.Optimizer. Add one, or make the module with "
        "parameter=True so that your own optimizer updates the table. Gradients are then averaged "
        "over the workers",
        stacklevel=1,
    )


@functools.cache
def _watch_orphans() -> None:
    before_each_step(_count_step)


def _count_step(*_: object) -> None:
    for module in list(_orphans):
        _orphans[module] += 1
        if _orphans[module] == 2:  # The first step may come just before the Optimizer is made.
            adopt(module)
            _warn_of_orphan(module)


def warn_of_skipped_step(table: str) -> None:
    warnings.warn(
        f"the gradient of table {table!r} is NaN or infinite, so this worker skips the step for "
        "all of this optimizer's tables. Dense parameters are not protected",
        RuntimeWarning,
        stacklevel=1,
    )
