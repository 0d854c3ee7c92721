import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwire as sw

ROWS = np.arange(8, dtype=np.float32).reshape(2, 4)


def test_live_and_saved_tables_round_trip_with_their_optimizer_state(worker, tmp_path, monkeypatch):
    monkeypatch.setattr("shardwire._parquet._BATCH_BYTES", 20_000)
    definition = {"dim": 4, "optimizer": sw.Adagrad(lr=0.5), "init": sw.Normal()}
    source = worker.table("source", **definition)
    keys = np.arange(-1500, 1500)
    gradients = source.pull(keys)
    source.update(keys, gradients)
    worker.save(tmp_path / "ckpt")
    copies = []
    for number, table in enumerate((source, sw.Checkpoint(tmp_path / "ckpt").table("source"))):
        assert table.to_parquet(tmp_path / "rows.parquet", optimizer_state=True) == len(keys)
        assert pq.ParquetFile(tmp_path / "rows.parquet").num_row_groups > 1
        copies.append(worker.table(f"copy {number}", **definition))
        assert copies[-1].put_parquet(tmp_path / "rows.parquet", optimizer_state=True) == len(keys)
    for table in (source, *copies):
        table.update(keys, gradients)
        assert (table.pull(keys) == source.pull(keys)).all()

    with pytest.raises(ValueError, match="state of Adagrad, not of Sgd"):
        other = worker.table("other", dim=4, optimizer=sw.Sgd(momentum=0.9))
        other.put_parquet(tmp_path / "rows.parquet", optimizer_state=True)
    source.to_parquet(tmp_path / "rows.parquet")
    frame = pd.read_parquet(tmp_path / "rows.parquet").sort_values("key")
    assert list(frame) == ["key", "row"]
    assert (np.stack(frame["row"]) == source.pull(keys)).all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ckpt", "rows.parquet"]


def test_files_as_other_tools_write_them_give_the_same_rows(items, tmp_path):
    def check(expected_keys, **columns):
        items.clear()
        assert items.put_parquet(tmp_path, **columns) == 2
        assert (items.pull(expected_keys) == ROWS).all()

    file = tmp_path / "part-0.parquet"
    pd.DataFrame({"key": [7, -1], "row": ROWS.astype(float).tolist()}).to_parquet(file)
    check([7, -1])
    ids = pd.Index([7, 2**64 - 1], name="id", dtype="uint64")
    pd.DataFrame(ROWS.astype(int), columns=list("abcd"), index=ids).to_parquet(file)
    check([7, -1], keys="id", rows=list("abcd"))
    skus = pd.Categorical(["sku-2", "sku-1"])
    pd.DataFrame({"sku": skus, "vector": list(ROWS.astype(np.float16))}).to_parquet(file)
    check(sw.keys_of(["sku-2", "sku-1"]), keys="sku", rows="vector")
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)
    pq.write_table(pa.table({"key": pa.array([7, -1], pa.int32()), "row": tensors}), file)
    check([7, -1])

    # Spark writes a folder of parts, some of them empty, and marker files.
    whole = pa.table({"key": [7, -1], "row": ROWS.tolist()})
    for number, part in enumerate((whole[:1], whole[:0], whole[1:])):
        pq.write_table(part, tmp_path / f"part-{number}.parquet")
    for marker in ("_SUCCESS", ".part-0.parquet.crc"):
        (tmp_path / marker).touch()
    check([7, -1])


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"id": [1], "row": [[0.0] * 4]}, r"no column 'key', only \['id', 'row'\]"),
        ({"key": [1], "row": [[0.0] * 3]}, "has 3 numbers, not 4"),
        ({"key": [1, 2], "row": [[0.0] * 3, [0.0] * 5]}, r"lists of lengths \[3, 5\]"),
        ({"key": [1, None], "row": ROWS.tolist()}, "'key' has missing values"),
        ({"key": [1], "row": [[0.0, None, 0.0, 0.0]]}, "'row' has missing values"),
        ({"key": [1.0], "row": [[0.0] * 4]}, "must be integers"),
        ({"key": [1], "row": ["[0, 0, 0, 0]"]}, "must be real numbers"),
    ],
)
def test_a_wrong_file_is_named_and_nothing_is_put(items, tmp_path, columns, words):
    pq.write_table(pa.table({"key": [7, -1], "row": ROWS.tolist()}), tmp_path / "a.parquet")
    pq.write_table(pa.table(columns), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=f"b.parquet: .*{words}"):
        items.put_parquet(tmp_path)
    assert items.count() == 0


def test_a_failed_export_leaves_the_old_file(items, tmp_path, monkeypatch):
    assert items.to_parquet(tmp_path / "rows.parquet") == 0
    assert items.put_parquet(tmp_path / "rows.parquet") == 0
    items.drop()
    with pytest.raises(sw.Error, match="dropped"):
        items.to_parquet(tmp_path / "rows.parquet")
    assert [pq.read_table(path).num_rows for path in tmp_path.iterdir()] == [0]
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match="pip install pyarrow"):
        items.to_parquet(tmp_path / "rows.parquet")
