import gzip
import re
import sys
from pathlib import Path

import pytest
import torch

import clicks
from programs import output_of, torchrun
from train_clicks import auc

SCRIPT = Path(clicks.__file__).with_name("train_clicks.py")
LINE = "\t".join(["1", "", "-1", *"3" * 11, "68fd1e64", "", *["80e26c9b"] * 24])


def test_the_changed_line_leaves_the_auc_as_it_was():
    small = ["--samples", "25600", "--batch", "256", "--rows", "1000", "--dim", "8"]
    results = []
    for command in (
        [sys.executable, SCRIPT, "--plain"],
        [sys.executable, SCRIPT],
        torchrun(SCRIPT),
    ):
        output = output_of([*command, *small], OMP_NUM_THREADS="1")
        assert "SYNTHETIC" in output
        results.append(float(re.findall(r"AUC (\S+),", output)[-1]))
    assert results[0] > 0.7
    assert results[1] == pytest.approx(results[0], abs=0.002)
    assert results[2] == pytest.approx(results[0], abs=0.02)  # Rank 0 scores only its half.


def test_auc_counts_ties_half():
    assert auc(torch.tensor([1, 0, 1, 0]), torch.tensor([0.9, 0.1, 0.5, 0.5])) == 3.5 / 4


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("clean", f"{LINE}\n{LINE}\n".encode()),
        ("windows", f"\ufeffLabel\tI1\r\n{LINE}\t\r\n\r\n{LINE}".encode()),
        ("day.gz", gzip.compress(f"{LINE}\n{LINE}\n".encode(), mtime=0)),
    ],
    ids=["clean", "windows", "gzip"],
)
def test_criteos_layout_is_read(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    (batch,) = clicks.read(tmp_path / name, 8)
    assert batch.labels.tolist() == [1, 1]
    assert batch.counts[1, :3].tolist() == pytest.approx([0, 0, 1.3862944])
    first, missing, third, fourth = batch.categories[1, :4].tolist()
    assert missing == 0 != first != third == fourth


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[2:], "expected 40 fields .* found 39"),
        (LINE.replace("\t", ","), "separated by tabs"),
        ("2" + LINE[1:], "label must be 0 or 1"),
        (LINE.replace("-1", "many"), "'many'"),
        (LINE.replace("-1", "1.576"), "whole number"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "clicks").write_text(f"{LINE}\n{line}\n")
    with pytest.raises(clicks.ClicksError, match=f"line 2: .*{cause}"):
        list(clicks.read(tmp_path / "clicks", 8))
