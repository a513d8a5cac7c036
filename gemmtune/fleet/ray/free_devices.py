"""Tracks which devices of which nodes still lack an actor."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Node:
    """This is one living node of the cluster, with the number of devices that Ray counts there."""

    id: str
    name: str  # never the same for two nodes, even on one machine
    devices: int


@dataclass(frozen=True)
class NodeDevice:
    """This is one of a node's devices, and which attempt to put an actor on it is next."""

    node: Node
    number: int
    attempt: int = 1


def living_nodes(table: Iterable[Mapping[str, Any]], resource: str) -> list[Node]:
    """Returns the living nodes in the table of `ray.nodes()`. `resource` is "GPU" or "CPU"."""
    nodes = []
    for row in table:
        if row["Alive"]:
            is_named = row["NodeName"] not in ("", row["NodeManagerAddress"])
            name = f"{row['NodeName' if is_named else 'NodeManagerHostname']}/{row['NodeID'][:8]}"
            nodes.append(Node(row["NodeID"], name, int(row["Resources"].get(resource, 0))))
    return nodes


class FreeDevices:
    """This is the queue of devices that wait for an actor."""

    def __init__(self) -> None:
        self._queue: deque[NodeDevice] = deque()
        self._seen: set[Node] = set()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def update(self, living: list[Node]) -> None:
        """Adds the devices of new nodes, and drops those of nodes that have gone."""
        alive = set(living)
        self._queue = deque(each for each in self._queue if each.node in alive)
        for node in living:
            if node not in self._seen:
                self._queue += (NodeDevice(node, number) for number in range(node.devices))
        self._seen |= alive

    def take(self) -> NodeDevice:
        return self._queue.popleft()

    def put_back(self, node_device: NodeDevice) -> None:
        self._queue.append(node_device)

    def retry(self, node_device: NodeDevice) -> bool:
        """Queues a device for another attempt if it has one left, and says whether it had."""
        if node_device.attempt < MAX_ATTEMPTS:
            self.put_back(replace(node_device, attempt=node_device.attempt + 1))
        return node_device.attempt < MAX_ATTEMPTS
