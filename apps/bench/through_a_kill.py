"""Trains the click-through example on 3 servers with 2 replicas, and kills a server midway.

It prints a line for each step, for through_a_kill.plot, and fails unless the losses are those of an
undisturbed run. apps/click_model must be on the PYTHONPATH.
"""

import sys
import threading
import time

import torch

import clicks
import shardwire as sw
import shardwire.torch
from dlrm import Dlrm
from local_cluster import LocalCluster

RATE, BATCH, STEPS = 0.05, 2048, 300


def train(batches: list[clicks.Batch], kills: bool) -> list[tuple[float, float]]:
    """The time at which each step ended, and its loss."""
    torch.manual_seed(0)
    with (
        LocalCluster(3, "auto", "--replicas", "2", "--workers", "1", log_level="off") as cluster,
        sw.join(scheduler=cluster.address) as worker,
    ):
        model = sw.torch.shard(Dlrm(20_000, 32), worker, optimizer=sw.Adagrad(lr=RATE))
        optimizer = torch.optim.Adagrad(model.parameters(), RATE)
        steps, started = [], time.perf_counter()
        for number, (labels, counts, categories) in enumerate(batches):
            if kills and number == STEPS // 2:
                threading.Timer(0.001, cluster.servers[1].kill).start()  # In the middle of a step.
                print(f"kill {time.perf_counter() - started:.4f}")
            logits = model(counts, categories)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps.append((time.perf_counter() - started, loss.item()))
        if len(worker.dead_nodes()) != kills:
            sys.exit(f"the dead nodes are {worker.dead_nodes()}")
    return steps


def main() -> None:
    torch.set_num_threads(1)
    batches = list(clicks.synthetic(STEPS * BATCH, BATCH))
    undisturbed, disturbed = train(batches, kills=False), train(batches, kills=True)
    if [loss for _, loss in disturbed] != [loss for _, loss in undisturbed]:
        sys.exit("the kill has changed the losses")
    for (started, _), (ended, loss) in zip([(0.0, 0.0), *disturbed], disturbed, strict=False):
        print(f"step {ended:.4f} {loss:.4f} {1000 * (ended - started):.1f}")


if __name__ == "__main__":
    main()
