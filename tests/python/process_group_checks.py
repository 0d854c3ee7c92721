"""Runs on each rank, and compares the shardwire back end with Gloo in the same processes."""

import copy
import functools
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp, checkpoint
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

import shardwire as sw
import shardwire.torch.distributed

assert_same = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


def on_both(gloo, call, *tensors):
    """`call` gets a group and its own copies of the tensors, which must end the same."""
    ours, theirs = copy.deepcopy(tensors), copy.deepcopy(tensors)
    call(None, *ours)
    call(gloo, *theirs)
    assert_same(ours, theirs)


def numbers(*shape, dtype=torch.float32):
    return torch.randint(0, 4, shape).to(dtype)


def check_reductions(gloo):
    kinds = (torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool)
    for dtype in kinds:
        for op in (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX):
            call = lambda group, each, op=op: dist.all_reduce(each, op, group)  # noqa: E731
            for shape in ((), (0,), (3, 5)):
                on_both(gloo, call, numbers(*shape, dtype=dtype))
    on_both(gloo, lambda group, each: dist.all_reduce(each, group=group), numbers(300_000))
    on_both(
        gloo, lambda group, each: dist.all_reduce(each, group=group), numbers(9, 2).to_sparse(1)
    )
    on_both(
        gloo,
        lambda group, own, whole: dist.reduce_scatter(own, list(whole), group=group),
        numbers(4),
        numbers(size, 4),
    )
    grid = torch.full((3, 4), float(rank))
    dist.all_reduce(grid[:, ::2], ReduceOp.AVG)
    assert grid.tolist() == [[(size - 1) / 2, rank] * 2] * 3
    total = torch.tensor([rank + 1])
    dist.reduce(total, dst=1)
    assert total == (size * (size + 1) // 2 if rank == 1 else rank + 1)


def check_moves(gloo):
    def gather(group, own, whole):
        dist.gather(own, list(whole) if rank == 1 else None, dst=1, group=group)

    def scatter(group, own, whole):
        dist.scatter(own, list(whole) if rank == 1 else None, src=1, group=group)

    for dtype in (torch.float32, torch.int8, torch.bool):
        for call in (
            gather,
            scatter,
            lambda group, own, _: dist.broadcast(own, 1, group),
            lambda group, own, whole: dist.all_gather(list(whole), own, group),
            lambda group, _, whole: dist.all_to_all_single(whole, whole.clone(), group=group),
        ):
            on_both(gloo, call, numbers(5, dtype=dtype), numbers(size, 5, dtype=dtype))
    sent, got = list(range(size)), [rank] * size
    on_both(
        gloo,
        lambda group, into, own: dist.all_to_all_single(into, own, got, sent, group),
        numbers(sum(got), 3),
        numbers(sum(sent), 3),
    )
    columns = torch.zeros(2, size)
    dist.all_gather(list(columns.T), torch.full((2,), float(rank)))
    assert columns.tolist() == [sent] * 2
    uneven = [torch.zeros(other) for other in range(size)]
    dist.all_gather(uneven, torch.ones(rank))
    assert [each.sum() for each in uneven] == sent
    objects = [None] * size
    dist.all_gather_object(objects, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * other} for other in range(size)]


def check_works_and_subgroups(gloo):
    received = torch.zeros(1)
    dist.isend(torch.tensor([float(rank)]), (rank + 1) % size)  # Nobody waits for it.
    work = dist.irecv(received, (rank - 1) % size)
    assert work.get_future().wait() == [(rank - 1) % size]
    assert work.is_completed()

    gathered = [torch.zeros(1) for _ in range(size)]
    dist.all_gather(gathered, torch.ones(1), async_op=True)
    dist.barrier()
    assert gathered == [1] * size
    operations = [
        dist.P2POp(dist.irecv, received, (rank + 1) % size),
        dist.P2POp(dist.isend, torch.tensor([7.0]), (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait(timedelta(seconds=60))
    assert received == 7

    first, second = dist.new_group([1, 2]), dist.new_group([1, 2])
    if rank != 0:
        calls = [(first, torch.tensor([1])), (second, torch.tensor([10]))]
        order = calls if rank == 1 else calls[::-1]
        for work in [dist.all_reduce(each, group=group, async_op=True) for group, each in order]:
            work.wait()
        assert [each for _, each in calls] == [2, 20]
        dist.destroy_process_group(first)


def check_mistakes(gloo):
    with pytest.raises(sw.Error) as raised:
        dist.all_reduce(torch.zeros(rank + 1))
    assert raised.value.code == "conflict"
    with pytest.raises(NotImplementedError, match="not BXOR"):
        dist.all_reduce(torch.tensor([1]), ReduceOp.BXOR)
    with pytest.raises(NotImplementedError, match="tag 7"):
        dist.send(torch.zeros(1), (rank + 1) % size, tag=7)
    with pytest.raises(ValueError, match="do not divide"):
        dist.all_to_all_single(torch.zeros(size + 1), torch.zeros(size + 1))
    dist.barrier()


class Model(nn.Sequential):
    def __init__(self, sparse):
        torch.manual_seed(rank if sparse else 0)  # Only DDP sends rank 0's weights to the others.
        bag = nn.EmbeddingBag(50, 8, sparse=sparse)
        super().__init__(bag, nn.Linear(8, 300), nn.BatchNorm1d(300), nn.Linear(300, 1))


def trained(model, steps=4):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(rank)
    for _ in range(steps):
        model(torch.randint(0, 50, (16, 3))).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return list(model.parameters())


def check_training(gloo):
    def with_ddp(group):
        options = {"bucket_cap_mb": 0.001, "find_unused_parameters": True}
        return trained(
            nn.parallel.DistributedDataParallel(Model(True), process_group=group, **options)
        )

    def with_fsdp(group):
        model = fully_shard(Model(False), mesh=DeviceMesh.from_group(group, "cpu"))
        return [each.full_tensor() for each in trained(model)]

    def with_uneven_inputs(group):
        model = nn.parallel.DistributedDataParallel(Model(False), process_group=group)
        with model.join(divide_by_initial_world_size=False):
            trained(model, steps=rank + 1)
        return list(model.parameters())

    for train in (with_ddp, with_fsdp, with_uneven_inputs):
        torch.testing.assert_close(train(dist.group.WORLD), train(gloo))


def check_checkpoints(gloo):
    model = fully_shard(Model(False), mesh=DeviceMesh("cpu", list(range(size))))
    saved = {name: each.full_tensor() for name, each in model.named_parameters()}
    checkpoint.async_save(model.state_dict(), checkpoint_id=f"{path}.saved").result()
    trained(model)
    checkpoint.load(model.state_dict(), checkpoint_id=f"{path}.saved")
    assert_same({name: each.full_tensor() for name, each in model.named_parameters()}, saved)


if __name__ == "__main__":
    path, rank, size = sys.argv[1], int(sys.argv[2]), 3
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    limit = timedelta(seconds=60)
    dist.init_process_group("shardwire", f"file://{path}", limit, size, rank)
    peer = dist.new_group(backend="gloo")
    for check in (
        check_reductions,
        check_moves,
        check_works_and_subgroups,
        check_mistakes,
        check_training,
        check_checkpoints,
    ):
        check(peer)
    dist.destroy_process_group()
