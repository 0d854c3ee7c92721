"""Converts the user's `state` to and from two parts of a checkpoint. Reading them runs no code.

docs/formats.md describes both parts.
"""

import collections
import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _safetensors
from ._arrays import Array
from ._error import Error

_STRUCTURE = "state.json"
_ARRAYS = "state.safetensors"
_PLAIN = (type(None), bool, int, str)


def pack(state: object) -> list[tuple[str, list[Array]]]:
    """Gives each part as arrays of bytes. Raises TypeError for what cannot be stored."""
    if state is None:
        return []
    packer = _Packer()
    text = np.frombuffer(json.dumps(packer.describe(state, "state")).encode(), np.uint8)
    return [(_STRUCTURE, [text]), (_ARRAYS, _safetensors.write(packer.arrays))]


class _Packer:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def describe(self, value: Any, path: str) -> Any:
        kind = type(value)
        torch = sys.modules.get("torch")
        if kind in _PLAIN:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind in (list, tuple) or (torch and kind is torch.Size):
            items = [self.describe(item, f"{path}[{i}]") for i, item in enumerate(value)]
            return items if kind is list else {"tuple": items}
        if isinstance(value, Mapping):
            return self._describe_mapping(value, path)
        if kind is bytes:
            return {"bytes": self._store(np.frombuffer(value, np.uint8), path)}
        if isinstance(value, np.str_):
            return str(value)
        if isinstance(value, np.generic):
            return {"scalar": self._store(np.asarray(value), path)}
        if kind in (np.ndarray, np.memmap):
            return {"array": self._store(value, path)}
        if torch and kind in (torch.Tensor, torch.nn.Parameter):
            if value.layout != torch.strided or value.is_meta:
                raise TypeError(f"{path} cannot be saved: it is a sparse or a meta tensor")
            return {"tensor": self._store(value, path)}
        advice = "Pass its state_dict()" if hasattr(value, "state_dict") else "Convert it"
        raise TypeError(
            f"{path} is a {kind.__name__}, which cannot be saved. {advice}: a state may hold "
            "dicts, lists, tuples, arrays, tensors, numbers, strings, bytes and None"
        )

    def _describe_mapping(self, value: Mapping[Any, Any], path: str) -> dict[str, Any]:
        pairs = [
            [self.describe(key, f"a key of {path}"), self.describe(item, f"{path}[{key!r}]")]
            for key, item in value.items()
        ]
        if isinstance(value, collections.Counter):
            return {"counter": pairs}
        if isinstance(value, collections.OrderedDict):
            # A module's `state_dict` notes the versions of its layers in this attribute.
            metadata = self.describe(getattr(value, "_metadata", None), f"{path}._metadata")
            return {"ordered_dict": [pairs, metadata]}
        return {"dict": pairs}

    def _store(self, value: Any, path: str) -> str:
        if _safetensors.type_name(value) not in _safetensors.TYPES:
            raise TypeError(
                f"{path} has the type {value.dtype}, which cannot be saved. Try tolist()"
            )
        name = path if path not in self.arrays else f"{path} {len(self.arrays)}"
        self.arrays[name] = value
        return name


def unpack(parts: Mapping[str, Array]) -> Any:
    """Gives None if nothing was saved, and bytes by name for a state that C++ saved."""
    if parts.keys() != {_STRUCTURE, _ARRAYS}:
        return {name: part.tobytes() for name, part in parts.items()} or None
    try:
        return _rebuild(
            json.loads(parts[_STRUCTURE].tobytes()), _safetensors.Reader(parts[_ARRAYS])
        )
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise Error("damaged", f"the saved state cannot be read: {error!r}") from error


def _rebuild(node: Any, arrays: _safetensors.Reader) -> Any:
    if isinstance(node, list):
        return [_rebuild(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    match kind:
        case "float":
            return float(content)
        case "tuple":
            return tuple(_rebuild(content, arrays))
        case "dict":
            return dict(_rebuild(content, arrays))
        case "counter":
            return collections.Counter(dict(_rebuild(content, arrays)))
        case "ordered_dict":
            pairs, metadata = _rebuild(content, arrays)
            ordered = collections.OrderedDict(pairs)
            if metadata is not None:
                vars(ordered)["_metadata"] = metadata
            return ordered
        case "bytes":
            return arrays.array(content).tobytes()
        case "scalar":
            return arrays.array(content)[()]
        case "array":
            return arrays.array(content)
        case "tensor":
            return arrays.tensor(content)
    raise Error("unsupported", f"the saved state holds a {kind!r}, which needs a newer Shardwire")
