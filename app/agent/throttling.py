"""The CPU quotas that keep a node's use at its ceiling, from the node's own counters.

Berth publishes the ceiling on the Node. Batch pods get what everything else leaves below it, shared
in proportion to their requests. What one of them does not use goes to the others.
"""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

from app.dialects.decoding.objects import ApiObject
from app.dialects.lending import read_cpu_ceiling
from extender.model.colocation import LEAST_BATCH_SHARE

log = logging.getLogger(__name__)

_AT_QUOTA = 0.9
"""A pod that uses so much of its quota is taken to want more."""
_LEAST_CHANGE = 0.05
"""A quota follows only larger changes, as each write starts its period afresh."""


class BatchCpu(NamedTuple):
    """One batch pod's CPU: its request, limit and present quota in millicores, and its counter."""

    request: int
    limit: float
    quota: float
    used_microseconds: int


class Throttle:
    """The batch pods' quotas on one node, and the handler of the watch on that Node."""

    def __init__(self) -> None:
        self.ceiling: int | None = None
        """In millicores. 0 throttles nothing, and None means that the Node is yet to be listed."""
        self.quotas: dict[str, int] = {}
        """In millicores, by the UID of each pod that is held below its limit."""
        self.is_measuring = False
        """Until it is, pods keep the quotas that they have, which may be another agent's."""
        self._last: tuple[float, int, Mapping[str, BatchCpu]] | None = None

    def put(self, source: ApiObject, error: str) -> None:
        self.ceiling = read_cpu_ceiling(source.metadata.annotations)

    def remove(self, source: ApiObject) -> None:
        self.ceiling = 0

    def listed(self, uids: set[str], began_at: float) -> None:
        if not uids:
            log.warning("there is no Node of this name")

    def failed(self, cause: str) -> None:
        """Do nothing: the informer logs the cause, and the last ceiling holds."""

    def update(self, now: float, node_microseconds: int, pods: Mapping[str, BatchCpu]) -> None:
        """Take in the counters of the whole node and of its batch pods, and renew `quotas`."""
        last, self._last = self._last, (now, node_microseconds, pods)
        self.is_measuring = self.ceiling is not None and last is not None
        if self.ceiling == 0:
            quotas = {}
        elif self.ceiling is None or last is None:
            quotas = {uid: int(pod.quota) for uid, pod in pods.items() if pod.quota < pod.limit}
        else:
            then, node_before, before = last
            milliseconds = (now - then) * 1000
            uses = {
                uid: max(pod.used_microseconds - before[uid].used_microseconds, 0) / milliseconds
                for uid, pod in pods.items()
                if uid in before
            }
            others = (node_microseconds - node_before) / milliseconds - sum(uses.values())
            allowed = max(self.ceiling - max(others, 0), self.ceiling * LEAST_BATCH_SHARE)
            quotas = _divide(allowed, pods, uses)
        if bool(quotas) != bool(self.quotas):
            fields = {"ceiling": self.ceiling, "pods": len(pods)}
            log.info("throttling" if quotas else "no longer throttling", extra=fields)
        self.quotas = quotas


def _divide(
    allowed: float, pods: Mapping[str, BatchCpu], uses: Mapping[str, float]
) -> dict[str, int]:
    """Return quotas under which the pods use `allowed`, or none if they want no more."""
    wants = {uid: uses.get(uid, pod.request) for uid, pod in pods.items()}
    for uid, pod in pods.items():
        if pod.quota < pod.limit and wants[uid] >= pod.quota * _AT_QUOTA:
            wants[uid] = pod.limit
    requested, share = sum(pod.request for pod in pods.values()), math.inf
    for uid in sorted(pods, key=lambda uid: wants[uid] / pods[uid].request):
        if wants[uid] > allowed * pods[uid].request / requested:
            share = allowed / requested
            break
        allowed, requested = allowed - wants[uid], requested - pods[uid].request
    return {
        uid: _steadied(pod, share * pod.request)
        for uid, pod in pods.items()
        if share * pod.request < pod.limit
    }


def _steadied(pod: BatchCpu, quota: float) -> int:
    is_near = pod.quota < pod.limit and abs(quota - pod.quota) < pod.quota * _LEAST_CHANGE
    return int(pod.quota) if is_near else max(round(quota), 1)
