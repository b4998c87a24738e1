"""A model of kube-scheduler's own preemption, without disruption budgets."""

from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.machines import Ints
from extender.model.pod import Pod


def proposals(cluster: SimulatedCluster, pod: Pod, free: Ints) -> dict[int, list[Pod]]:
    """Return, by row, the fewest pods of a lower priority that would make room. Best node first."""
    machines, priority = cluster.machines, pod.stated_priority
    lower = [used for own, used in machines.used_by_priority.items() if own < priority]
    if not lower or pod.traits.preemption_delay_seconds:
        return {}
    emptied, need, found = free + sum(lower), machines.vector(pod.shape.requests), {}
    for row in machines.fitting(pod, emptied).tolist():
        spare, victims = emptied[row] - need, []
        candidates = (
            each for each in machines.pods[row].values() if each.stated_priority < priority
        )
        for each in sorted(candidates, key=lambda each: (-each.stated_priority, each.since)):
            left = spare - machines.vector(each.shape.requests)
            if ((left >= 0) | (need == 0)).all():
                spare = left
            else:
                victims.append(each)
        if victims:
            found[row] = victims
    return dict(sorted(found.items(), key=lambda each: _harm(each[1])))


def _harm(victims: list[Pod]) -> tuple[int, int, int]:
    """Return kube-scheduler's sort key for victims: top priority, sum of priorities, and age."""
    total = sum(each.stated_priority + (1 << 31) for each in victims)
    return victims[0].stated_priority, total, -victims[0].since
