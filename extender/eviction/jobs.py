"""The members that room is sought for, and the domains that they must share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.model.gang import Locality
from extender.model.pod import Pod
from extender.placement.cohorts import Company, Shape
from extender.placement.planner import Planner

GHOST_PREFIX = "for/"


class Job:
    def __init__(self, members: Sequence[tuple[Pod, Shape]], company: Company) -> None:
        self.members = members
        self.company = company
        self.pods = [pod for pod, _ in members]
        self._counts = Counter(shape for _, shape in members)
        self._examples = {shape: pod for pod, shape in members}
        self._sizes = Counter((shape, one) for pod, shape in members for one in _required(pod))
        sizes = Counter(locality for pod in self.pods for locality in _required(pod))
        self.scope = next((each for each, size in sizes.items() if size == len(members)), None)
        """The widest required one that has them all."""

    def count(self, shape: Shape) -> int:
        return self._counts[shape]

    def example(self, shape: Shape) -> Pod:
        return self._examples[shape]

    def home(self, index: Index, level: NDArray[np.int64]) -> int:
        """Return the domain that members placed earlier have chosen for the scope, or 0."""
        scope = self.scope and self.scope.scope
        for pod, node in self.company.placed:
            if node in index.nodes and any(each.scope == scope for each in _required(pod)):
                return int(level[index.ledgers[node].row])
        return 0

    def segment(self, planner: Planner, shape: Shape) -> tuple[NDArray[np.int64], int] | None:
        """Return the level of a shape's narrowest scope, and how many share it, if not `scope`."""
        inner = [each for each in _required(self._examples[shape]) if each != self.scope]
        if not inner:
            return None
        return planner.domains_at(inner[-1], inner[-1].required), self._sizes[shape, inner[-1]]


def ghost_of(pod: Pod) -> Pod:
    """Make a pod that only keeps room. No real UID has a slash."""
    unbound = replace(pod, node="", recorded_gpus=0, holders=(), gpu_uuids=())
    return replace(unbound, uid=GHOST_PREFIX + pod.uid, gang=None, aversions=())


def _required(pod: Pod) -> list[Locality]:
    return [each for each in pod.gang.localities if each.required] if pod.gang else []
