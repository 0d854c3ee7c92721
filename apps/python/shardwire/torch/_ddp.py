"""Hooks for DistributedDataParallel, which checks their annotations and parameter names."""

import concurrent.futures

import torch
from torch._C._distributed_c10d import GradBucket  # torch.distributed has it too, but untyped.

from .._arrays import Wire
from .._group import Group

_waiter = concurrent.futures.ThreadPoolExecutor(1, "shardwire-ddp")


def _average(group: Group, bucket: GradBucket, wire: Wire) -> torch.futures.Future[torch.Tensor]:
    gradients: torch.Tensor = bucket.buffer()
    on_cpu = gradients.cpu()
    rpc = group.all_reduce_async(on_cpu, "average", wire=wire)

    def finish(_: object) -> torch.Tensor:
        rpc.wait()
        if on_cpu is not gradients:
            gradients.copy_(on_cpu)
        return gradients

    # Only an exception from a callback reaches DistributedDataParallel as a failure.
    gate: torch.futures.Future[None] = torch.futures.Future()
    averaged = gate.then(finish)
    if bucket.is_last():  # Backward is done, so wait on this thread, where Ctrl-C works.
        rpc.wait()
        gate.set_result(None)
    else:
        _waiter.submit(gate.set_result, None)
    return averaged


def all_reduce_hook(group: Group, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages dense gradients over a group, overlapped with the backward pass.

    ddp.register_comm_hook(worker.world, sw.torch.all_reduce_hook)
    """
    return _average(group, bucket, "float32")


def bf16_all_reduce_hook(group: Group, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Like `all_reduce_hook`, but rounds float32 gradients to bf16 on the wire."""
    return _average(group, bucket, "bf16")
