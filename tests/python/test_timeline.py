"""The timeline setting, and the names of calls in PyTorch's profiler."""

import itertools
import json
import signal
import subprocess
from collections import defaultdict

import numpy as np
import pytest
import torch

import shardwire as sw
import shardwire.torch
from programs import await_that, output_of, python

ODD_NAME = 'a"b\\c\n</script>é'


def calls_in(file):
    """Each call's slice, with the slices inside it as its "phases"."""
    calls = []
    for event in json.loads(file.read_text()):
        if event.get("cat") == "call":
            calls.append(event | {"phases": []})
        elif event["ph"] == "X":
            calls[-1]["phases"].append(event)
    return calls


def end_of(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_each_worker_writes_its_calls_with_their_phases(tmp_path, transport):
    program = python(f"""
        import numpy as np
        with sw.join() as worker:
            table = worker.table("items", dim=8)
            for rpc in [table.pull_async(np.arange(50_000)) for _ in range(5)]:
                rpc.wait()
            worker.table({ODD_NAME!r}, dim=1).count()
            worker.barrier("b")
            worker.world.all_reduce(np.ones(4, np.float32))
    """)
    flags = ["--workers", "2", "--transport", transport, "--timeline", tmp_path / "new"]
    output_of(["shardwire", "run", *flags, "--", *program])
    files = sorted((tmp_path / "new").iterdir())
    assert [file.name.split(".")[0] for file in files] == ["worker-0", "worker-1"]

    calls = calls_in(files[1])
    phases = {call["name"]: [each["name"] for each in call["phases"]] for call in calls}
    queue, out, on_shard, back = phases['pull from table "items"']
    assert (queue, out, back) == ("queue", "wire", "wire")
    assert on_shard.startswith("on server 0")
    assert phases['barrier "b"'][2].startswith("on the scheduler")
    assert phases["all_reduce"] == ["queue", "exchange"]
    assert any("</script>é" in name for name in phases)

    tracks = defaultdict(list)
    for call in calls:
        tracks[call["tid"]].append(call)
        starts = [phase["ts"] for phase in call["phases"]]
        assert starts == [call["ts"], *map(end_of, call["phases"])][: len(starts)]
        assert all(end_of(phase) <= end_of(call) for phase in call["phases"])
    for track in tracks.values():
        assert all(end_of(a) <= b["ts"] for a, b in itertools.pairwise(track))


def test_a_failed_call_shows_why(tmp_path):
    with sw.join(timeline=tmp_path) as worker:
        table = worker.table("items", dim=1, max_rows_per_shard=1)
        with pytest.raises(sw.Error):
            table.pull([1, 2])
    (file,) = tmp_path.iterdir()
    (pull,) = (call for call in calls_in(file) if call["name"].startswith("pull"))
    assert "max_rows_per_shard" in pull["args"]["status"]


def test_a_killed_worker_leaves_the_calls_that_had_ended(tmp_path):
    source = f"""
        worker = sw.join(timeline={str(tmp_path)!r})
        worker.table("items", dim=1).pull([1])
        input()
    """
    with subprocess.Popen(python(source), stdin=subprocess.PIPE) as process:
        await_that(
            "it is written", lambda: any("pull" in f.read_text() for f in tmp_path.iterdir())
        )
        process.send_signal(signal.SIGKILL)
    (file,) = tmp_path.iterdir()
    assert any(event["name"].startswith("pull") for event in json.loads(file.read_text() + "]"))


@pytest.mark.parametrize("path", ["file", "file/below"])
def test_a_folder_that_cannot_be_written_is_refused_before_joining(tmp_path, path):
    (tmp_path / "file").touch()
    with pytest.raises(sw.Error, match=r"^system_error: timeline: cannot"):
        sw.join(timeline=tmp_path / path)


def test_pytorchs_profiler_names_the_calls():
    with sw.join() as worker:
        model = torch.nn.Sequential(torch.nn.EmbeddingBag(100, 4), torch.nn.Linear(4, 1))
        model = sw.torch.shard(model, worker, optimizer=sw.Sgd(lr=0.1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with torch.profiler.profile() as profile:
            model(torch.tensor([[1, 2]])).sum().backward()
            optimizer.step()
            model[0].table.pull([1])
            worker.world.all_reduce_async(np.ones(4, np.float32)).wait()
    names = {event.name.removeprefix("shardwire::") for event in profile.events()}
    assert names >= {"lookup", "update", "pull", "all_reduce_async", "wait"}
