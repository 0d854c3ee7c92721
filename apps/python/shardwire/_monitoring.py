"""Events and statistics.

Fields match the C++ structs, in order. Times are in seconds, and `status` is called `error` here.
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
    """A node has joined. A new worker first gets this event for every node already in the job."""

    node: NodeId


@dataclass(frozen=True)
class NodeLeft:
    """A node has left the job. `cause` is set if it died."""

    node: NodeId
    cause: Error | None


@dataclass(frozen=True)
class NodeSuspected:
    """A node's link to the scheduler has broken, or it was silent for half of `dead_after`."""

    node: NodeId
    cause: Error


@dataclass(frozen=True)
class BarrierEntered:
    """A node has entered a barrier."""

    name: str
    node: NodeId


@dataclass(frozen=True)
class BarrierReleased:
    """A round of a barrier has ended. `error` is None if it succeeded."""

    name: str
    error: Error | None


@dataclass(frozen=True)
class CheckpointSaved:
    """A checkpoint generation is complete, and can be loaded."""

    folder: str
    generation: int


@dataclass(frozen=True)
class ShardFailedOver:
    """A server has taken over a shard from `node`. `cause` is `data_lost` if all copies died."""

    node: NodeId
    cause: Error
    shard: NodeId
    new_server: int


@dataclass(frozen=True)
class LinkUp:
    """This node has a new link to `peer`."""

    peer: str


@dataclass(frozen=True)
class LinkDown:
    """A link of this node has closed. `cause` is set if it broke."""

    peer: str
    cause: Error | None


@dataclass(frozen=True)
class CallFinished:
    """A call has ended. `call` is the method, such as "pull", and `target` its table, if any."""

    id: int
    call: str
    target: str
    latency: float
    bytes: int
    error: Error | None


@dataclass(frozen=True)
class CallStatistics:
    """Totals for a worker's finished calls of one kind. `time` is the sum of their latencies."""

    call: str
    target: str
    count: int
    failures: int
    bytes: int
    time: float


@dataclass(frozen=True)
class BrokerCounters:
    """A broker's totals. `copied_bytes` counts keys and rows copied via link or kernel buffers."""

    frames: int
    copied_bytes: int
    work_requests: int
    registrations: int


@dataclass(frozen=True)
class Statistics:
    """A worker's totals so far. The keys of `brokers` are "tcp", "shm" and "rdma"."""

    calls: tuple[CallStatistics, ...]
    brokers: dict[str, BrokerCounters]
    retries: int
    dropped_events: int
