"""Jobs that need PyTorch, a script that starts its own ranks, or two hosts."""

import shlex
import sys
from pathlib import Path

import pytest

from programs import free_address, output_of, python

# Uses every rank's server, and the links between workers.
SUMS = """
import numpy as np

with sw.join(timeout=20) as worker:
    table = worker.table("t", 1)
    table.add(np.arange(64), np.ones((64, 1)))
    worker.barrier("added")
    total = np.array([table.pull(np.arange(64)).sum()])
    worker.world.all_reduce(total)
    print(f"rank {worker.rank} of {worker.size} sees {total[0]:.0f}")
"""

# Starts its second rank as Lightning's ddp strategy does: by running the script again.
LIKE_LIGHTNING = """
import os, subprocess, sys
import shardwire as sw

def launch():
    if "LOCAL_RANK" in os.environ:
        return None
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=sys.argv[2])
    os.environ.update(NODE_RANK="0", LOCAL_RANK="0", WORLD_SIZE="2")
    command = [sys.executable, os.path.abspath(sys.argv[0]), *sys.argv[1:]]
    return subprocess.Popen(command, env=os.environ | {"LOCAL_RANK": "1"})

worker = sw.join(timeout=20) if sys.argv[1] == "early" else None
child = launch()
with worker or sw.join(timeout=20) as worker:
    print(f"rank {worker.rank} of {worker.size}")
sys.exit(child and child.wait())
"""


@pytest.fixture
def like_lightning(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(LIKE_LIGHTNING)
    return lambda when: [sys.executable, script, when, free_address().split(":")[1]]


def test_ranks_that_rank_0_starts_form_one_job(like_lightning):
    output = output_of(like_lightning("late"))
    assert "rank 0 of 2" in output
    assert "rank 1 of 2" in output


def test_joining_before_rank_0_starts_the_others_is_an_error(like_lightning):
    output = output_of(like_lightning("early"), status=1)
    assert "rank 0 joined before Lightning started rank 1" in output


def test_pytorch_makes_its_process_group_under_our_launcher():
    program = python("""
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        with sw.join() as worker:
            assert (dist.get_rank(), dist.get_world_size()) == (worker.rank, worker.size)
            total = torch.tensor([worker.rank + 1])
            dist.all_reduce(total)
            print("total", total.item())
        dist.destroy_process_group()
    """)
    command = ["shardwire", "run", "--workers", "2", "--", *program]
    assert output_of(command, GLOO_SOCKET_IFNAME="lo").count("total 3") == 2


def assert_one_job_on_two_hosts(master_of_rank_0, master_of_rank_1):
    command = f"""
        if [ $HOST = 0 ]; then master={master_of_rank_0}; else master={master_of_rank_1}; fi
        RANK=$HOST WORLD_SIZE=2 MASTER_ADDR=$master exec {shlex.join(python(SUMS))}
    """
    output = output_of([Path(__file__).with_name("two_hosts.sh"), "--each", command])
    assert "rank 0 of 2 sees 256" in output
    assert "rank 1 of 2 sees 256" in output


@pytest.mark.parametrize("name", ["head4", "head6"])
def test_rank_0_may_have_a_name_with_either_kind_of_address(name):
    assert_one_job_on_two_hosts(name, name)


def test_rank_0_may_be_told_localhost_as_under_kubeflow():
    assert_one_job_on_two_hosts("localhost", "head4")
