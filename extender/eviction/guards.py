"""What protects a pod whoever wants its place. Times are Unix times."""

from collections import Counter
from collections.abc import Iterable, Sequence

from extender.model.pod import Pod
from extender.model.tenure import Budget

SHIELDED = "a do-not-disrupt annotation"


class Guards:
    def __init__(self) -> None:
        self.doomed: dict[str, Pod] = {}
        """Their eviction has been asked for, and the watch has yet to show it."""
        self.refused: dict[str, float] = {}
        """By UID, as are the next two: until when the API server is not asked again."""
        self.settled: dict[str, float] = {}
        """It replaces a pod that was moved, and is not moved again until then."""
        self.respite: dict[str, float] = {}
        """It starved for its place, and until then yields it only to a guarantee."""
        self._budgets: dict[str, dict[str, Budget]] = {}

    def put_budget(self, budget: Budget) -> None:
        self._budgets.setdefault(budget.namespace, {})[budget.uid] = budget

    def remove_budget(self, budget: Budget) -> None:
        del self._budgets[budget.namespace][budget.uid]
        if not self._budgets[budget.namespace]:
            del self._budgets[budget.namespace]

    def budgets_of(self, pods: Iterable[Pod]) -> list[Budget]:
        """Return each budget once for every pod that it covers."""
        if not self._budgets:
            return []
        return [
            budget
            for pod in pods
            for budget in self._budgets.get(pod.namespace, {}).values()
            if budget.covers(pod.labels)
        ]

    def spent(self) -> Counter[str]:
        """Count the disruptions that the budgets may not show yet."""
        return Counter(budget.uid for budget in self.budgets_of(self.doomed.values()))

    def objection(self, pods: Sequence[Pod], spent: Counter[str], unix_time: float) -> str:
        """Name what keeps these pods from all being evicted, or return ""."""
        asked: dict[str, int] = {}
        for pod in pods:
            if is_shielded(pod, unix_time):
                return SHIELDED
            budgets = self.budgets_of([pod])
            if len(budgets) > 1:
                return "two disruption budgets on one pod, which the Eviction API refuses"
            for budget in budgets:
                asked[budget.uid] = asked.get(budget.uid, 0) + 1
                if spent[budget.uid] + asked[budget.uid] > budget.allowed:
                    return f"the disruption budget {budget.namespace}/{budget.name}"
            if self.refused.get(pod.uid, 0) > unix_time:
                return "the API server, which refused an eviction"
        return ""

    def forget_expired(self, unix_time: float) -> None:
        for times in (self.refused, self.settled, self.respite):
            for uid in [uid for uid, until in times.items() if until <= unix_time]:
                del times[uid]


def is_shielded(pod: Pod, unix_time: float) -> bool:
    return max(unix_time - pod.since, 0) < pod.tenure.shield_seconds
