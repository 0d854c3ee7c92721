from __future__ import annotations

import functools
import gc
import multiprocessing.util
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _core
from ._arrays import Bags, Rows, Wire
from ._definitions import (
    ByHash,
    Consistency,
    Dtype,
    Eviction,
    Initializer,
    MinCount,
    Optimizer,
    Routing,
    Sgd,
    StateDtype,
    Storage,
    TableDefinition,
    Zeros,
)
from ._error import Error
from ._group import Group
from ._monitoring import NodeId, Role, Statistics
from ._profiler import profiled
from ._rpc import Rpc, blocking
from ._saves import SavingWorker
from ._settings import texts_of
from ._table import Table

os.register_at_fork(
    before=_core.before_fork,
    after_in_parent=lambda: _core.after_fork(False),
    after_in_child=lambda: _core.after_fork(True),
)

Hook = Callable[[Any], object]

# The open workers whose whole job runs inside this process.
_embedded: weakref.WeakSet[Worker] = weakref.WeakSet()
os.register_at_fork(after_in_child=_embedded.clear)


def _batch(table: Table, keys: ArrayLike | Bags) -> tuple[_arrays.Batch, _arrays.Shape]:
    if not isinstance(table, Table):
        raise TypeError(f"a batch must start with a table from Worker.table, not with {table!r}")
    return _arrays.batch(keys, table._dim)


def _leave(core: _core.Worker, failure: BaseException | None) -> None:
    if failure is None or (isinstance(failure, SystemExit) and not failure.code):
        core.close(None)
    else:
        core.abort(ascii(failure))


def fatal_exception() -> BaseException | None:
    """The exception that is ending this process, if one is."""
    if not multiprocessing.util.is_exiting() or hasattr(sys, "ps1"):
        return None
    return sys.exc_info()[1] or getattr(sys, "last_value", None)


def _finalize(core: _core.Worker) -> None:
    try:
        _leave(core, fatal_exception())
    except Error as error:
        if error.code != "would_deadlock":  # Finalized in a hook: `core`'s destructor closes it.
            raise


class Worker(SavingWorker):
    """A member of a job, from `join`. Any thread may use it.

    It leaves the job on `close`, at the end of a `with` block or of the program, or when nothing
    refers to it or to its handles. If an exception ends the block or the program, it aborts.
    Timeouts are in seconds, and default to the `timeout` setting.
    """

    __slots__ = ("__weakref__", "_hooks", "_rate_listeners", "_steps")

    def __init__(self, core: _core.Worker, hooks: Iterable[Hook] = ()) -> None:
        super().__init__(core)
        self._hooks = tuple(hooks)  # The core refers to them only weakly.
        self._steps = 0  # A count, which tells a prefetch whether it is stale.
        # Called with a table's name and rate when the user sets `Table.learning_rate`.
        self._rate_listeners: set[weakref.WeakMethod[Callable[[str, float], None]]] = set()
        # Unlike `weakref.finalize`, this runs at the end of a `multiprocessing.Process` too.
        multiprocessing.util.Finalize(self, _finalize, (core,), exitpriority=0)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a worker and its tables cannot be copied or pickled. Save tables with Worker.save, "
            "and the rest of a model with state_dict"
        )

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, _type: object, failure: BaseException | None, _trace: object) -> None:
        _embedded.discard(self)
        _leave(self._core, failure)

    @property
    def rank(self) -> int:
        """This worker's number, counted from 0 and unique among live workers, or in its team."""
        return self._core.rank()

    @property
    def size(self) -> int:
        """How many workers the job or the team has. 0 for other clients of a standing cluster."""
        return self._core.size()

    @property
    def team(self) -> str:
        """The team that this worker joined as. Empty if it is in none."""
        return self._core.team()

    @property
    def steps(self) -> int:
        """How many calls of `step` were applied, including those of earlier teams of this name.

        A load of the trained tables sets it to the checkpoint's count.
        """
        return self._core.steps()

    @property
    def namespace(self) -> str:
        """The namespace that this worker joined with. Empty for the default one."""
        return self._core.namespace()

    @property
    def world(self) -> Group:
        """The group of all workers, in the order of their ranks."""
        return Group(self, self._core.world())

    def group(self, ranks: Iterable[int]) -> Group:
        """Returns the group of these ranks, in this order. It must include this worker."""
        return Group(self, self._core.group(list(ranks)))

    def table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: Optimizer = Sgd(),
        init: Initializer = Zeros(),
        seed: int = 0,
        routing: Routing = ByHash(),
        max_rows_per_shard: int = 0,
        storage: Storage = "memory",
        consistency: Consistency = "asynchronous",
        dtype: Dtype = "float32",
        state_dtype: StateDtype = "float32",
        admit: MinCount | None = None,
        evict: Eviction | None = None,
        replace: bool = False,
        timeout: float | None = None,
    ) -> Table:
        """Opens a table with `dim` values per row, and creates it if it does not exist.

        Raises "conflict" if the table exists with a different definition. A new row depends only on
        `init`, `seed`, the name and its key. A `max_rows_per_shard` of 0 sets no limit. Updates to
        a synchronous table take effect at the next `step`.

        `dtype` and `state_dtype` say how the shards store rows and optimizer state. Calls give and
        get float32 regardless. `admit` says when a key gets a row, and `evict` when it loses it.

        With `replace`, the table starts afresh, and any table that had its name is dropped. In a
        job with several workers, all of them must then make the call.
        """
        definition = TableDefinition(
            name,
            dim,
            optimizer,
            init,
            seed,
            routing,
            max_rows_per_shard,
            storage,
            consistency,
            dtype,
            state_dtype,
            admit,
            evict,
        )
        if not replace:
            return Table(self, self._core.table(definition, timeout))
        with self._together("replace_table"):
            return Table(self, self._core.replace_table(definition, timeout))

    def find_table(self, name: str, *, timeout: float | None = None) -> Table:
        """Opens a table that exists, or raises "not_found"."""
        return Table(self, self._core.find_table(name, timeout))

    def tables(self, *, timeout: float | None = None) -> list[TableDefinition]:
        """Returns the definitions of the tables in this worker's namespace, sorted by name."""
        return self._core.tables(timeout)

    def namespaces(self, *, timeout: float | None = None) -> list[str]:
        """Returns the cluster's namespaces that have tables, sorted."""
        return self._core.namespaces(timeout)

    def drop_namespace(self, name: str, *, timeout: float | None = None) -> None:
        """Drops a namespace's tables. Raises "busy" if it is another one that a worker is in."""
        self._core.drop_namespace(name, timeout)

    @profiled
    def pull_async(
        self,
        batches: Iterable[tuple[Table, ArrayLike | Bags]],
        *,
        create: bool = True,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[list[Rows]]:
        """Pulls from several tables in one call. Each batch gives rows, or its bags' vectors."""
        given = []
        for table, keys in batches:
            batch, shape = _batch(table, keys)
            given.append((table._core, batch, np.empty(shape, np.float32)))
        call = self._core.pull(given, bool(create), timeout, wire)
        return Rpc(self, call, [rows for _, _, rows in given])

    @profiled
    def update_async(
        self,
        batches: Iterable[tuple[Table, ArrayLike | Bags, ArrayLike]],
        *,
        timeout: float | None = None,
        wire: Wire | None = None,
    ) -> Rpc[None]:
        """Updates several tables in one call. If any batch is invalid, nothing is sent."""
        given = []
        for table, keys, gradients in batches:
            batch, shape = _batch(table, keys)
            given.append((table._core, batch, _arrays.floats(gradients, shape, "gradients")))
        return Rpc(self, self._core.update(given, timeout, wire), None)

    @profiled
    def step_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Applies all updates to synchronous tables, once every worker has stepped or left."""
        self._steps += 1
        return Rpc(self, self._core.step(timeout), None)

    @profiled
    def flush_async(self, *, timeout: float | None = None) -> Rpc[None]:
        """Waits for earlier writes, and raises the first failure that was not yet reported."""
        return Rpc(self, self._core.flush(timeout), None)

    @profiled
    def barrier_async(
        self,
        name: str,
        *,
        count: int | None = None,
        roles: Sequence[Role] = (),
        timeout: float | None = None,
    ) -> Rpc[None]:
        """Flushes, then waits for all workers, for all nodes of `roles`, or for `count` callers."""
        if not isinstance(name, str) or isinstance(roles, str):
            raise TypeError(
                f"a barrier takes a name and a list of roles, not {name!r} and {roles!r}"
            )
        return Rpc(self, self._core.barrier(name, count, roles, timeout), None)

    pull = blocking(pull_async)
    update = blocking(update_async)
    step = blocking(step_async)
    flush = blocking(flush_async)
    barrier = blocking(barrier_async)

    def accept_loss(self, *, timeout: float | None = None) -> None:
        """Makes replacement servers stop raising "data_lost". The lost rows start afresh."""
        self._core.accept_loss(timeout)

    def dead_nodes(self, *, timeout: float | None = None) -> list[NodeId]:
        """Returns the nodes that have died and not been replaced, in the order they died."""
        return self._core.dead_nodes(timeout)

    def statistics(self) -> Statistics:
        """Returns this worker's counters, without contacting other nodes."""
        return self._core.statistics()

    @property
    def metrics_address(self) -> str:
        """The metrics endpoint's address if `join` started a scheduler that has one, else empty."""
        return self._core.metrics_address()

    def close(self, *, timeout: float | None = None) -> None:
        """Flushes and leaves. A process that hosts nodes for a launcher waits for other workers."""
        _embedded.discard(self)
        self._core.close(timeout)

    def abort(self, reason: str) -> None:
        """Leaves the job as failed, so that the other workers don't keep training without it."""
        _embedded.discard(self)
        self._core.abort(reason)


def _weakly(hook: Hook) -> Hook:
    """Wraps `hook` weakly: it may refer to its worker, and gc cannot see cycles through `_core`."""
    reference = weakref.ref(hook)

    def call_hook(event: object) -> None:
        if (alive := reference()) is not None:
            alive(event)

    return call_hook


def _note_if_embedded(worker: Worker, scheduler: str | None) -> None:
    """`scheduler` is as given to `join`, where "" asks for a separate job."""
    address = os.environ.get("SHARDWIRE_SCHEDULER") if scheduler is None else scheduler
    if address or worker.size != 1:
        return
    if _embedded and scheduler is None:
        warnings.warn(
            "join() has started a second job inside this process, while an earlier one is still "
            "in use. They share no tables, so this worker's save() will not hold the rows of a "
            "model that was built on the earlier one. Use the earlier worker, or close() it first. "
            'If you want separate jobs, pass scheduler=""',
            stacklevel=3,
        )
    _embedded.add(worker)


def join(
    *,
    hooks: Mapping[type, Callable[[Any], object]] | None = None,
    **settings: str | float | os.PathLike[str] | None,
) -> Worker:
    """Joins the job that the settings, the environment or a launcher describe.

    If none does, it runs a whole job inside this process, and warns if another such job is in use.
    Settings have the names of the command-line flags, with underscores. `hooks` maps event classes
    to functions, which are called on a separate thread.
    If DMLC_ROLE names a server or the scheduler, the process runs that role and then exits.

        with sw.join(timeout=30, hooks={sw.NodeLeft: print}) as worker: ...
    """
    texts = texts_of(settings)
    hooks = hooks or {}
    if not isinstance(hooks, Mapping) or not all(map(callable, hooks.values())):
        raise TypeError(f"hooks must map classes of events to functions, not {hooks!r}")
    if _embedded and "scheduler" not in texts:
        gc.collect()  # Ends earlier jobs that are kept alive only by reference cycles.
    # Not every callable can be referred to weakly, but a partial can.
    owned = {event: functools.partial(hook) for event, hook in hooks.items()}
    try:
        core = _core.Worker.join(texts, {event: _weakly(hook) for event, hook in owned.items()})
    except Error as error:
        if error.code == "closed" and os.environ.get("DMLC_ROLE") in ("server", "scheduler"):
            raise SystemExit(0) from None
        raise
    worker = Worker(core, owned.values())
    _note_if_embedded(worker, texts.get("scheduler"))
    return worker
