"""The parts of a table's definition. Fields match those of the C++ structs, in the same order.

In the formulas, w is a row and g the sum of its gradients in one update. Each optimizer starts
with g += weight_decay * w, except for AdamW and RowWiseAdam.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Sgd:
    """m = momentum * m + g;  w -= lr * m"""

    lr: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adagrad:
    """s += g * g;  w -= lr * g / (sqrt(s) + eps)"""

    lr: float = 0.01
    eps: float = 1e-10
    initial_accumulator: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class RowWiseAdagrad:
    """Adagrad with one accumulator for the whole row: s += mean(g * g)"""

    lr: float = 0.01
    eps: float = 1e-10
    initial_accumulator: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adam:
    """Like `torch.optim.SparseAdam`: an update changes only the rows of its keys."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW:
    """Like `torch.optim.AdamW`, but an update changes and decays only the rows of its keys."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class RowWiseAdam:
    """AdamW with one second moment for the whole row, which follows mean(g * g)."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Ftrl:
    """FTRL-Proximal (McMahan et al., 2013), with `lr` as its alpha. `l1` makes rows sparse.

    A row is computed from the optimizer state, so most of a value that was put is lost at the next
    update.
    """

    lr: float = 0.05
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class CustomOptimizer:
    """An optimizer that your own server program has registered under `name`."""

    name: str
    lr: float = 0.01
    state_width: int = 0
    parameters: Sequence[float] = ()
    weight_decay: float = 0.0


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


@dataclass(frozen=True)
class MinCount:
    """Gives a key no row until the `count`th update or add that has it.

    Until then it reads as zeros, and its gradients are dropped. Such keys are counted in a sketch
    of `sketch_bytes`, 4 for each. When that is full, it forgets those not seen for longest.
    """

    count: int = 2
    sketch_bytes: int = 16 << 20


@dataclass(frozen=True)
class LeastRecent:
    """Keeps the whole table within a limit, by evicting the rows that were used least recently.

    Each shard gets an equal share of the limit, under every policy.
    """

    max_rows: int = 0
    max_bytes: int = 0


@dataclass(frozen=True)
class LeastFrequent:
    """Keeps the whole table within a limit, by evicting the rows that were updated least often."""

    max_rows: int = 0
    max_bytes: int = 0


@dataclass(frozen=True)
class Idle:
    """Evicts rows that were not used for more than `steps` or `seconds`, whichever comes first.

    With a limit, it also evicts the rows that were idle longest.
    """

    steps: int = 0
    seconds: float = 0.0
    max_rows: int = 0
    max_bytes: int = 0


Optimizer = Sgd | Adagrad | RowWiseAdagrad | Adam | AdamW | RowWiseAdam | Ftrl | CustomOptimizer
Eviction = LeastRecent | LeastFrequent | Idle
Dtype = Literal["float32", "bf16", "fp16"]
StateDtype = Literal["float32", "bf16"]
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
    dtype: Dtype = "float32"
    state_dtype: StateDtype = "float32"
    admit: MinCount | None = None
    evict: Eviction | None = None
