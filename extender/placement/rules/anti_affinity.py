"""Required pod anti-affinity, as far as preemption must know it.

There is no `check`. kube-scheduler enforces the terms against running pods, and `gang/search.py`
among the members of a gang, where they span topology domains.
"""

from extender.model.pod import Pod
from extender.placement.rule import PodTest, Rule


def _conflicts(pod: Pod) -> PodTest | None:
    return pod.conflicts_with if pod.anti_affinity else None


NO_ANTI_AFFINITY = Rule(check=None, conflicts=_conflicts)
