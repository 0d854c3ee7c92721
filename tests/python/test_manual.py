"""The manual's Python runs as it stands, its commands exist, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

from programs import free_address, output_of, torchrun

ROOT = Path(__file__).parents[2]
GUIDES = ["memory", "python", "pytorch", "serving", "torchrec"]


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def script_from(page, folder):
    script = folder / "train.py"
    script.write_text("".join(blocks_in(page, "python")))
    return [sys.executable, script]


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_runs(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    output_of(script_from(ROOT / f"docs/{page}.md", tmp_path))
    assert (tmp_path / "ckpt/manifest").exists() == (page != "torchrec")


def test_the_back_ends_guide_runs(tmp_path):
    output_of(torchrun(script_from(ROOT / "docs/distributed.md", tmp_path)[1]))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page, *link)
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for link in re.findall(r"\w`?\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 50
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), (page.name, path)
        assert not anchor or anchor in anchors_of(target), (page.name, path, anchor)


def test_the_readmes_launchers_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script_from(ROOT / "README.md", tmp_path)
    (launchers,) = (block for block in blocks_in(ROOT / "README.md", "sh") if "torchrun" in block)
    port = free_address().split(":")[1]
    output = output_of(["sh", "-ec", launchers], PET_MASTER_PORT=port, OMP_NUM_THREADS="1")
    assert output.count("3 rows") == 1 + 2 + 2
    assert output.count("each trains dense parameters of its own") == 2 + 2


def test_no_page_has_code_that_is_not_run():
    cpp_test = (ROOT / "tests/jobs/manual_test.cpp").read_text()
    for page in ROOT.glob("docs/*.md"):
        assert not blocks_in(page, "python") or page.stem in (*GUIDES, "distributed", "ray")
        for number in range(1, len(blocks_in(page, "cpp")) + 1):
            assert f"#include <{page.stem}.{number}.inc>" in cpp_test


def test_the_commands_and_their_flags_exist():
    pages = (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    text = "".join(block for page in pages for block in blocks_in(page, "sh"))
    commands = re.findall(r"(?:^|& |-- |pem )shardwire (\w+)(.*?)(?=$| -- | #| &)", text, re.M)
    assert len(commands) > 25
    for command, rest in commands:
        known = re.findall(r"--[\w-]+", output_of(["shardwire", command, "--help"]))
        assert set(re.findall(r"--[\w-]+", rest)) <= set(known), (command, rest)
