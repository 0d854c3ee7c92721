"""Sharded embedding tables, collectives and barriers for distributed training.

Start with `join`. The PyTorch modules are in `shardwire.torch`.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _core
from ._arrays import Bags
from ._checkpoint import Checkpoint, SavedTable
from ._definitions import (
    Adagrad,
    Adam,
    AdamW,
    ByHash,
    ByModulo,
    ByRange,
    Constant,
    CustomOptimizer,
    Ftrl,
    Idle,
    LeastFrequent,
    LeastRecent,
    MinCount,
    Normal,
    RowWiseAdagrad,
    RowWiseAdam,
    Sgd,
    TableDefinition,
    Uniform,
    Zeros,
)
from ._error import Error
from ._group import Group
from ._keys import keys_of
from ._mirror import Mirror, mirror
from ._monitoring import (
    BarrierEntered,
    BarrierReleased,
    BrokerCounters,
    CallFinished,
    CallStatistics,
    CheckpointSaved,
    LinkDown,
    LinkUp,
    NodeId,
    NodeJoined,
    NodeLeft,
    NodeSuspected,
    ShardFailedOver,
    Statistics,
)
from ._rpc import Rpc
from ._saves import Loaded
from ._table import Table
from ._worker import Worker, join

__version__ = _core.version

__all__ = [
    "Adagrad",
    "Adam",
    "AdamW",
    "Bags",
    "BarrierEntered",
    "BarrierReleased",
    "BrokerCounters",
    "ByHash",
    "ByModulo",
    "ByRange",
    "CallFinished",
    "CallStatistics",
    "Checkpoint",
    "CheckpointSaved",
    "Constant",
    "CustomOptimizer",
    "Error",
    "Ftrl",
    "Group",
    "Idle",
    "LeastFrequent",
    "LeastRecent",
    "LinkDown",
    "LinkUp",
    "Loaded",
    "MinCount",
    "Mirror",
    "NodeId",
    "NodeJoined",
    "NodeLeft",
    "NodeSuspected",
    "Normal",
    "RowWiseAdagrad",
    "RowWiseAdam",
    "Rpc",
    "SavedTable",
    "Sgd",
    "ShardFailedOver",
    "Statistics",
    "Table",
    "TableDefinition",
    "Uniform",
    "Worker",
    "Zeros",
    "join",
    "keys_of",
    "mirror",
]

for _name in __all__:  # Make pickles refer to the public module, not the private ones.
    globals()[_name].__module__ = __name__

if not _TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> _ModuleType:
        """Imports `sw.torch` or `sw.ray` on first use."""
        if name in ("ray", "torch"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
