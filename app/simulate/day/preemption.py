"""A model of kube-scheduler's own preemption, without disruption budgets."""

from collections.abc import Sequence

from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.machines import Ints
from extender.model.pod import Pod


def proposals(
    cluster: SimulatedCluster, pod: Pod, free: Ints, nominees: Sequence[Pod] = ()
) -> dict[int, list[Pod]]:
    """Return, by row, the fewest pods of a lower priority that would make room. Best node first."""
    machines, rules, priority = cluster.machines, cluster.rules, pod.stated_priority
    lower = [used for own, used in machines.used_by_priority.items() if own < priority]
    if not lower or pod.traits.preemption_delay_seconds:
        return {}
    emptied, need, found = free + sum(lower), machines.vector(pod.shape.requests), {}
    rows = machines.fitting(pod, emptied)
    # Only affinity can be broken by a pod's going.
    always_passes = rules.passing(pod, nominees) & (not (pod.inter_pod and pod.inter_pod.affinity))

    def passes(row: int, without: list[Pod]) -> bool:
        return bool(always_passes[row] or rules.passing(pod, nominees, without)[row])

    for row in rows.compress(rules.eligible(pod)[rows]).tolist():
        spare, victims = emptied[row] - need, list[Pod]()
        candidates = [
            each for each in machines.pods[row].values() if each.stated_priority < priority
        ]
        if not (candidates and passes(row, candidates)):
            continue
        candidates.sort(key=lambda each: (-each.stated_priority, each.since))
        for at, each in enumerate(candidates, start=1):
            left = spare - machines.vector(each.shape.requests)
            if ((left >= 0) | (need == 0)).all() and passes(row, victims + candidates[at:]):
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
