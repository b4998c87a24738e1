"""What protects a running pod, whoever wants its place: budgets, do-not-disrupt and cool-downs.

The engine records evictions and their outcomes here, and `VictimPolicy` reads it before it allows a
victim. The API server's figures lag behind Berth's own evictions, so those are counted here against
each PodDisruptionBudget until the watch shows them. Times are Unix times.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.preemption import DisruptionBudget

DO_NOT_DISRUPT = "a do-not-disrupt annotation"


class IdleMark(NamedTuple):
    """For how long a reading has shown all of a pod's GPUs idle, and until when it counts."""

    seconds: float
    until: float


class Protections:
    """The disruption budgets, the evictions under way, and the pods that are left alone a while."""

    def __init__(self) -> None:
        self.pending_evictions: dict[str, Pod] = {}
        """Pods whose eviction has been asked for, and that the watch has yet to show leaving."""
        self.retry_after: dict[str, float] = {}
        """By UID, as are the next three: until when a refused eviction is not tried again."""
        self.move_cooldown_until: dict[str, float] = {}
        """Until when a moved pod's replacement is not moved again. See `cooldown_key`."""
        self.reclaim_immune_until: dict[str, float] = {}
        """Until when a pod that starved for its place is reclaimed only for a quota."""
        self.stale: dict[str, float] = {}
        """The members of gangs that any preemptor may end, each with the grace that has passed."""
        self.idle: dict[str, IdleMark] = {}
        """By UID: the pods that have been idle for their Queue's `reclaimIdleAfter`."""
        self._budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self._uncharged: dict[str, dict[str, float]] = {}
        """By budget, then by pod: until when a deletion counts that the budget does not show."""

    @contextmanager
    def supposing(self) -> Iterator[dict[str, Pod]]:
        """Yield a copy of `pending_evictions` that stands in for it, to add supposed victims to."""
        real, self.pending_evictions = self.pending_evictions, dict(self.pending_evictions)
        try:
            yield self.pending_evictions
        finally:
            self.pending_evictions = real

    def put_budget(self, budget: DisruptionBudget) -> None:
        """Store a budget. If it allows fewer than before, it has counted that many deletions."""
        by_uid = self._budgets.setdefault(budget.namespace, {})
        old, by_uid[budget.uid] = by_uid.get(budget.uid, budget), budget
        deletions = self._uncharged.get(budget.uid, {})
        for uid in list(deletions)[: max(old.allowed - budget.allowed, 0)]:
            del deletions[uid]

    def remove_budget(self, budget: DisruptionBudget) -> None:
        del self._budgets[budget.namespace][budget.uid]
        if not self._budgets[budget.namespace]:
            del self._budgets[budget.namespace]

    def budgets_of(self, pods: Iterable[Pod]) -> list[DisruptionBudget]:
        """Return each budget once for every pod that it covers."""
        if not self._budgets:
            return []
        return [
            budget
            for pod in pods
            for budget in self._budgets.get(pod.namespace, {}).values()
            if budget.covers(pod.labels)
        ]

    def note_deletion(self, pod: Pod, until: float) -> None:
        """Count a pod that kube-scheduler deletes. Only the Eviction API charges budgets itself."""
        for budget in self.budgets_of([pod]):
            self._uncharged.setdefault(budget.uid, {})[pod.uid] = until

    def spent(self, unix_time: float) -> Counter[str]:
        """Count the disruptions that the budgets may not show yet."""
        spent = Counter(budget.uid for budget in self.budgets_of(self.pending_evictions.values()))
        for budget, deletions in self._uncharged.items():
            gone = (until for uid, until in deletions.items() if uid not in self.pending_evictions)
            spent[budget] += sum(until > unix_time for until in gone)
        return spent

    def blocking_reason(
        self, pods: Sequence[Pod], spent: Counter[str], unix_time: float, *, reclaim: bool = False
    ) -> str:
        """Name what keeps these pods from all being evicted, or return ""."""
        asked: dict[str, int] = {}
        for pod in pods:
            if has_do_not_disrupt(pod, unix_time) and not (reclaim and pod.is_reclaimable):
                return DO_NOT_DISRUPT
            budgets = self.budgets_of([pod])
            if len(budgets) > 1:
                return "two disruption budgets on one pod, which the Eviction API refuses"
            for budget in budgets:
                asked[budget.uid] = asked.get(budget.uid, 0) + 1
                if spent[budget.uid] + asked[budget.uid] > budget.allowed:
                    return f"the disruption budget {budget.namespace}/{budget.name}"
            if self.retry_after.get(pod.uid, 0) > unix_time:
                return "the API server, which refused an eviction"
        return ""

    def forget_expired(self, unix_time: float) -> None:
        for times in (
            self.retry_after,
            self.move_cooldown_until,
            self.reclaim_immune_until,
            *self._uncharged.values(),
        ):
            for uid in [uid for uid, until in times.items() if until <= unix_time]:
                del times[uid]
        self.idle = {uid: mark for uid, mark in self.idle.items() if mark.until > unix_time}
        self._uncharged = {budget: each for budget, each in self._uncharged.items() if each}


def has_do_not_disrupt(pod: Pod, unix_time: float) -> bool:
    """Say whether the pod's do-not-disrupt annotation is in force. It is not before it is bound."""
    return bool(pod.node) and max(unix_time - pod.since, 0) < pod.traits.do_not_disrupt_seconds


def cooldown_key(pod: Pod) -> str:
    """Return the key of a pod in `move_cooldown_until`. A gang's members share theirs."""
    return pod.gang.name if pod.gang and not pod.gang.is_trivial else pod.uid
