"""An array of any type, shape or layout gives the right result or a clear error."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import shardwire as sw

KEYS = np.array([5, -1, 3])
ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)


def unaligned(array):
    return np.frombuffer(bytearray(1) + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "keys",
    [
        [5, -1, 3],
        [5, 2**64 - 1, 3],
        KEYS.astype(np.int8),
        KEYS.astype(np.uint64),
        KEYS.astype(">i8"),
        KEYS.astype(object),
        np.repeat(KEYS, 2)[::2],
        unaligned(KEYS),
        torch.tensor([5, -1, 3], dtype=torch.int32),
    ],
)
def test_keys_of_any_integer_form_name_the_same_rows(items, keys):
    items.put(KEYS, ROWS)
    assert_array_equal(items.pull(keys), ROWS)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS.tolist(),
        ROWS.astype(np.float64),
        ROWS.astype(">f4"),
        np.asfortranarray(ROWS),
        unaligned(ROWS),
        torch.tensor(ROWS, requires_grad=True),
        torch.tensor(ROWS).bfloat16(),
        torch.tensor(ROWS).T.contiguous().T,
    ],
)
def test_rows_of_any_real_form_are_stored_alike(items, rows):
    items.put(KEYS, rows)
    assert_array_equal(items.pull(KEYS), ROWS)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3), (64, 100)])
def test_rows_have_the_shape_of_the_keys(items, shape):
    assert items.pull(np.zeros(shape, int)).shape == (*shape, 4)


def test_a_result_goes_straight_into_a_tensor(items):
    items.put(KEYS, ROWS)
    out = torch.empty(3, 4)
    assert items.pull(KEYS, out=out).ctypes.data == out.data_ptr()
    assert_array_equal(out, ROWS)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: t.pull(np.ones(3)), TypeError, "integers, not float64"),
        (lambda t: t.pull([1, 2.5]), TypeError, "integers, not float"),
        (lambda t: t.pull(np.ones(3, bool)), TypeError, "integers, not bool"),
        (lambda t: t.pull("abc"), TypeError, "integers"),
        (lambda t: t.pull(None), TypeError, "integers, not NoneType"),
        (lambda t: t.pull([2**64]), ValueError, "64 bits"),
        (lambda t: t.pull(torch.tensor([1], device="meta")), TypeError, "on the CPU"),
        (lambda t: t.pull(KEYS, out=np.empty((3, 4))), TypeError, "float32, not float64"),
        (lambda t: t.pull(KEYS, out=ROWS.tolist()), TypeError, "an array or a tensor"),
        (lambda t: t.pull(KEYS, out=np.asfortranarray(ROWS)), ValueError, "contiguous"),
        (lambda t: t.pull(KEYS, out=np.broadcast_to(ROWS, (3, 4))), ValueError, "writable"),
        (lambda t: t.pull(KEYS, found=np.empty(2, bool)), ValueError, r"shape \(3,\)"),
        (lambda t: t.pull(KEYS, wire="fp8"), ValueError, "float32, bf16"),
        (lambda t: t.put(KEYS, ROWS.T), ValueError, r"\(3, 4\), not \(4, 3\)"),
        (lambda t: t.put(KEYS, ROWS + 0j), TypeError, "real numbers"),
        (lambda t: t.pull_bags(KEYS), TypeError, "Bags"),
        (lambda t: t.pull_bags(sw.Bags(KEYS, [0, -1])), sw.Error, "offset"),
        (lambda t: t.pull_bags(sw.Bags(KEYS, [0], [1])), ValueError, "weights"),
    ],
)
def test_what_cannot_be_used_is_named_and_changes_nothing(items, call, error, words):
    with pytest.raises(error, match=words):
        call(items)
    assert items.count() == 0
