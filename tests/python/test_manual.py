"""The manual's Python runs as it stands, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

from programs import output_of, torchrun

ROOT = Path(__file__).parents[2]


def script_from(page, folder):
    script = folder / "train.py"
    script.write_text("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    return [sys.executable, script]


def test_the_readme_runs(tmp_path):
    script = script_from(ROOT / "README.md", tmp_path)
    output = output_of(["shardwire", "run", "--servers", "2", "--workers", "2", "--", *script])
    assert output.count("] 3 rows") == 2


@pytest.mark.parametrize("page", ["memory", "python", "pytorch", "serving", "torchrec"])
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
