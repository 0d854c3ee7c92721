"""The `torch.distributed` back end, in real processes."""

import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from programs import output_of, python, torchrun

OUTLIVING = """
import os, torch, torch.distributed as dist, shardwire as sw, shardwire.torch.distributed
dist.init_process_group("shardwire")
dist.destroy_process_group()
dist.init_process_group("shardwire")
with sw.join() as worker:
    table = worker.table("t", 1)
    table.add([7], [[1]])
    dist.barrier()
    assert table.pull([7]) == 2
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
loss = model(torch.ones(2)).sum()
if dist.get_rank() == 1:
    os._exit(0)
try:
    loss.backward()
except RuntimeError as error:
    print("failed:", error)
"""


def test_it_gives_gloos_results(tmp_path):
    script = Path(__file__).with_name("process_group_checks.py")
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank in "012":
            command = [sys.executable, script, tmp_path / "store", rank]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=variables)))
            stack.callback(ranks[-1].kill)
        assert [each.wait(200) for each in ranks] == [0, 0, 0]


def test_it_runs_beside_tables_and_names_a_dead_rank(tmp_path):
    (tmp_path / "train.py").write_text(OUTLIVING)
    assert "worker 1" in output_of(torchrun(tmp_path / "train.py")).partition("failed:")[2]


def test_it_spans_two_hosts():
    program = python("""
        import torch, torch.distributed as dist, shardwire.torch.distributed
        dist.init_process_group("shardwire")
        dist.all_reduce(total := torch.ones(1))
        print(f"total {total.item()}")
        """)
    variables = "-u SHARDWIRE_TOKEN RANK=$HOST WORLD_SIZE=2 MASTER_ADDR=head4 MASTER_PORT=7000"
    hosts = Path(__file__).with_name("two_hosts.sh")
    output = output_of([hosts, "--each", f"env {variables} {shlex.join(program)}"])
    assert output.count("total 2.0") == 2
    assert "over tcp" in output
