"""Validates users' arrays and converts them to the flat, typed memory that `_core` assumes.

Inputs are copied only if their type or layout needs it. Outputs never are.
"""

import operator
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Rows = NDArray[np.float32]
Shape = tuple[int, ...]
Wire = Literal["float32", "bf16"]
Batch = tuple[Array, Array | None, Array | None, str]

_FOR_TEXT = ". Hash text ids with shardwire.keys_of"


@dataclass(frozen=True, eq=False)
class Bags:
    """Groups of keys. Each bag pools its weighted rows into one vector, by sum or mean.

    `offsets` holds each bag's start index in `keys`. The last bag runs to the end of `keys`, and an
    empty bag gives zeros. `weights` has one weight per key.
    """

    keys: ArrayLike
    offsets: ArrayLike
    weights: ArrayLike | None = None
    pooling: Literal["sum", "mean"] = "sum"


def _tensor(given: Any, name: str) -> Any:
    """Returns `given` detached from autograd if it is a tensor, else None."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return None
    if given.device.type != "cpu":
        raise TypeError(f"{name} must be on the CPU, not on {given.device}")
    return given.detach()


def _is_bfloat16(tensor: Any) -> bool:
    return tensor.dtype is sys.modules["torch"].bfloat16


def _to_read(given: ArrayLike, name: str) -> Array:
    if type(given) is np.ndarray:
        return given
    tensor = _tensor(given, name)
    if tensor is None:
        return np.asarray(given)
    return np.asarray((tensor.float() if _is_bfloat16(tensor) else tensor).numpy())


def _packed(array: Array, dtype: Any) -> Array:
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def _as_signed(key: Any, name: str) -> int:
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        advice = _FOR_TEXT if isinstance(key, str) else ""
        raise TypeError(f"{name} must be integers, not {type(key).__name__}{advice}")
    number = operator.index(key)
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"{name} must fit in 64 bits, and {number} does not")
    return number - 2**64 if number >= 2**63 else number


def count(given: Any, name: str) -> int:
    if not hasattr(given, "__index__") or not 0 <= operator.index(given) < 2**63:
        raise TypeError(f"{name} must be a whole number that is not negative, not {given!r}")
    return operator.index(given)


def integers(given: ArrayLike, name: str = "keys") -> NDArray[np.int64]:
    """Converts integers of any shape to int64. -1 and 2**64 - 1 are the same key."""
    array = _to_read(given, name)
    kind = array.dtype.kind
    if kind == "i" or array.size == 0:
        return _packed(array, np.int64)
    if kind == "u":
        return _packed(array, np.uint64).view(np.int64)
    if kind != "O" and not isinstance(given, list | tuple):
        raise TypeError(f"{name} must be integers, not {array.dtype}{_FOR_TEXT * (kind in 'SU')}")
    # NumPy converts a list to floats if it mixes small integers with integers past 2**63.
    exact = [_as_signed(key, name) for key in np.array(given, object).flat]
    return np.array(exact, np.int64).reshape(array.shape)


def _check_shape(array: Array, shape: Shape, name: str) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")


def floats(given: ArrayLike, shape: Shape, name: str) -> Rows:
    array = _to_read(given, name)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    if array.size == 0 and 0 in shape:
        array = array.reshape(shape)
    _check_shape(array, shape, name)
    return _packed(array, np.float32)


def elements(given: ArrayLike, name: str, *, written: bool) -> tuple[Array, str]:
    """Returns an array, tensor or buffer as an array of the same type, and that type's name."""
    tensor = _tensor(given, name)
    if tensor is not None and _is_bfloat16(tensor):
        bits = tensor.view(sys.modules["torch"].int16)
        return elements(bits, name, written=written)[0], "bfloat16"
    if tensor is not None:
        array = tensor.numpy()
    elif isinstance(given, bytes | bytearray | memoryview):
        array = np.asarray(memoryview(given))
    elif isinstance(given, np.ndarray) or not written:
        array = np.asarray(given)
    else:
        raise TypeError(f"{name} must be an array or a tensor, not {type(given).__name__}")
    if array.dtype.kind not in "fiub" or not array.dtype.isnative:
        raise TypeError(f"{name} cannot be of type {array.dtype}")
    if not written:
        array = _packed(array, array.dtype)
    elif not array.flags.carray:
        raise ValueError(f"{name} is written in place, so must be writable, aligned and contiguous")
    return array, array.dtype.name


def output(given: ArrayLike | None, shape: Shape, name: str, *types: str) -> Array:
    """Checks that `given` has `shape` and one of `types`. Allocates an array if it is None."""
    if given is None:
        return np.empty(shape, types[0])
    array, type_name = elements(given, name, written=True)
    if type_name not in types:
        raise TypeError(f"{name} must be of type {' or '.join(types)}, not {type_name}")
    _check_shape(array, shape, name)
    return array


def found_flags(given: ArrayLike | None, shape: Shape) -> Array | None:
    return None if given is None else output(given, shape, "found", "bool", "uint8")


def batch(given: ArrayLike | Bags, dim: int) -> tuple[Batch, Shape]:
    """Converts keys or bags for `_core`, and also returns the shape of their rows."""
    if not isinstance(given, Bags):
        keys = integers(given)
        return (keys, None, None, "sum"), (*keys.shape, dim)
    keys, offsets = integers(given.keys), integers(given.offsets, "offsets")
    if keys.ndim != 1 or offsets.ndim != 1:
        raise ValueError(
            f"the keys and offsets of bags must be flat, not {keys.shape} and {offsets.shape}"
        )
    weights = None if given.weights is None else floats(given.weights, keys.shape, "weights")
    return (keys, offsets, weights, given.pooling), (len(offsets), dim)


def bags(given: Bags, dim: int) -> tuple[Batch, Shape]:
    """As `batch`, for a call that takes only bags."""
    if not isinstance(given, Bags):
        raise TypeError(f"bags must be shardwire.Bags, not {type(given).__name__}")
    return batch(given, dim)
