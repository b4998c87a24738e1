"""The victim policy of a starving job: it may wait for any pod that will end, and evict none.

`find_blockers` runs the usual search with it. The "victims" are the pods that must finish first,
and their cost is the time that they have left.
"""

import numpy as np

from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import Pod
from extender.preemption.candidates import Candidates
from extender.preemption.policy import VictimPolicy
from extender.preemption.running_pods import (
    DEADLINE,
    LEAVING,
    LONG_RUNNING,
    PRESENT,
    SINCE,
)
from extender.preemption.scenario import Disruption, DisruptionCost, PreemptionReason, Scenario

_UNKNOWN_SECONDS = 24 * 3600
"""What a pod without a deadline is taken to have left."""


class WaitForCompletionPolicy(VictimPolicy):
    """A policy that allows any of Berth's pods that will end, at the cost of its time left."""

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        pod = allocation.pod
        if allocation.leaving:
            return super().eviction_of(allocation, scenario)
        if not self._will_end(pod):
            return None
        end = end_of(pod)
        left = _UNKNOWN_SECONDS if end is None else max(int(end - self.context.unix_time), 0)
        return Disruption(
            [allocation], DisruptionCost(PreemptionReason.AWAIT, priority=left, work=left, pods=1)
        )

    def will_start_and_end(self, hold: Allocation) -> bool:
        will_start = hold.state in (AllocationState.PLANNED, AllocationState.BINDING)
        return will_start and self._will_end(hold.pod)

    def _will_end(self, pod: Pod) -> bool:
        is_finite = not (pod.traits.long_running or self._is_of_own_gang(pod))
        return is_finite and self._queues.usage.is_ours(pod)


def finite_candidates(policy: VictimPolicy) -> Candidates:
    """Return the running pods that will end, soonest first."""
    running_pods = policy.context.running_pods
    staying = ~running_pods.has_trait(LEAVING)
    endless = running_pods.has_trait(LONG_RUNNING) & staying
    slots = np.flatnonzero(running_pods.has_trait(PRESENT) & ~endless)
    deadline, since = running_pods.facts[slots, DEADLINE], running_pods.facts[slots, SINCE]
    left = np.maximum(since + deadline - int(policy.context.unix_time), 0)
    left = np.where(deadline, left, _UNKNOWN_SECONDS) * staying[slots]
    return Candidates.in_order(slots, left, left)


def end_of(pod: Pod) -> int | None:
    """Return the Unix time by which a running pod must end, if there is one."""
    if pod.terminating:
        return pod.gone_by
    return pod.since + pod.traits.deadline_seconds if pod.traits.deadline_seconds else None
