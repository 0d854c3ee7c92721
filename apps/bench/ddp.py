"""Times DistributedDataParallel on our back end and on Gloo. Run it under torchrun."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

import shardwire.torch.distributed  # noqa: F401
from from_python import median_seconds, race

MODELS = {"small": (128, 4, 32), "large": (1024, 8, 32)}  # Width, layers and samples in a batch.


def stepper(model: nn.Module, samples: torch.Tensor) -> Callable[[object], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(_: object) -> None:
        optimizer.zero_grad()
        model(samples).square().mean().backward()
        optimizer.step()

    return step


def compare(name: str, width: int, layers: int, batch: int, gloo: dist.ProcessGroup) -> None:
    models = []
    for group in (None, gloo):
        torch.manual_seed(0)
        layered = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
        models.append(nn.parallel.DistributedDataParallel(layered, process_group=group))
    torch.manual_seed(dist.get_rank())
    samples = torch.randn(batch, width)
    ours, theirs = (partial(median_seconds, stepper(each, samples), range(9)) for each in models)
    megabytes = sum(each.nbytes for each in models[0].parameters()) / 1e6
    with contextlib.redirect_stdout(sys.stdout if dist.get_rank() == 0 else None):
        race(f"{name} model of {megabytes:.1f} MB, ms", 1e-3, ours, theirs)
    torch.testing.assert_close(*(list(each.parameters()) for each in models), rtol=0, atol=0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("shardwire")
    peer = dist.new_group(backend="gloo")
    for label, shape in MODELS.items():
        compare(label, *shape, peer)
    dist.destroy_process_group()
