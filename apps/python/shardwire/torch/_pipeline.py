"""Overlaps a loop's table calls with its dense computation."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Generic, TypeVar, cast

if TYPE_CHECKING:
    from .._worker import Worker

Batch = TypeVar("Batch")

# For each pipeline that this thread is in, the workers whose last update nobody has waited for.
_running: contextvars.ContextVar[tuple[set[Worker], ...]]
_running = contextvars.ContextVar("shardwire.torch.pipeline", default=())


def defers_updates(worker: Worker) -> bool:
    """Whether this step should not wait for its updates. If so, it waits for the last step's."""
    if not (pipelines := _running.get()):
        return False
    worker.flush()
    pipelines[-1].add(worker)
    return True


class Pipeline(Generic[Batch]):
    def __init__(self, batches: Iterable[Batch], prefetch: Callable[[Batch], object]) -> None:
        self._batches, self._prefetch = batches, prefetch

    def __len__(self) -> int:
        return len(cast(Sized, self._batches))

    def __iter__(self) -> Iterator[Batch]:
        workers: set[Worker] = set()
        _running.set((*_running.get(), workers))
        try:
            ready: list[Batch] = []
            for batch in self._batches:
                self._prefetch(batch)
                yield from ready
                ready = [batch]
            yield from ready
        finally:
            _running.set(tuple(other for other in _running.get() if other is not workers))
        for worker in workers:
            worker.flush()


def pipeline(batches: Iterable[Batch], prefetch: Callable[[Batch], object]) -> Pipeline[Batch]:
    """Wraps a data loader, so that rows are fetched and updated while the dense part computes.

    `prefetch` gets each batch one step early, and calls the `prefetch` method of the table modules
    with the arguments that `forward` will give them. Steps inside the loop do not wait for their
    updates, and a failure is raised by the next step.

    A batch's rows from an asynchronous table miss exactly one of this worker's steps: the last.
    Synchronous tables stay exact, because their rows are requested right after that step.

        for ids, labels in sw.torch.pipeline(loader, lambda batch: model.bags.prefetch(batch[0])):
    """
    if not callable(prefetch) or hasattr(prefetch, "parameters"):
        raise TypeError(
            "prefetch must be a function that takes a batch, and calls the modules' prefetch"
        )
    return Pipeline(batches, prefetch)
