"""Times the click-through example beside its twins in plain PyTorch and on TorchRec's fused tables.

apps/click_model must be on the PYTHONPATH, and `shardwire` on the PATH.
"""

import copy
import itertools
import statistics
import time

import torch
import torchrec
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

import clicks
import shardwire as sw
import shardwire.torch
from dlrm import Dlrm
from from_python import PAIRS, cluster
from train_clicks import auc, train

RATE, BATCH, BATCHES = 0.05, 2048, 10


class Fused(torch.nn.Module):
    """An embedding on TorchRec, which applies Adagrad in its backward pass."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        table = torchrec.EmbeddingBagConfig(*weight.shape, name="rows", feature_names=["id"])
        self.bags = FusedEmbeddingBagCollection(
            [table], torch.optim.Adagrad, {"lr": RATE, "eps": 1e-10}
        )
        self.bags.state_dict()["embedding_bags.rows.weight"].copy_(weight.detach())

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        bags = torchrec.KeyedJaggedTensor(
            ["id"], ids.flatten(), offsets=torch.arange(ids.numel() + 1)
        )
        vectors: torch.Tensor = self.bags(bags).values()
        return vectors.view(*ids.shape, -1)


def race(models: dict[str, Dlrm], batch: int = BATCH, device: str = "cpu") -> None:
    optimizers = {
        name: torch.optim.Adagrad([each for each in model.parameters() if each.requires_grad], RATE)
        for name, model in models.items()
    }
    speeds: dict[str, list[float]] = {name: [] for name in models}
    scored = {}
    on_host = clicks.synthetic((PAIRS + 1) * BATCHES * batch, batch)
    batches = (clicks.Batch(*(column.to(device) for column in each)) for each in on_host)
    while turn := list(itertools.islice(batches, BATCHES)):
        for name, model in models.items():
            started = time.perf_counter()
            scored[name] = train(model, optimizers[name], turn).cpu()  # Waits for a GPU.
            speeds[name].append(BATCHES * batch / (time.perf_counter() - started))
    print(f"| The click example, in batches of {batch:,} | Samples a second | Last AUC |")
    for name in models:
        print(f"| {name} | {statistics.median(speeds[name][1:]):,.0f} | {auc(*scored[name]):.3f} |")


def main() -> None:
    torch.set_num_threads(1)
    plain = Dlrm(200_000, 32)
    fused = copy.deepcopy(plain)
    fused.embedding = Fused(plain.embedding.get_parameter("weight"))
    with cluster("shm") as worker:
        ours = sw.torch.shard(copy.deepcopy(plain), worker, optimizer=sw.Adagrad(RATE))
        race({"Shardwire": ours, "TorchRec, fused": fused, "Plain PyTorch": plain})


if __name__ == "__main__":
    main()
