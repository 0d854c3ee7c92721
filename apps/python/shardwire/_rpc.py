"""The future of a call, and the ways to wait for it."""

import asyncio
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Generator
from typing import Any, Generic, ParamSpec, TypeVar

from . import _core
from ._profiler import profiled

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Rpc(Generic[Result]):
    """A call in progress. `wait()` and `await` return its result, or raise `Error`.

    Do not touch the call's arrays until it has ended. Dropping an unfinished `Rpc` lets a write or
    a save finish, and cancels any other call.
    """

    __slots__ = ("_call", "_result", "_worker")

    def __init__(self, worker: object, call: _core.Call, result: Result) -> None:
        self._worker = worker  # Keeps the worker open: it closes when nothing refers to it.
        self._call = call
        self._result = result

    @property
    def id(self) -> int:
        """The call's id, which matches `CallFinished.id`."""
        return self._call.id()

    def ready(self) -> bool:
        """Whether the call has ended, successfully or not. Never blocks."""
        return self._call.ready()

    @profiled
    def wait(self) -> Result:
        """Blocks until the call ends, at the latest at its deadline. May be called repeatedly."""
        self._call.wait()
        return self._outcome()

    def cancel(self) -> None:
        """Ends the call with the error "cancelled", unless it has already ended."""
        self._call.cancel()

    def __await__(self) -> Generator[Any, None, Result]:
        if not self.ready():
            try:
                yield from _watcher().watch(self._call)
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.wait()

    def _outcome(self) -> Result:
        return self._result


class LazyResultRpc(Rpc[Result]):
    """An `Rpc` whose result is built by `make` after the call has ended."""

    def __init__(self, worker: object, call: _core.Call, make: Callable[[], Result]) -> None:
        self._worker, self._call, self._make = worker, call, make

    def _outcome(self) -> Result:
        return self._make()


class _Watcher:
    """Wakes the tasks of one asyncio loop as their calls end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._notifier = _core.Notifier()
        self._tokens = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._notifier.fileno(), self._wake)

    def watch(self, call: _core.Call) -> "asyncio.Future[None]":
        token = next(self._tokens)
        future = self._waiting[token] = asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _: self._waiting.pop(token))
        call.notify(self._notifier, token)
        return future

    def _wake(self) -> None:
        for token in self._notifier.take():
            future = self._waiting.get(token)
            if future is not None and not future.done():
                future.set_result(None)


_watchers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Watcher]
_watchers = weakref.WeakKeyDictionary()


def _watcher() -> _Watcher:
    loop = asyncio.get_running_loop()
    if loop not in _watchers:
        _watchers[loop] = _Watcher(loop)
    return _watchers[loop]


def blocking(start: Callable[Arguments, Rpc[Result]]) -> Callable[Arguments, Result]:
    """Makes the blocking version of a `*_async` method."""
    start = inspect.unwrap(start)  # The profiler should show one call, not two.

    @functools.wraps(start)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        rpc = start(*args, **kwargs)
        rpc._call.finish()
        return rpc._outcome()

    wrapper.__name__ = start.__name__.removesuffix("_async")
    wrapper.__qualname__ = start.__qualname__.removesuffix("_async")
    signature = inspect.signature(start)
    result = signature.return_annotation.removeprefix("Rpc[").removesuffix("]")
    vars(wrapper)["__signature__"] = signature.replace(return_annotation=result)
    return profiled(wrapper)
