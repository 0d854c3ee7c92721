"""One rank under torchrun: our hooks give the gradients that DistributedDataParallel does."""

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

import shardwire as sw
import shardwire.torch


def model_with(worker, hook):
    torch.manual_seed(0)
    embedding = sw.torch.Embedding(worker.table("t", 512, init=sw.Normal()))
    layers = [torch.nn.Linear(512, 512) for _ in range(4)]  # Each fills a bucket.
    model = DistributedDataParallel(torch.nn.Sequential(embedding, *layers), bucket_cap_mb=0.01)
    if hook:
        model.register_comm_hook(worker.world, hook)
    return model


def gradients(worker, hook):
    model = model_with(worker, hook)
    for _ in range(3):  # Buckets are made anew after the first pass.
        model.zero_grad()
        model(torch.arange(8) + 8 * worker.rank).square().sum().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


torch.distributed.init_process_group("gloo")
with sw.join() as worker:
    expected = gradients(worker, None)
    torch.testing.assert_close(gradients(worker, sw.torch.all_reduce_hook), expected)
    rounded = gradients(worker, sw.torch.bf16_all_reduce_hook)
    assert 0 < (rounded - expected).abs().max() < expected.abs().max() / 100
    assert sum(kind.count for kind in worker.statistics().calls if kind.call == "all_reduce") > 6
    model = model_with(worker, sw.torch.all_reduce_hook)
    loss = model(torch.arange(8)).sum()
    if worker.rank == 0:
        with pytest.raises(Exception, match="worker 1"):
            loss.backward()
torch.distributed.destroy_process_group()
print("as with Gloo")
