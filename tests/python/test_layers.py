"""Each folder includes only those before it, and users see only the public headers."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["proto", "storage", "transport", "actors", "apps", "tests"]
# The order inside the two large layers. Each also has its public headers, in include/.
FOLDERS = {
    "storage": ["memory", "schema", "kernels", "table", "checkpoint"],
    "actors": [
        *("config", "protocol", "actor", "monitor", "runtime", "service", "shard", "scheduler"),
        *("node", "call", "collective", "mirror", "worker", "requests", "api", "testing"),
    ],
}
# How a dependency's headers start, and the folders that may use it.
DEPENDENCIES = {
    "caf/": ("actors/actor/", "actors/include/shardwire/caf.hpp", "apps/caf_host/"),
    "boost/": ("transport/", "actors/testing/"),
    "infiniband/": ("transport/rdma/",),
    "rdma/": ("transport/rdma/",),
    "curl/": ("storage/checkpoint/s3/",),
    "rapidxml/": ("storage/checkpoint/s3/",),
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
    candidates = (folder / name for folder in folders)
    return next((path.resolve() for path in candidates if path.is_file()), None)


def objection(source, target):
    """Why the file `source` may not include `target`, or None. Both are relative to the root."""
    layer, folder = source.parts[:2]
    target_layer, target_folder = target.parts[:2]
    if LAYERS.index(target_layer) > LAYERS.index(layer):
        return "of a later layer"
    if target_folder == "include":
        return None
    if folder == "include" or (layer == "apps" and target_layer != "apps"):
        return "which is private"
    order = FOLDERS.get(layer)
    if order and layer == target_layer and order.index(target_folder) > order.index(folder):
        return "of a later folder"
    return None


def breaches(file, names):
    path = file.relative_to(ROOT)
    is_test = path.parts[0] == "tests"
    for name in names:
        target = resolve(name, file)
        if reason := target and objection(path, target.relative_to(ROOT)):
            yield f"{path} includes {name}, {reason}"
        for start, users in DEPENDENCIES.items():
            if name.startswith(start) and not is_test and not str(path).startswith(users):
                yield f"{path} includes {name}, which is not for it"


def test_includes_follow_the_layers():
    files = [file for layer in LAYERS for file in (ROOT / layer).rglob("*.[ch]pp")]
    assert len(files) > 100
    assert [breach for file in files for breach in breaches(file, includes(file))] == []


@pytest.mark.parametrize("layer", FOLDERS)
def test_every_file_is_in_a_listed_folder_that_the_manual_describes(layer):
    found = {path.name for path in (ROOT / layer).iterdir()}
    assert found == {*FOLDERS[layer], "include", "CMakeLists.txt"}
    assert {path.name for path in (ROOT / "tests" / layer).iterdir() if path.is_dir()} <= found
    manual = (ROOT / "docs/architecture.md").read_text()
    assert re.findall(rf"^\| `{layer}/(\w+)/` \|", manual, re.MULTILINE) == FOLDERS[layer]


@pytest.mark.parametrize(
    ("file", "name", "reason"),
    [
        ("storage/table/row_table.cpp", "shardwire/worker.hpp", "later layer"),
        ("storage/table/row_table.cpp", "thread", "not for it"),
        ("storage/memory/arena.cpp", "storage/table/row_table.hpp", "later folder"),
        ("transport/loop.cpp", "../actors/node/node.hpp", "later layer"),
        ("actors/call/call.cpp", "actors/worker/session.hpp", "later folder"),
        ("apps/command/top.cpp", "actors/node/node.hpp", "private"),
        ("actors/include/shardwire/node.hpp", "storage/table/row_table.hpp", "private"),
    ],
)
def test_a_breach_is_noticed(file, name, reason):
    (breach,) = breaches(ROOT / file, [name])
    assert reason in breach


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
