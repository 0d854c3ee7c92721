"""Turns text ids into keys."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core

Keys = NDArray[np.int64]


def keys_of(texts: Any) -> Keys:
    """Hashes text ids to int64 keys of the same shape, with XXH3 of their UTF-8 bytes.

    `texts` holds str or bytes, in a list, a NumPy array, an Arrow array or a pandas column. A
    missing id is an error. The keys are those of `keys_of` in C++, and never change.

        table.pull(sw.keys_of(["sku-1", "sku-2"]))
    """
    if isinstance(texts, list) and (not texts or isinstance(texts[0], str | bytes)):
        return _from_list(texts)
    arrow = sys.modules.get("pyarrow")
    column = getattr(texts, "array", None)  # A pandas column keeps its strings in this.
    if arrow and getattr(getattr(column, "dtype", None), "storage", None) == "pyarrow":
        texts = arrow.array(column)
    if arrow and isinstance(texts, arrow.Array | arrow.ChunkedArray):
        return _from_arrow(arrow, texts)
    if isinstance(texts, set | frozenset):
        raise TypeError("texts must have an order, which a set lacks")
    if hasattr(texts, "__array__"):
        array = np.asarray(texts)
    else:
        is_many = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
        array = np.array(list(texts) if is_many else texts, object)
    if array.dtype.kind != "U" or not array.dtype.isnative:
        return _from_list(array.ravel().tolist()).reshape(array.shape)
    keys = np.empty(array.shape, np.int64)
    _core.hash_code_points(np.require(array.ravel(), requirements=["C", "A"]).view(np.uint32), keys)
    return keys


def _from_list(texts: list[Any]) -> Keys:
    keys = np.empty(len(texts), np.int64)
    _core.hash_list(texts, keys)
    return keys


def _from_arrow(arrow: Any, texts: Any) -> Keys:
    if texts.null_count:
        raise TypeError(f"texts must be str or bytes, but {texts.null_count} are null")
    if isinstance(texts, arrow.ChunkedArray):
        chunks = [_from_arrow(arrow, chunk) for chunk in texts.chunks]
        return np.concatenate([np.empty(0, np.int64), *chunks])
    if arrow.types.is_dictionary(texts.type):
        return _from_arrow(arrow, texts.dictionary_decode())
    if not is_arrow_text(texts.type):
        raise TypeError(f"texts must be str or bytes, not {texts.type}")
    keys = np.empty(len(texts), np.int64)
    if len(texts):
        texts = texts.cast(arrow.large_binary())
        _, offsets, data = texts.buffers()
        starts = np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8)
        _core.hash_ranges(np.frombuffer(data or b"", np.uint8), starts, keys)
    return keys


def is_arrow_text(arrow_type: Any) -> bool:
    name = str(getattr(arrow_type, "value_type", arrow_type))  # A dictionary's values count.
    is_list = hasattr(arrow_type, "value_field")
    return not is_list and ("string" in name.split("<")[0] or "binary" in name.split("<")[0])
