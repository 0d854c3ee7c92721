import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardwire as sw

# tests/storage/schema/keys_test.cpp expects the same of C++.
TEXTS = ["", "sku-1", "Am\u00e9lie \U0001f600", "x" * 300]
KEYS = [0x2D06800538D394C2, 0xDE7C83FA11A4BFB7, 0xC37C276BA5846716, 0xA5D1B4607DC83554]
UTF8 = [text.encode() for text in TEXTS]


@pytest.mark.parametrize(
    "texts",
    [
        TEXTS,
        UTF8,
        tuple(TEXTS),
        dict.fromkeys(TEXTS).keys(),
        np.array(TEXTS),
        np.array(TEXTS, ">U300"),
        np.array(TEXTS, object),
        np.array(UTF8),
        np.repeat(TEXTS, 2)[::2],
        pa.array(TEXTS),
        pa.array(["before", *TEXTS, "after"])[1:-1],
        pa.array(["before", *TEXTS], pa.large_string())[1:],
        pa.array(UTF8, pa.large_binary()),
        pa.array(TEXTS, pa.string_view()),
        pa.array(TEXTS).dictionary_encode(),
        pa.chunked_array([TEXTS[:1], [], TEXTS[1:]], pa.string()),
        pd.Series(TEXTS, index=[9, 8, 7, 6]),
        pd.Series(TEXTS, dtype=object),
        pd.Series(TEXTS, dtype="category"),
        pd.Series(TEXTS, dtype="string[pyarrow]"),
        pd.Index(TEXTS),
    ],
    ids=lambda texts: type(texts).__name__,
)
def test_every_container_gives_the_keys_of_cpp(texts):
    keys = sw.keys_of(texts)
    assert keys.dtype == np.int64
    assert keys.view(np.uint64).tolist() == KEYS


def test_keys_have_the_shape_of_the_texts():
    expected = sw.keys_of(TEXTS).reshape(2, 2)
    assert (sw.keys_of([TEXTS[:2], TEXTS[2:]]) == expected).all()
    assert (sw.keys_of(np.array(TEXTS).reshape(2, 2).T) == expected.T).all()
    assert sw.keys_of("sku-1") == expected[0, 1]
    for nothing in ([], np.array([], str), pa.array([], pa.string())):
        assert sw.keys_of(nothing).shape == (0,)


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["a", None], "number 1 is None"),
        ([7, "a"], "number 0 is 7"),
        ([["a"], ["b", "c"]], "number 0 is"),
        (np.arange(3), "number 0 is 0"),
        (pd.Series(["a", float("nan")], dtype=object), "number 1 is nan"),
        (pa.array(["a", None]), "1 are null"),
        (pa.array([1, 2]), "not int64"),
        (pa.array([["a"]]), "not list"),
        ({"a", "b"}, "must have an order"),
    ],
)
def test_what_is_not_text_is_refused(texts, words):
    with pytest.raises(TypeError, match=words):
        sw.keys_of(texts)
