"""A sharded model whose dense part is on a GPU."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import shardwire as sw
from programs import output_of, python, torchrun
from twins import ROWS, Model, assert_same, batches, optimizer_for, train, twins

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


@pytest.mark.parametrize("changer", ["autograd", "caller"])
def test_a_gradient_may_change_while_it_is_copied_to_the_host(worker, changer):
    table = worker.table("t", 256, optimizer=sw.Sgd(lr=1))
    rows, ids = sw.torch.Embedding(table, parameter=True), torch.arange(2**16).cuda()
    optimizer = torch.optim.SGD(rows.parameters(), lr=1)
    dense = torch.zeros(len(ids), 256, device="cuda", requires_grad=True)
    for _ in range(5):
        if changer == "autograd":  # It adds this branch's gradient into the one that `rows` got.
            hidden = dense * 1
            other = hidden * 100
            ((rows(ids) + hidden) * 1 + other).backward(torch.ones_like(dense))
        else:
            gradient = torch.ones_like(dense)
            rows(ids).backward(gradient)
            gradient.zero_()
        optimizer.step()
    assert (table.pull(ids.cpu()) == -5).all()


@pytest.mark.parametrize("kind", [{"foreach": True}, {"fused": True}])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_matches_with_each_kind_of_optimizer(worker, kind, dtype):
    ours, plain = twins(worker, model=Model().cuda())
    for model in (ours, plain):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, **kind)
        scaler = torch.amp.GradScaler("cuda", init_scale=2.0**20)
        for batch in on_gpu(30):
            optimizer.zero_grad(set_to_none=False)
            with torch.autocast("cuda", dtype):
                loss = model(*batch)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_same(ours, plain, tolerance=1e-3)


def test_a_model_trains_on_a_stream_of_its_own_with_the_gpu_as_the_default(worker):
    data = on_gpu(30)
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        ours, plain = twins(worker, "adagrad")
        for model in (ours, plain):
            train(model, optimizer_for(model, "adagrad"), data)
        assert_same(ours, plain)


def test_a_compiled_model_trains(worker):
    ours, plain = twins(worker, model=Model().cuda())
    train(torch.compile(ours), optimizer_for(ours), on_gpu(20))
    train(plain, optimizer_for(plain), on_gpu(20))
    assert_same(ours, plain)


def test_a_cuda_graph_cannot_capture_a_lookup():
    source = """
        import torch, shardwire.torch
        bags = sw.torch.EmbeddingBagCollection({"item": sw.join().table("t", 4)})
        ids = torch.arange(3).cuda()
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            bags({"item": ids})
    """
    assert "capture" in output_of(python(source), status=1)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_with_offsets_padding_and_learnt_weights_match(worker, mode):
    ours, plain = twins(worker, model=nn.EmbeddingBag(ROWS, 4, mode=mode, padding_idx=2).cuda())
    ids, offsets = torch.tensor([1, 2, 3, 3, 5]).cuda(), torch.tensor([0, 2, 2]).cuda()
    results = []
    for model in (ours, plain):
        weights = torch.arange(5.0).cuda().requires_grad_()
        vectors = model(ids, offsets, weights if mode == "sum" else None)
        vectors.square().sum().backward()
        optimizer_for(model).step()
        results.append((vectors, weights.grad))
    assert_close(*results)
    assert_same(ours, plain)


def test_a_checkpoint_of_a_model_on_the_gpu_resumes_and_serves(worker, tmp_path):
    model, _ = twins(worker, "adagrad", Model().cuda())
    optimizer, data = optimizer_for(model, "adagrad"), on_gpu(10)
    train(model, optimizer, data)
    with sw.torch.without_tables():
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    worker.checkpoint(tmp_path, state=state)
    loss = model(*data[0])
    train(model, optimizer, data)
    unbroken = copy.deepcopy(model.state_dict())

    state = worker.resume(tmp_path).state
    served = sw.torch.serve(Model(), sw.Checkpoint(tmp_path).table).cuda()
    with sw.torch.without_tables():
        model.load_state_dict(state["model"])
        served.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    assert_close(served(*data[0]), loss)
    train(model, optimizer, data)
    assert_close(model.state_dict(), unbroken)


def test_a_table_refuses_a_tensor_on_the_gpu(items):
    with pytest.raises(TypeError, match="must be on the CPU"):
        items.pull(torch.arange(3).cuda())


def with_lightning(model):
    import lightning  # Here, since it is slow to import where these tests are skipped.
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Task(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(*batch)

        def configure_optimizers(self):
            return optimizer_for(self)

    task = Task()
    task.model = model
    lightning.Trainer(
        accelerator="gpu",
        devices=1,
        precision="16-mixed",
        max_epochs=1,
        gradient_clip_val=0.3,
        logger=False,
        enable_checkpointing=False,
        plugins=[LightningEnvironment()],  # Or it starts MPI, if mpi4py is installed.
    ).fit(task, torch.utils.data.DataLoader(batches(20), batch_size=None))


def with_accelerate(model):
    import accelerate

    accelerator = accelerate.Accelerator(mixed_precision="fp16")
    model, optimizer = accelerator.prepare(model, optimizer_for(model))
    for batch in on_gpu(20):
        optimizer.zero_grad()
        accelerator.backward(model(*batch))
        accelerator.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()


@pytest.mark.parametrize("fit", [with_lightning, with_accelerate])
def test_a_framework_trains_in_mixed_precision(worker, fit):
    ours, plain = twins(worker)
    fit(ours)
    fit(plain)
    assert_same(ours, plain, tolerance=1e-3)


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), ("nccl", 1)])
def test_ranks_match_one_process(backend, ranks):
    command = [*torchrun(Path(__file__).with_name("gpu_ranks.py"), ranks), backend]
    assert output_of(command).count("as in one process") == ranks
