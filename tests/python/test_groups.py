import concurrent.futures

import numpy as np
import pytest
import torch

import shardwire as sw


def on_both(pair, work):
    """Blocking calls on two threads can both finish only if they release the GIL."""
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda worker: work(worker.world, worker.rank), pair))


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int32, torch.int64]
)
def test_tensors_are_reduced_in_place(pair, dtype):
    tensors = [torch.full((2, 3), value, dtype=dtype) for value in (3, 5)]
    on_both(pair, lambda world, rank: world.all_reduce(tensors[rank], "product"))
    assert torch.cat(tensors).double().unique().tolist() == [15]


def test_every_collective_moves_the_right_values(pair):
    def work(world, rank):
        def own():
            return np.arange(3.0) + 10 * rank

        rounded = np.float32([1.001])
        world.all_reduce(rounded, wire="bf16")
        block, scattered, gathered = np.empty(2 - rank), own(), np.empty(3)
        world.reduce_scatter(own(), out=block)
        world.reduce_scatter(scattered)
        world.all_gather(scattered[world.block(3, world.group_rank)], gathered)
        text, most, dealt, got = bytearray([rank] * 2), own(), np.empty(2 + 2 * rank), np.empty(3)
        world.broadcast(text, root=1)
        world.reduce(most, root=0, op="max")
        world.all_to_all(own(), [1, 2], dealt, [1 + rank] * 2)
        sent = world.send_async(own()[::-1], to=1 - rank)
        world.receive(got, source=1 - rank)
        sent.wait()
        world.barrier()
        return [list(array) for array in (rounded, block, gathered, text, most, dealt, got)]

    assert on_both(pair, work) == [
        [[2], [10, 12], [10, 12, 14], [1, 1], [10, 11, 12], [0, 10], [12, 11, 10]],
        [[2], [14], [10, 12, 14], [1, 1], [10, 11, 12], [1, 2, 11, 12], [2, 1, 0]],
    ]
    assert (pair[0].group([1, 0]).place, pair[0].group([1, 0]).ranks) == (1, [1, 0])
    assert [worker.group([1, 0]).group_rank for worker in pair] == [1, 0]


def test_what_cannot_be_reduced_is_named(pair):
    world = pair[0].world
    with pytest.raises(ValueError, match="contiguous"):
        world.all_reduce(torch.ones(2, 2).T)
    with pytest.raises(TypeError, match="not int16"):
        world.all_reduce(np.ones(2, np.int16))
    with pytest.raises(ValueError, match="sum, product"):
        world.all_reduce(np.ones(2), "mean")
    with pytest.raises(sw.Error, match=r"409,?600.*409,?598|409,?598.*409,?600"):
        on_both(pair, lambda world, rank: world.all_reduce(np.ones(409_600 - 2 * rank)))
