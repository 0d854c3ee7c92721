"""The back end that `torch.distributed.init_process_group("shardwire")` picks."""
# PyTorch's stubs overload these methods for callers, but itself calls only the forms here.
# mypy: disable-error-code="override,assignment"

from __future__ import annotations

import collections
import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from .._error import Error
from .._group import Op
from .._rpc import Rpc
from ._rendezvous import join_through
from ._work import Tensors, Work

_OPS: dict[str, Op] = {
    "SUM": "sum",
    "AVG": "average",
    "PRODUCT": "product",
    "MIN": "min",
    "MAX": "max",
}
_WIDENED = (torch.bool, torch.uint8, torch.int8, torch.int16)  # Reduced as int32.
_NOTHING = torch.empty(0, dtype=torch.uint8)


class _Buffers:
    """Gives one operation flat buffers, and remembers which are copies that must go back."""

    def __init__(self) -> None:
        self.copies_back: list[Callable[[], object]] = []

    def numbers(self, tensor: Tensor, *, written: bool = False) -> Tensor:
        flat = _flat(tensor)
        flat = flat.int() if flat.dtype in _WIDENED else flat
        return self._track(tensor, flat) if written else flat

    def bytes(self, tensor: Tensor, *, written: bool = False) -> Tensor:
        flat = _flat(tensor)
        return (self._track(tensor, flat) if written else flat).view(torch.uint8)

    def joined(self, tensors: Tensors) -> Tensor:
        """Uninitialized bytes for all the tensors, one after the other."""
        sizes = _byte_counts(tensors)
        whole = torch.empty(sum(sizes), dtype=torch.uint8)
        for tensor, part in zip(tensors, whole.split(sizes), strict=True):
            to = self.bytes(tensor, written=True)
            self.copies_back.append(lambda to=to, part=part: to.copy_(part))  # type: ignore[misc]
        return whole

    def _track(self, tensor: Tensor, flat: Tensor) -> Tensor:
        if flat.data_ptr() != tensor.data_ptr():
            self.copies_back.append(lambda: tensor.detach().copy_(flat.view(tensor.shape)))
        return flat


def _flat(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise TypeError(
            f"this back end takes dense CPU tensors, not {tensor.layout} on {tensor.device}"
        )
    return tensor.detach().contiguous().as_strided((tensor.numel(),), (1,))


def _byte_counts(tensors: Tensors) -> list[int]:
    return [tensor.numel() * tensor.element_size() for tensor in tensors]


def _op_of(options: Any) -> Op:
    """`options` may be missing, or only a `ReduceOp`, if the group's method was called directly."""
    given = getattr(options, "reduceOp", options)
    name = "SUM" if given is None else getattr(given, "op", given).name
    if name not in _OPS:
        raise NotImplementedError(f"the shardwire back end has {', '.join(_OPS)}, but not {name}")
    return _OPS[name]


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _check_tag(tag: int) -> None:
    if tag != 0:
        raise NotImplementedError(
            f"the shardwire back end matches sends and receives in order, and has no tag {tag}"
        )


class ProcessGroup(dist.ProcessGroup):
    """Each is a job of its own, so that calls on different groups need no common order."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._worker = join_through(store, rank, size, timeout.total_seconds())
        self._group = self._worker.world
        self._store, self._rank, self._size = store, rank, size
        self._name = self._description = ""
        # A dropped call would be cancelled, but a dropped work goes on.
        self._open: list[Work] = []
        # DDP's `join` counts the ranks with a work of which it keeps only the C++ half.
        self._counts: collections.deque[Work] = collections.deque(maxlen=64)
        self._lock = threading.Lock()

    def _work(self, calls: Sequence[Rpc[None]], results: Tensors, buffers: _Buffers) -> Work:
        work = Work(calls, results, buffers.copies_back)
        with self._lock:
            self._open = [*filter(_is_open, self._open), work]
        return work

    def allreduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        tensors, buffers, op = _listed(tensors), _Buffers(), _op_of(opts)
        calls = [
            self._reduce_sparse(each, op, buffers)
            if each.is_sparse
            else self._group.all_reduce_async(buffers.numbers(each, written=True), op)
            for each in tensors
        ]
        work = self._work(calls, tensors, buffers)
        if [each.numel() for each in tensors] == [1]:
            self._counts.append(work)
        return work

    def _reduce_sparse(self, tensor: Tensor, op: Op, buffers: _Buffers) -> Rpc[None]:
        """Gathers all ranks' entries. It blocks until it has their indices."""
        if op != "sum":
            raise NotImplementedError(f"sparse tensors can only be summed, not reduced by {op}")
        own = tensor.detach().coalesce()
        counts = torch.empty(self._size, dtype=torch.int64)
        self._group.all_gather(torch.tensor([len(own.values())]), counts)

        def gather(rows: Tensor) -> tuple[Tensor, Rpc[None]]:
            whole = rows.new_empty((int(counts.sum()), *rows.shape[1:]))
            sizes = counts * math.prod(rows.shape[1:]) * rows.element_size()
            sent, into = buffers.bytes(rows), buffers.bytes(whole)
            return whole, self._group.all_to_all_async(
                sent.repeat(self._size), [len(sent)] * self._size, into, sizes.tolist()
            )

        indices, call = gather(own.indices().T)
        call.wait()
        values, call = gather(own.values())

        def add_up() -> None:
            entries = torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=True)
            tensor.copy_(entries.coalesce())

        buffers.copies_back.append(add_up)
        return call

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        buffers, root, op = _Buffers(), opts.rootRank, _op_of(opts)
        calls = [
            self._group.reduce_async(buffers.numbers(each, written=True), root, op)
            for each in tensors
        ]
        return self._work(calls, tensors, buffers)

    def broadcast(self, tensors: Tensor | Tensors, opts: Any = 0) -> Work:
        tensors, buffers, root = _listed(tensors), _Buffers(), getattr(opts, "rootRank", opts)
        calls = [
            self._group.broadcast_async(buffers.bytes(each, written=root != self._rank), root)
            for each in tensors
        ]
        return self._work(calls, tensors, buffers)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        buffers = _Buffers()
        calls = [
            self._group.all_gather_async(buffers.bytes(own), buffers.bytes(whole, written=True))
            for whole, own in self._pairs(outputs, inputs)
        ]
        return self._work(calls, outputs, buffers)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        buffers, op = _Buffers(), _op_of(opts)
        calls = [
            self._group.reduce_scatter_async(
                buffers.numbers(whole), op, out=buffers.numbers(own, written=True)
            )
            for whole, own in self._pairs(inputs, outputs)
        ]
        return self._work(calls, outputs, buffers)

    def _pairs(self, wholes: Tensors, blocks: Tensors) -> list[tuple[Tensor, Tensor]]:
        pairs = list(zip(wholes, blocks, strict=True))
        for whole, block in pairs:
            if whole.dtype != block.dtype or whole.numel() != self._size * block.numel():
                raise ValueError(
                    f"{self._size} blocks of {block.numel()} {block.dtype} do not make "
                    f"a tensor of {whole.numel()} {whole.dtype}"
                )
        return pairs

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input])

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        if any(
            _byte_counts(blocks) != _byte_counts([own] * self._size)
            for own, blocks in zip(outputs, inputs, strict=True)
        ):
            raise ValueError("the shardwire back end can only scatter blocks of one size")
        wholes = [torch.cat([_flat(block) for block in blocks]) for blocks in inputs]
        return self.reduce_scatter_single_coalesced(outputs, wholes, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        buffers = _Buffers()
        call = self._group.all_to_all_async(
            buffers.bytes(input),
            self._bytes_by_rank(input, input_split_sizes),
            buffers.bytes(output, written=True),
            self._bytes_by_rank(output, output_split_sizes),
        )
        return self._work([call], [output], buffers)

    def _bytes_by_rank(self, tensor: Tensor, rows: list[int]) -> list[int]:
        if not rows and len(tensor) % self._size != 0:
            raise ValueError(f"{len(tensor)} rows do not divide among {self._size} ranks")
        row_bytes = math.prod(tensor.shape[1:]) * tensor.element_size()
        return [count * row_bytes for count in rows or [len(tensor) // self._size] * self._size]

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        buffers = _Buffers()
        sent = torch.cat([buffers.bytes(each) for each in inputs])
        call = self._group.all_to_all_async(
            sent, _byte_counts(inputs), buffers.joined(outputs), _byte_counts(outputs)
        )
        return self._work([call], outputs, buffers)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        (own,), (gathered,) = inputs, outputs
        if len(set(_byte_counts([own, *gathered]))) != 1:
            return self.alltoall(gathered, [own] * self._size)
        buffers = _Buffers()
        call = self._group.all_gather_async(buffers.bytes(own), buffers.joined(gathered))
        return self._work([call], gathered, buffers)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        gathered = outputs[0] if self._rank == opts.rootRank else [_NOTHING] * self._size
        if any(each.dtype != inputs[0].dtype for each in gathered if each is not _NOTHING):
            raise ValueError(f"the tensors to gather into must all be of {inputs[0].dtype}")
        return self.alltoall(gathered, self._only_for(opts.rootRank, inputs[0]))

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        scattered = inputs[0] if self._rank == opts.rootRank else [_NOTHING] * self._size
        return self.alltoall(self._only_for(opts.rootRank, outputs[0]), scattered)

    def _only_for(self, root: int, tensor: Tensor) -> Tensors:
        return [tensor if rank == root else _NOTHING for rank in range(self._size)]

    def send(self, tensors: Tensors, to: int, tag: int = 0) -> Work:
        _check_tag(tag)
        buffers = _Buffers()
        calls = [self._group.send_async(buffers.bytes(each), to) for each in tensors]
        return self._work(calls, tensors, buffers)

    def recv(self, tensors: Tensors, source: int, tag: int = 0) -> Work:
        _check_tag(tag)
        buffers = _Buffers()
        calls = [
            self._group.receive_async(buffers.bytes(each, written=True), source) for each in tensors
        ]
        return self._work(calls, tensors, buffers)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise NotImplementedError("with the shardwire back end, `recv` needs its `src`")

    def barrier(self, opts: Any = None) -> Work:
        limit = 0 if opts is None else opts.timeout.total_seconds()
        call = self._group.barrier_async(timeout=limit if limit > 0 else None)
        buffers, earlier = _Buffers(), self._open  # As on Gloo, it completes those.
        buffers.copies_back.append(lambda: list(filter(_is_open, earlier)))
        return self._work([call], [], buffers)

    def shutdown(self) -> None:
        with contextlib.suppress(Error):  # The job may have failed, which its calls have reported.
            self._worker.close()

    def abort(self) -> None:
        self._worker.abort("its process group was aborted")

    allreduce_coalesced = allreduce
    # The names that earlier versions of PyTorch call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    alltoall_base = all_to_all_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    # PyTorch keeps these in a group's C++ back ends, and this group has none.

    def getBackendName(self) -> str:  # noqa: N802
        return "shardwire"

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        return SimpleNamespace(supports_splitting=False, supports_coalescing=False, options=None)

    def get_group_store(self) -> Store:
        return self._store

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    @property
    def group_name(self) -> str:
        return self._name

    @property
    def group_desc(self) -> str:
        return self._description


def _is_open(work: Work) -> bool:
    """Also completes a work that has ended. Its owner, if it has one, still gets any error."""
    with contextlib.suppress(Error):
        return not work.is_completed()
    return False
