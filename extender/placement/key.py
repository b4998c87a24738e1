from typing import NamedTuple

from extender.model.pod import PodShape


class PlacementKey(NamedTuple):
    """All that decides where a pod may go, apart from its gang."""

    shape: PodShape
    withheld: bytes = b""
    """A bit per row: nodes that kube-scheduler withheld for reasons Berth cannot see."""
