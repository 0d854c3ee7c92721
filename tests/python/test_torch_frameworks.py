"""A sharded model under DistributedDataParallel, torch.compile, Lightning and Accelerate."""

from pathlib import Path

import accelerate
import lightning
import pytest
import torch

import shardwire as sw
from programs import output_of, torchrun
from twins import Model, assert_same, batches, optimizer_for, rows_of, train, twins

DATA = batches(20)


def test_two_ranks_match_one_process():
    script = Path(__file__).with_name("sharded_ranks.py")
    assert output_of(torchrun(script)).count("as in one process") == 2


def test_a_compiled_model_trains(worker):
    ours, plain = twins(worker)
    train(torch.compile(ours, backend="eager"), optimizer_for(ours), DATA)
    train(plain, optimizer_for(plain), DATA)
    assert_same(ours, plain)


class Task(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(*batch)

    def configure_optimizers(self):
        return optimizer_for(self, "adagrad")


def with_lightning(model, folder, epochs, resumes=False):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        gradient_clip_val=0.3,
        accumulate_grad_batches=2,
        logger=False,
        enable_progress_bar=False,
        default_root_dir=folder,
    )
    saved = next(folder.glob("checkpoints/*.ckpt")) if resumes else None
    trainer.fit(Task(model), torch.utils.data.DataLoader(DATA, batch_size=None), ckpt_path=saved)


def with_accelerate(model, folder, epochs, resumes=False):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer = accelerator.prepare(model, optimizer_for(model, "adagrad"))
    if resumes:
        accelerator.load_state(folder)
    for batch in DATA * (epochs - resumes):
        with accelerator.accumulate(model):
            accelerator.backward(model(*batch))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.3)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state(folder)


@pytest.mark.parametrize("fit", [with_lightning, with_accelerate])
def test_a_framework_trains_the_tables(worker, tmp_path, fit):
    ours, plain = twins(worker, "adagrad")
    fit(ours, tmp_path / "ours", 2)
    fit(plain, tmp_path / "plain", 2)
    assert_same(ours, plain)


@pytest.mark.parametrize("small_bytes", [None, 0])
@pytest.mark.parametrize("fit", [with_lightning, with_accelerate])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, fit, small_bytes):
    def run_in_a_new_job(name, epochs, resumes=False):
        with sw.join() as worker:
            torch.manual_seed(resumes)
            options = {"folder": tmp_path / "tables", "small_bytes": small_bytes}
            model = sw.torch.shard(Model(), worker, optimizer=sw.Adagrad(lr=0.05), **options)
            fit(model, tmp_path / name, epochs, resumes)
            return rows_of(model.user), rows_of(model.history), model.top.weight

    run_in_a_new_job("broken", 1)
    resumed, unbroken = run_in_a_new_job("broken", 2, resumes=True), run_in_a_new_job("whole", 2)
    assert all(map(torch.equal, resumed, unbroken))
