"""Each folder includes only those above it, and users see only what they should."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["proto", "storage", "transport", "actors", "apps", "tests"]
# How a dependency's headers start, and the folders that may use it.
DEPENDENCIES = {
    "caf/": ("actors/runtime/", "actors/include/shardwire/caf.hpp", "apps/caf_host/"),
    "boost/": ("transport/", "actors/testing/"),
    "infiniband/": ("transport/rdma/",),
    "rdma/": ("transport/rdma/",),
    "nanobind/": ("apps/python/",),
    "CLI/": ("apps/",),
    "spdlog/": ("actors/", "apps/"),
    "thread": ("transport/", "actors/", "apps/"),
    "sys/socket.h": ("transport/", "actors/", "apps/"),
}


def includes(file):
    return re.findall(r'^#include [<"](.+)[>"]', file.read_text(), re.MULTILINE)


def resolve(name, includer):
    """The project's file that an include names, if any."""
    name = name.replace(".pb.h", ".proto")
    folders = [includer.parent, ROOT, *(ROOT / layer / "include" for layer in LAYERS)]
    return next(((it / name).resolve() for it in folders if (it / name).is_file()), None)


def breaches(file, names):
    path = file.relative_to(ROOT)
    layer = path.parts[0]
    for name in names:
        if target := resolve(name, file):
            its_layer, below = target.relative_to(ROOT).parts[:2]
            if LAYERS.index(its_layer) > LAYERS.index(layer):
                yield f"{path} includes {name}, of a later layer"
            elif below != "include" and (
                path.parts[1] == "include" or (layer == "apps" and its_layer != "apps")
            ):
                yield f"{path} includes {name}, which is private"
        for start, users in DEPENDENCIES.items():
            if name.startswith(start) and layer != "tests" and not str(path).startswith(users):
                yield f"{path} includes {name}, which is not for it"


def test_includes_follow_the_layers():
    files = [file for layer in LAYERS for file in (ROOT / layer).rglob("*.[ch]pp")]
    assert len(files) > 100
    assert [it for file in files for it in breaches(file, includes(file))] == []


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("storage/table/row_table.cpp", "shardwire/worker.hpp"),
        ("storage/table/row_table.cpp", "thread"),
        ("transport/loop.cpp", "../actors/node.hpp"),
        ("apps/command/top.cpp", "actors/node/node.hpp"),
        ("actors/include/shardwire/node.hpp", "storage/table/row_table.hpp"),
    ],
)
def test_a_breach_is_noticed(file, name):
    assert list(breaches(ROOT / file, [name]))


def test_the_main_header_needs_only_the_standard_library():
    seen, foreign = set(), set()
    pending = [ROOT / "actors/include/shardwire/shardwire.hpp"]
    while pending:
        file = pending.pop()
        for name in set(includes(file)) - seen:
            seen.add(name)
            if name.startswith("shardwire/") and name.endswith(".hpp"):
                pending.append(resolve(name, file))
            elif not name.isidentifier():
                foreign.add(name)
    assert "shardwire/status.hpp" in seen
    assert foreign == set()
