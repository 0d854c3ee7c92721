"""Writes and reads the safetensors layout, for NumPy arrays and PyTorch tensors alike.

The `safetensors` package would be a dependency, and it cannot mix the two in one file.
"""

import json
from typing import Any

import numpy as np

from ._arrays import Array

# By the name that NumPy and PyTorch both use: the type's code, and its size in bytes.
TYPES = {
    "bool": ("BOOL", 1),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "bfloat16": ("BF16", 2),
    "complex64": ("C64", 8),
    **{f"float{8 * size}": (f"F{8 * size}", size) for size in (2, 4, 8)},
    **{f"int{8 * size}": (f"I{8 * size}", size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": (f"U{8 * size}", size) for size in (1, 2, 4, 8)},
}
_NAMES = {code: name for name, (code, _) in TYPES.items()}


def type_name(value: Any) -> str:
    dtype = value.dtype
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def _bytes_of(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return np.asarray(value, value.dtype.newbyteorder("<"), "C").reshape(-1).view(np.uint8)
    import torch

    flat = value.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    # A tensor of one element counts as contiguous with any stride, which `view` refuses.
    return np.asarray(flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy())


def write(values: dict[str, Any]) -> list[Array]:
    """Returns the file as arrays of bytes, which share memory with `values` where they can."""
    header, chunks, end = {}, [], 0
    # Wider types come first, so that each array is aligned.
    for name, value in sorted(values.items(), key=lambda item: -TYPES[type_name(item[1])][1]):
        chunks.append(_bytes_of(value))
        start, end = end, end + len(chunks[-1])
        code = TYPES[type_name(value)][0]
        header[name] = {"dtype": code, "shape": list(value.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8), *chunks]


class Reader:
    """Gives views of a file's bytes."""

    def __init__(self, file: Array) -> None:
        start = 8 + int.from_bytes(file[:8].tobytes(), "little")
        self._header = json.loads(file[8:start].tobytes())
        self._data = file[start:]

    def _find(self, name: str) -> tuple[Array, str, list[int]]:
        entry = self._header[name]
        start, end = entry["data_offsets"]
        return self._data[start:end], _NAMES[entry["dtype"]], entry["shape"]

    def array(self, name: str) -> Array:
        data, dtype, shape = self._find(name)
        return data.view(dtype).reshape(shape)

    def tensor(self, name: str) -> Any:
        import torch

        data, dtype, shape = self._find(name)
        if not len(data):
            return torch.empty(0, dtype=getattr(torch, dtype)).reshape(shape)
        return torch.from_numpy(data).view(getattr(torch, dtype)).reshape(shape)
