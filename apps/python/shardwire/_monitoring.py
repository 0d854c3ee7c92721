"""Events and statistics.

The fields are the C++ structs', in their order. Times are seconds, and a `status` is an `error`.
"""

from dataclasses import dataclass
from typing import Literal

from ._error import Error

Role = Literal["scheduler", "server", "worker"]


@dataclass(frozen=True)
class NodeId:
    """A node, or one shard of a server."""

    role: Role
    rank: int
    shard: int


@dataclass(frozen=True)
class NodeJoined:
    """A worker that joins hears first of all nodes that are there."""

    node: NodeId


@dataclass(frozen=True)
class NodeLeft:
    """There is a cause if it died."""

    node: NodeId
    cause: Error | None


@dataclass(frozen=True)
class NodeSuspected:
    """Its link to the scheduler has broken, or it has been silent for half of `dead_after`."""

    node: NodeId
    cause: Error


@dataclass(frozen=True)
class BarrierEntered:
    """A node has come to a barrier."""

    name: str
    node: NodeId


@dataclass(frozen=True)
class BarrierReleased:
    """A generation of a barrier has ended, well unless there is an error."""

    name: str
    error: Error | None


@dataclass(frozen=True)
class CheckpointSaved:
    """A generation is whole, and can be loaded."""

    folder: str
    generation: int


@dataclass(frozen=True)
class LinkUp:
    """This node has a new link to that peer."""

    peer: str


@dataclass(frozen=True)
class LinkDown:
    """A link of this node has closed. There is a cause if it broke."""

    peer: str
    cause: Error | None


@dataclass(frozen=True)
class CallFinished:
    """`call` is the method, such as "pull", and `target` its table, if any."""

    id: int
    call: str
    target: str
    latency: float
    bytes: int
    error: Error | None


@dataclass(frozen=True)
class CallStatistics:
    """A worker's ended calls of one kind. `time` is the sum of their latencies."""

    call: str
    target: str
    count: int
    failures: int
    bytes: int
    time: float


@dataclass(frozen=True)
class BrokerCounters:
    """`copied_bytes` are of keys and rows that went through a link's buffers or the kernel's."""

    frames: int
    copied_bytes: int
    work_requests: int
    registrations: int


@dataclass(frozen=True)
class Statistics:
    """What a worker has done so far. Brokers go by "tcp", "shm" and "rdma"."""

    calls: tuple[CallStatistics, ...]
    brokers: dict[str, BrokerCounters]
    retries: int
    dropped_events: int
