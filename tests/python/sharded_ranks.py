"""One of two ranks under torchrun: a sharded model under DDP matches one plain process."""

import contextlib
import itertools

import pytest
import torch
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.testing import assert_close

import shardwire as sw
from twins import BATCH, RATE, Model, assert_same, batches, optimizer_for, rows_of, train, twins

prefixes = (f"{number}." for number in itertools.count())


def own_half(data):
    return [[part.chunk(2)[worker.rank] for part in batch] for batch in data]


def same_on_both_ranks(value):
    values = [None, None]
    torch.distributed.all_gather_object(values, value)
    return values[0] == values[1]


def clipping(model, optimizer, data):
    norms = []
    train(model, optimizer, data, lambda: norms.append(clip_grad_norm_(model.parameters(), 0.3)))
    return norms


def accumulation(model, optimizer, data):
    for first, second in itertools.pairwise(data):
        with getattr(model, "no_sync", contextlib.nullcontext)():
            model(*first).backward()
        model(*second).backward()
        clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()


def compare(loop, rule, is_pipelined=False):
    ours, plain = twins(worker, rule, prefix=next(prefixes))
    data = own_half(batches(100))
    data = sw.torch.pipeline(data, ours.prefetch) if is_pipelined else data
    result = loop(DistributedDataParallel(ours), optimizer_for(ours, rule), data)
    assert_close(result, loop(plain, optimizer_for(plain, rule), batches(100)))
    assert_same(ours, plain)
    assert same_on_both_ranks(ours.top.weight.tolist())


def zero_redundancy_optimizer():
    ours, plain = twins(worker, prefix=next(prefixes))
    optimizer = ZeroRedundancyOptimizer(ours.parameters(), torch.optim.SGD, lr=RATE)
    train(DistributedDataParallel(ours), optimizer, own_half(batches(10)))
    train(plain, optimizer_for(plain), batches(10))
    assert_same(ours, plain)


def only_rank_0_imports():
    torch.manual_seed(worker.rank)
    model = sw.torch.shard(Model(), worker, optimizer=sw.Sgd(), prefix=next(prefixes))
    torch.manual_seed(0)
    assert torch.equal(rows_of(model.user), Model().user.weight)
    assert model.user.table.definition.seed == 0


def one_ranks_overflow_skips_the_step_on_both(has_parameter):
    table = worker.table(next(prefixes), 1, optimizer=sw.Sgd(lr=1), consistency="synchronous")
    rows = sw.torch.Embedding(table, parameter=has_parameter)
    model = torch.nn.Sequential(rows, torch.nn.Linear(1, 1))
    optimizers = [optimizer_for(model), *([] if has_parameter else [sw.torch.Optimizer(model)])]
    factor = torch.inf if worker.rank == 1 else 1
    rows.register_forward_hook(lambda _, __, out: out.register_hook(lambda g: g * factor) and None)
    scaler, ddp = torch.amp.GradScaler("cpu", init_scale=8), DistributedDataParallel(model)
    scaler.scale(ddp(torch.tensor([worker.rank])).sum()).backward()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
    worker.barrier("skipped")
    assert scaler.get_scale() == 4
    assert not table.pull([0, 1]).any()


def an_empty_batch_holds_nobody_up():
    model, _ = twins(worker, prefix=next(prefixes))
    ddp, optimizer, before = (
        DistributedDataParallel(model),
        optimizer_for(model),
        rows_of(model.user),
    )
    for batch in batches(3):
        optimizer.zero_grad()
        ddp(*(part[: BATCH * worker.rank] for part in batch)).backward()
        assert same_on_both_ranks(float(clip_grad_norm_(model.parameters(), 0.1)))
        optimizer.step()
    assert 0 < (rows_of(model.user) - before).norm() < 1


def asynchronous_tables_give_both_ranks_one_norm():
    model, _ = twins(worker, prefix=next(prefixes), consistency="asynchronous")
    ddp = DistributedDataParallel(model)
    ddp(*own_half(batches(1))[0]).backward()
    assert same_on_both_ranks(float(clip_grad_norm_(model.parameters(), 0.1)))
    with pytest.raises(RuntimeError, match="several ranks each hold a part"):
        clip_grad_value_(model.parameters(), 0.1)


def one_rank_alone_may_log_a_norm(model, optimizer, data):
    def before_step():
        if worker.rank == 1:
            next(model.parameters()).grad.norm()
        for parameter in model.parameters():
            parameter.grad /= 8

    train(model, optimizer, data, before_step)


torch.distributed.init_process_group("gloo")
with sw.join() as worker:
    compare(train, "sgd")
    compare(clipping, "adagrad")
    compare(clipping, "sgd", is_pipelined=True)
    compare(accumulation, "adagrad")
    compare(one_rank_alone_may_log_a_norm, "sgd")
    zero_redundancy_optimizer()
    only_rank_0_imports()
    one_ranks_overflow_skips_the_step_on_both(has_parameter=True)
    one_ranks_overflow_skips_the_step_on_both(has_parameter=False)
    an_empty_batch_holds_nobody_up()
    asynchronous_tables_give_both_ranks_one_norm()
torch.distributed.destroy_process_group()
print("as in one process")
