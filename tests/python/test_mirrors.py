import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardwire as sw
from local_cluster import LocalCluster
from programs import await_that, free_address, output_of, python

EXAMPLE = Path(__file__).parents[2] / "apps/stream"
KEYS = np.arange(3000) * -7919


@pytest.mark.parametrize(
    ("dtype", "error"), [("float32", 0), ("bf16", 2**-8), ("fp16", 2**-11), ("int8", 2 / 500)]
)
def test_rows_and_bags_are_the_tables_within_the_dtypes_error(worker, dtype, error):
    table = worker.table("wide", dim=77, init=sw.Uniform(-1, 1))
    rows = table.pull(KEYS)
    mirror = table.mirror(dtype)
    found = np.empty(len(KEYS) + 1, bool)
    read = mirror.pull([*KEYS, 1], found=found)
    assert np.abs(read[:-1] - rows).max() <= error
    assert found[:-1].all() and not found[-1] and not read[-1].any()

    offsets, weights = [0, 0, 3, 2500], np.linspace(0, 1, len(KEYS), dtype=np.float32)
    pooled = mirror.pull_bags(sw.Bags(KEYS, offsets, weights))
    expected = [part.sum(0) for part in np.split(read[:-1] * weights[:, None], offsets[1:])]
    np.testing.assert_allclose(pooled, expected, atol=1e-3)


def test_it_follows_a_clear_and_a_load_and_outlives_its_worker(worker, items, tmp_path):
    rows = items.pull(KEYS)
    mirror = items.mirror()
    worker.save(tmp_path)
    items.clear()
    mirror.wait()
    assert mirror.count() == 0
    worker.load(tmp_path)
    mirror.wait()
    worker.close()
    await_that("the lag grows", lambda: mirror.lag > 0.2)
    np.testing.assert_array_equal(mirror.pull(KEYS), rows)
    with pytest.raises(sw.Error, match="left its job"):
        items.mirror()


def test_mistakes_are_named(items):
    with pytest.raises(ValueError, match="int8"):
        items.mirror("int4")
    with pytest.raises(sw.Error, match="SHARDWIRE_SCHEDULER"):
        sw.mirror("items")
    with pytest.raises(sw.Error, match=r"could not reach the scheduler|could not connect"):
        sw.mirror("items", scheduler=free_address(), timeout=0.3)
    with pytest.raises(TypeError, match="its own mirror"):
        sw.mirror(items)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(items.mirror())


def test_an_fp16_mirror_warns_when_it_clamps(items, capfd):
    items.put([1], [[1e6] * 4])
    assert items.mirror("fp16").pull([1]).max() == 65504
    assert "has clamped" in capfd.readouterr().err


def test_a_forked_child_can_read_only_a_checkpoints_mirror(tmp_path):
    output = output_of(
        python(f"""
        import os
        worker = sw.join()
        items = worker.table("items", 1)
        items.put([1], [[5]])
        worker.save({str(tmp_path)!r})
        mirrors = sw.Checkpoint({str(tmp_path)!r}).table("items").mirror("int8"), items.mirror()
        if os.fork() == 0:
            try:
                for mirror in mirrors:
                    print(mirror.pull([1]), mirror.lag, flush=True)
            except sw.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        """)
    )
    assert re.search(r"\[\[5\.\]\] inf\n.*forked process", output)


@pytest.mark.parametrize("encrypt", ["false", "true"])
def test_the_read_only_token_admits_mirrors_and_nothing_else(monkeypatch, encrypt):
    monkeypatch.setenv("SHARDWIRE_ENCRYPT", encrypt)
    with monkeypatch.context() as job:
        job.setenv("SHARDWIRE_TOKEN", "job")
        job.setenv("SHARDWIRE_READ_TOKEN", "read")
        cluster = LocalCluster(2, "tcp")
    with cluster, sw.join(scheduler=cluster.address, token="job") as trainer:
        rows = trainer.table("items", 4, init=sw.Normal()).pull(KEYS)
        for given in ({"token": "read"}, {"read_token": "read"}):
            mirror = sw.mirror("items", scheduler=cluster.address, **given)
            np.testing.assert_array_equal(mirror.pull(KEYS), rows)
        with pytest.raises(sw.Error, match="read-only"):
            sw.join(scheduler=cluster.address, token="read")
        stop = ["shardwire", "stop", "--scheduler", cluster.address, "--token", "read"]
        assert "read-only" in output_of(stop, status=1)
        with pytest.raises(sw.Error, match="tokens do not match"):
            sw.mirror("items", scheduler=cluster.address, token="other")
        with pytest.raises(sw.Error, match=r'no such table.*"items"'):
            sw.mirror("item", scheduler=cluster.address, token="read", timeout=1)


def test_the_read_only_token_must_differ_from_the_jobs():
    for token in ("", "same"):
        command = ["shardwire", "scheduler", "--read-token", "same"]
        assert "differs" in output_of(command, status=1, SHARDWIRE_TOKEN=token)


def test_it_follows_a_later_job_at_the_same_address():
    address = free_address()
    mirror = None
    for value, names in enumerate((["items"], ["takes its id", "items"])):
        with LocalCluster(1, "auto", address=address), sw.join(scheduler=address) as trainer:
            for name in names:
                trainer.table(name, 1).put([value], [[len(name)]])
            mirror = mirror or sw.mirror("items", scheduler=address)
            mirror.wait()
            assert (mirror.count(), mirror.pull([value])) == (1, len("items"))


def test_a_stopped_process_catches_up(standing_cluster):
    server = python(f"""
        mirror = sw.mirror("items", scheduler={standing_cluster!r})
        input("ready\\n")
        mirror.wait()
        print(mirror.count(), mirror.pull([299_999])[0, 0])
        """)
    with (
        sw.join(scheduler=standing_cluster) as trainer,
        subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child,
    ):
        items, keys = trainer.table("items", 1), np.arange(700_000)
        items.pull(keys)
        assert child.stdout.readline() == "ready\n"
        os.kill(child.pid, signal.SIGSTOP)
        items.add(keys, np.ones((len(keys), 1), np.float32))
        items.erase(keys[300_000:])
        os.kill(child.pid, signal.SIGCONT)
        assert child.communicate("\n")[0] == "300000 1.0\n"


def test_the_example_answers_from_what_is_being_learned(standing_cluster):
    variables = os.environ | {"SHARDWIRE_SCHEDULER": standing_cluster}
    with subprocess.Popen([sys.executable, EXAMPLE / "learn.py"], env=variables) as learner:
        try:
            answer = [
                sys.executable,
                EXAMPLE / "answer.py",
                "--after-step",
                "200",
                "--reports",
                "1",
            ]
            output = output_of(answer, SHARDWIRE_SCHEDULER=standing_cluster)
        finally:
            learner.kill()
    assert float(re.search(r"lag \d+ ms, .* (\d+)% right", output)[1]) > 60
