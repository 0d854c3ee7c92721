"""Times the click-through example with its dense layers on a GPU, wherever its rows are.

apps/click_model must be on the PYTHONPATH, and `shardwire` on the PATH.
"""

import copy
from typing import cast

import torch

import shardwire as sw
import shardwire.torch
from click_twins import RATE, Fused, race
from dlrm import Dlrm
from from_python import cluster

ROWS, DIM = 200_000, 32


class OnHost(torch.nn.Module):
    """Keeps an embedding in the host's memory, as one must if it does not fit in the GPU's."""

    def __init__(self, embedding: torch.nn.Module) -> None:
        super().__init__()
        self.embedding = embedding

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.embedding(ids.cpu())).cuda()


def contenders(worker: sw.Worker) -> dict[str, Dlrm]:
    plain = Dlrm(ROWS, DIM)
    fused, on_host = copy.deepcopy(plain).cuda(), copy.deepcopy(plain).cuda()
    fused.embedding = OnHost(Fused(plain.embedding.get_parameter("weight")))
    on_host.embedding = OnHost(copy.deepcopy(plain.embedding))
    ours = sw.torch.shard(copy.deepcopy(plain), worker, optimizer=sw.Adagrad(RATE), replace=True)
    return {
        "Shardwire": ours.cuda(),
        "TorchRec's fused tables on the host": fused,
        "Plain PyTorch, rows on the host": on_host,
        "Plain PyTorch, rows on the GPU": plain.cuda(),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with cluster("shm", shards=4) as joined:
        for batch in (2048, 16_384):
            race(contenders(joined), batch, "cuda")
