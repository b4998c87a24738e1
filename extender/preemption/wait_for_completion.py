"""The victim policy of a starving job: it may wait for any pod that will end, and evict none.

`find_blockers` runs the usual search with it. The "victims" are the pods that must finish first,
and their cost is the time that they have left. A pod that states none, or is past it, is taken to
run for as long again as it has so far.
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
    RUNTIME,
    SINCE,
)
from extender.preemption.scenario import Disruption, DisruptionCost, PreemptionReason, Scenario
from extender.queues.run_time_limits import stated_in

_LEAST_UNKNOWN_SECONDS = 60


class WaitForCompletionPolicy(VictimPolicy):
    """A policy that allows any of Berth's pods that will end, at the cost of its time left."""

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        pod = allocation.pod
        if allocation.leaving:
            return super().eviction_of(allocation, scenario)
        if not self._will_end(pod):
            return None
        end, now = end_of(pod) or 0, int(self.context.unix_time)
        left = end - now if end >= now else max(now - pod.since, _LEAST_UNKNOWN_SECONDS)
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
    deadline, runtime, since = running_pods.facts[slots][:, [DEADLINE, RUNTIME, SINCE]].T
    stated = np.where(
        (deadline > 0) & (runtime > 0), np.minimum(deadline, runtime), deadline + runtime
    )
    age = int(policy.context.unix_time) - since
    unknown = np.maximum(age, _LEAST_UNKNOWN_SECONDS)
    left = np.where((stated > 0) & (stated >= age), stated - age, unknown) * staying[slots]
    return Candidates.in_order(slots, left, left)


def end_of(pod: Pod) -> int | None:
    """Return the Unix time by which a running pod has said that it will end, if it has."""
    if pod.terminating:
        return pod.gone_by
    stated = stated_in(None, pod)
    return pod.since + stated if stated else None
