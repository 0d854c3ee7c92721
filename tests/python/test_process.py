"""Signals, forks, imports and exits."""

import os
import signal
import subprocess

import pytest

import shardwire as sw
from programs import free_address, output_of, python

# Each would block for far longer than the test may take.
INTERRUPTED = """
import os, signal, subprocess, sys, threading
import asyncio, numpy as np

sys.setswitchinterval(100)  # So the timer's thread runs only once the call lets go of the GIL.

def interrupted(call):
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        call()
    except KeyboardInterrupt:
        print("interrupted", flush=True)

async def awaited(rpc):
    await rpc

address, folder = sys.argv[1:]
settings = {"scheduler": address, "timeout": 1000, "dead_after": 1000, "in_flight_bytes": 1 << 20}
interrupted(lambda: sw.join(**settings))
nodes = [
    subprocess.Popen(["shardwire", *role]) for role in (
        ["scheduler", "--listen", address, "--workers", "2", "--dead-after", "1000"],
        ["server", "--scheduler", address],
    )
]
others = []
thread = threading.Thread(target=lambda: others.append(sw.join(**settings)))
thread.start()
worker = sw.join(**settings)
thread.join()
table = worker.table("t", 64)
interrupted(lambda: worker.barrier("alone"))
interrupted(lambda: worker.world.all_reduce(np.ones(3)))
interrupted(lambda: asyncio.run(awaited(worker.barrier_async("awaited"))))
interrupted(worker.step)
others[0].step()
nodes[1].send_signal(signal.SIGSTOP)
os.waitpid(nodes[1].pid, os.WUNTRACED)
keys, ones = np.arange(8192), np.ones((8192, 64), np.float32)
interrupted(lambda: table.pull(keys))
interrupted(table.count)
interrupted(table.pull_async([1]).wait)
interrupted(lambda: next(table.scan()))
interrupted(lambda: worker.table("other", 1))
interrupted(lambda: worker.load(folder))
interrupted(lambda: table.add(keys, ones))
interrupted(lambda: table.add_async(keys, ones))  # It waits for room.
interrupted(worker.flush)
nodes[1].send_signal(signal.SIGCONT)
try:
    worker.flush()
except sw.Error as error:
    print("adds applied:", table.pull(keys).min(), "and reported:", error.code)
nodes[1].send_signal(signal.SIGSTOP)
os.waitpid(nodes[1].pid, os.WUNTRACED)
table.add_async([1], np.ones((1, 64)))
interrupted(lambda: worker.save(folder))
interrupted(worker.close)
nodes[1].send_signal(signal.SIGCONT)
"""


def test_ctrl_c_ends_every_blocking_call(items, worker, tmp_path):
    worker.save(tmp_path)
    command = [*python(INTERRUPTED), free_address(), tmp_path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=100)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert output.count("interrupted\n") == 16
    assert "applied: 1.0 and reported: cancelled" in output


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_forked_children_cannot_harm_their_parent(transport):
    program = python("""
        import os, sys, threading
        import numpy as np

        worker = sw.join()
        table = worker.table("t", 64)
        keys, ones = np.arange(1024), np.ones((1024, 64))
        table.add(keys, ones)
        kept = table.pull(keys)
        done, adds = threading.Event(), [1]

        def traffic():
            while not done.is_set():
                table.add(keys, ones)
                adds[0] += 1
                assert (table.pull(keys) == adds[0]).all()

        thread = threading.Thread(target=traffic)
        thread.start()
        for _ in range(8):
            rpc = table.pull_async(keys)
            if (child := os.fork()) == 0:
                for use in (lambda: table.pull(keys), rpc.wait, worker.flush, lambda: worker.rank):
                    try:
                        use()
                        sys.exit("an inherited handle worked")
                    except sw.Error as error:
                        assert "forked" in error.message
                assert (kept == 1).all()
                kept[:] = 5
                assert sw.join(scheduler="").table("own", 1).pull([1]) == 0
                sys.exit(0)
            kept[-1] = 9
            rpc.wait()
            assert os.waitpid(child, 0)[1] == 0
            kept[-1] = 1
        done.set()
        thread.join()
        print("exact:", (table.pull(keys) == adds[0]).all() and (kept == 1).all())
    """)
    output = output_of(["shardwire", "run", "--transport", transport, "--", *program])
    assert "exact: True" in output
    assert "AssertionError" not in output


def test_a_program_that_never_closes_lets_every_role_exit():
    program = python("""
        import threading
        worker = sw.join(hooks={sw.CallFinished: repr})
        table = worker.table("t", 1)

        def traffic():
            try:
                while True:
                    table.pull([1])
            except sw.Error:
                pass

        threading.Thread(target=traffic, daemon=True).start()
        table.add_async([1], [[1]])
    """)
    assert output_of(program) == ""
    assert output_of(["shardwire", "run", "--servers", "2", "--workers", "2", "--", *program]) == ""


def test_one_program_plays_every_role_of_ps_lite():
    host, port = free_address().split(":")
    variables = {"DMLC_PS_ROOT_URI": host, "DMLC_PS_ROOT_PORT": port}
    variables |= os.environ | {"DMLC_NUM_WORKER": "1", "DMLC_NUM_SERVER": "1"}
    program = python("print(sw.join().table('t', 1, init=sw.Constant(7)).pull(0))")
    nodes = [
        subprocess.Popen(program, env=variables | {"DMLC_ROLE": role}, stdout=subprocess.PIPE)
        for role in ("worker", "server", "scheduler")
    ]
    ends = [(node.communicate()[0], node.returncode) for node in nodes]
    assert ends == [(b"[7.]\n", 0), (b"", 0), (b"", 0)]


def test_torch_is_optional_and_may_come_second():
    program = python("""
        import sys
        table = sw.join().table("t", 1, init=sw.Constant(7))
        assert "torch" not in sys.modules
        import torch
        print(table.pull(torch.tensor(1)))
    """)
    assert output_of(program) == "[7.]\n"


def test_a_worker_that_raises_counts_as_dead(pair):
    with pytest.raises(KeyError), pair[1]:
        raise KeyError("bad batch")
    with pytest.raises(sw.Error, match=r"worker 1 failed: KeyError\('bad batch'\)"):
        pair[0].step()
    assert pair[0].dead_nodes() == [sw.NodeId("worker", 1, 0)]


def test_a_process_of_multiprocessing_flushes_as_it_ends():
    program = python("""
        import multiprocessing, numpy as np

        def write():
            global worker
            worker = sw.join(rank=1)
            worker.table("t", 64).put_async(np.arange(100_000), np.ones((100_000, 64)))

        child = multiprocessing.get_context("fork").Process(target=write)
        child.start()
        with sw.join(rank=0) as worker:
            child.join()
            print(worker.table("t", 64).count(), worker.dead_nodes())
    """)
    address = free_address()
    with (
        subprocess.Popen(["shardwire", "scheduler", "--listen", address, "--workers", "2"]),
        subprocess.Popen(["shardwire", "server", "--scheduler", address]),
    ):
        assert output_of(program, SHARDWIRE_SCHEDULER=address) == "100000 []\n"


def test_a_refusal_of_the_server_in_a_launched_process_is_shown_at_once():
    launched = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}
    program = python(f"sw.join(port={free_address().split(':')[1]}, partitions=2, shards=4)")
    assert "partitions" in output_of(program, status=1, **launched).splitlines()[-1]
    output_of(["shardwire", "run", "--", *python("sw.join()")], DMLC_ROLE="server", **launched)


def test_misspelt_settings_and_a_forgotten_step_are_pointed_out():
    source = """
        with sw.join() as worker:
            worker.table("a", 1, consistency="synchronous").update([1], [[1.0]])
        sw.join(shard=2)
    """
    output = output_of(python(source), 1, SHARDWIRE_REPLICA="2", SHARDWIRE_HOME="/")
    assert "did you mean SHARDWIRE_REPLICAS?" in output
    assert "SHARDWIRE_HOME" not in output
    assert 'table "a" is synchronous' in output
    assert 'did you mean "shards"?' in output
