"""One rank under torchrun, on the back end that its argument names. All ranks share one GPU."""

import itertools
import sys

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import shardwire as sw
import shardwire.torch.distributed
from twins import Model, assert_same, batches, optimizer_for, train, twins

prefixes = (f"{number}." for number in itertools.count())
DATA = [[part.cuda() for part in batch] for batch in batches(30)]


def train_with_clipping(model, data):
    def clip():
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)

    train(model, optimizer_for(model), data, clip)


def compare(hook):
    torch.manual_seed(0)
    ours, plain = twins(worker, model=Model().cuda(), prefix=next(prefixes))
    ddp = DistributedDataParallel(ours, bucket_cap_mb=1e-6)
    if hook:
        ddp.register_comm_hook(worker.world, hook)
    share = [[part.chunk(worker.size)[worker.rank] for part in batch] for batch in DATA]
    train_with_clipping(ddp, share)
    train_with_clipping(plain, DATA)
    assert_same(ours, plain)


def our_back_end_works_beside_the_default():
    group, ones, ranks = dist.new_group(backend="shardwire"), torch.ones(3), [None] * worker.size
    dist.all_reduce(ones, group=group)
    dist.barrier(group)
    dist.all_gather_object(ranks, worker.rank, group)
    assert ones.tolist() == [worker.size] * 3
    assert ranks == list(range(worker.size))
    with pytest.raises(TypeError, match="takes dense CPU tensors"):
        dist.all_reduce(ones.cuda(), group=group)


dist.init_process_group(sys.argv[1])
with sw.join() as worker:
    compare(None)
    compare(sw.torch.all_reduce_hook)
    our_back_end_works_beside_the_default()
dist.destroy_process_group()
print("as in one process")
