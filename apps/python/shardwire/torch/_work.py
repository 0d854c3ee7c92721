"""A collective in progress, as `torch.distributed` hands it to its caller."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

from .._error import Error
from .._rpc import Rpc

Tensors = list[torch.Tensor]


class _Waiters:
    """Threads that run futures' callbacks, which block until their collective has ended.

    A `ThreadPoolExecutor` will not do. A callback may wait for another future, so any bound could
    deadlock, and a process must be able to exit while a callback waits.
    """

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[torch.futures.Future[None]]] = []
        os.register_at_fork(after_in_child=self._idle.clear)

    def open(self, gate: torch.futures.Future[None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        inbox.put(gate)

    def _serve(self, inbox: queue.SimpleQueue[torch.futures.Future[None]]) -> None:
        while True:
            inbox.get().set_result(None)
            self._idle.append(inbox)


_waiters = _Waiters()


class Work(dist.Work):
    """`finish` runs once, after the calls have succeeded, and copies staged results out."""

    def __init__(
        self,
        calls: Sequence[Rpc[None]],
        results: Tensors,
        finish: Sequence[Callable[[], object]],
    ) -> None:
        super().__init__()
        self._calls, self._results, self._finish = calls, results, list(finish)
        self._lock = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:  # PyTorch passes 0 for no limit.
            self._await_end(timeout.total_seconds())
        for call in self._calls:
            call.wait()
        with self._lock, torch.no_grad():
            while self._finish:
                self._finish.pop()()
        return True

    def _await_end(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.has_ended():
            if time.monotonic() >= deadline:
                raise Error("timed_out", f"the collective is still running after {seconds} s")
            time.sleep(0.001)

    def has_ended(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return all(call.ready() for call in self._calls)

    def is_completed(self) -> bool:
        return self.has_ended() and self.wait()

    def result(self) -> Tensors:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[Tensors]:
        # Only an exception from a callback reaches DistributedDataParallel as a failure.
        gate: torch.futures.Future[None] = torch.futures.Future()
        future = gate.then(lambda _: self.result())
        if self.has_ended():
            gate.set_result(None)
        else:
            _waiters.open(gate)
        return future
