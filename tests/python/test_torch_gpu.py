"""A sharded model whose dense part is on a GPU."""

import pytest
import torch

import shardwire as sw
from twins import ROWS, assert_same, batches, optimizer_for, train, twins

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_gpu(count):
    return [[part.cuda() for part in batch] for batch in batches(count)]


def test_weights_match_under_clipping_and_a_grad_scaler(worker):
    ours, plain = twins(worker, "adagrad")
    for model in (ours.cuda(), plain.cuda()):
        optimizer, scaler = optimizer_for(model, "adagrad"), torch.amp.GradScaler("cuda")
        for step, batch in enumerate(on_gpu(100)):
            optimizer.zero_grad()
            scaler.scale(model(*batch) * (1e38 if step == 50 else 1)).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            scaler.step(optimizer)
            scaler.update()
    assert_same(ours, plain)


def test_a_pipelined_synchronous_model_matches_its_twin(worker):
    ours, plain = twins(worker, consistency="synchronous")
    train(ours.cuda(), optimizer_for(ours), sw.torch.pipeline(on_gpu(100), ours.prefetch))
    train(plain.cuda(), optimizer_for(plain), on_gpu(100))
    assert_same(ours, plain)


def test_a_collection_answers_on_the_device_of_its_ids(items):
    bags, ids = sw.torch.EmbeddingBagCollection({"item": items}), torch.randint(ROWS, (8, 3))
    assert torch.equal(bags({"item": ids.cuda()}).values(), bags({"item": ids}).values().cuda())


def test_a_module_without_a_parameter_is_unscaled_by_a_scaler_on_the_gpu(items):
    model, scaler = sw.torch.Embedding(items), torch.amp.GradScaler("cuda", growth_interval=1)
    optimizer, before = sw.torch.Optimizer(model), items.pull(1)
    for _ in range(20):
        scaler.scale(model(torch.tensor([1]).cuda()).sum()).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert items.pull(1) == pytest.approx(before - 10, abs=1e-4)
