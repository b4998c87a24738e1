"""Where the pods are that telemetry has to allow for."""

from collections import Counter

from extender.index.claims import Claim, State
from extender.index.cluster import Index
from extender.index.whereabouts import tally
from extender.model.node import Node


class Residents:
    """Counts in `Table.arrivals` the pods that are too new to show in any metric."""

    def __init__(self, index: Index) -> None:
        self.subjects: dict[str, Counter[int]] = {}
        """By policy and row: the bound pods that name it."""
        self._index, self._table = index, index.table
        self._arrivals: dict[str, int] = {}
        self._settled_by = 0.0
        index.followers.append(self._count)

    def settle(self, unix_time: float) -> None:
        """Stop counting the pods that had started by then."""
        self._settled_by, claims = unix_time, self._index.claims
        for uid in [uid for uid in self._arrivals if not is_new(claims[uid], unix_time)]:
            self._table.arrivals.values[self._arrivals.pop(uid)] -= 1
            self._table.leanings_version += 1

    def _count(self, claim: Claim, node: Node | None, sign: int) -> None:
        pod = claim.pod
        if node is None or not pod.managed or pod.is_holder:
            return
        row = self._index.ledgers[claim.node].row
        if sign > 0 and is_new(claim, self._settled_by):
            self._arrivals[pod.uid] = row
            self._table.arrivals.values[row] += 1
        elif self._arrivals.pop(pod.uid, None) is not None:
            self._table.arrivals.values[row] -= 1
        if (policy := pod.demand.policy) and claim.state is State.BOUND:
            tally(self.subjects, policy, row, sign)


def is_new(claim: Claim, settled_by: float) -> bool:
    """Say whether the pod is about to start, or has started since that Unix time."""
    if claim.state is State.BOUND:
        return claim.pod.since > settled_by
    return claim.state <= State.CLEARING
