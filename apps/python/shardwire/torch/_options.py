"""The choices about a table that PyTorch has no place for."""

from dataclasses import dataclass
from typing import Literal

DeepCopy = Literal["snapshot", "share"]


@dataclass
class Options:
    """See `configure`."""

    average: bool = True
    folder: str | None = None
    small_bytes: int = 256 << 20
    deepcopy: DeepCopy | None = None
