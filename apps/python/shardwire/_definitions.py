"""The parts of a table's definition. Fields match those of the C++ structs, in the same order.

In the formulas, w is a row and g the sum of its gradients in one update.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Sgd:
    """g += weight_decay * w;  m = momentum * m + g;  w -= lr * m"""

    lr: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adagrad:
    """s += g * g;  w -= lr * g / (sqrt(s) + eps)"""

    lr: float = 0.01
    eps: float = 1e-10
    initial_accumulator: float = 0.0


@dataclass(frozen=True)
class RowWiseAdagrad:
    """Adagrad with one accumulator for the whole row: s += mean(g * g)"""

    lr: float = 0.01
    eps: float = 1e-10
    initial_accumulator: float = 0.0


@dataclass(frozen=True)
class Adam:
    """Like `torch.optim.SparseAdam`: an update changes only the rows of its keys."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


@dataclass(frozen=True)
class CustomOptimizer:
    """An optimizer that your own server program has registered under `name`."""

    name: str
    lr: float = 0.01
    state_width: int = 0
    parameters: Sequence[float] = ()


@dataclass(frozen=True)
class Zeros:
    """New rows are zeros."""


@dataclass(frozen=True)
class Constant:
    """New rows are filled with `value`."""

    value: float = 0.0


@dataclass(frozen=True)
class Uniform:
    """New rows are drawn uniformly between `low` and `high`."""

    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Normal:
    """New rows are drawn from a normal distribution."""

    mean: float = 0.0
    std: float = 1.0


@dataclass(frozen=True)
class ByHash:
    """Hashes keys, which spreads any set of keys evenly over the shards."""


@dataclass(frozen=True)
class ByModulo:
    """Assigns consecutive keys to the shards round-robin."""


@dataclass(frozen=True)
class ByRange:
    """Gives each shard a subrange of [first, last]. Keys count as unsigned: -1 is 2**64 - 1."""

    first: int = 0
    last: int = 2**64 - 1


Optimizer = Sgd | Adagrad | RowWiseAdagrad | Adam | CustomOptimizer
Initializer = Zeros | Constant | Uniform | Normal
Routing = ByHash | ByModulo | ByRange
Storage = Literal["memory", "files"]
Consistency = Literal["asynchronous", "synchronous"]


@dataclass(frozen=True)
class TableDefinition:
    """Everything about a table that its workers must agree on. See `Worker.table`."""

    name: str
    dim: int
    optimizer: Optimizer
    init: Initializer
    seed: int
    routing: Routing
    max_rows_per_shard: int
    storage: Storage
    consistency: Consistency
