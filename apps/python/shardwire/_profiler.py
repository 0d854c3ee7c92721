"""Names calls in PyTorch's profiler while one runs. It never imports PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def profiled_as(name: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A decorator. The profiler shows each call of the function as "shardwire::NAME"."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            profiler = sys.modules.get("torch.autograd.profiler")
            if profiler is None or not getattr(profiler, "_is_profiler_enabled", False):
                return function(*args, **kwargs)
            with profiler.record_function(f"shardwire::{name}"):
                return function(*args, **kwargs)

        return wrapper

    return decorate


def profiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """As `profiled_as`, under the function's own name."""
    return profiled_as(function.__name__)(function)
