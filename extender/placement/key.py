"""What makes two pods interchangeable for the planner."""

from typing import NamedTuple

from extender.model.pod import PodShape


class PlacementKey(NamedTuple):
    """All that decides where a pod may go, apart from its gang."""

    shape: PodShape
    withheld: bytes = b""
    """A `node_set` to keep off, such as the nodes that kube-scheduler does not offer."""
