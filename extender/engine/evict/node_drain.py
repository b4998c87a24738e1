"""Evict pods for the sake of the node that they are on, with no waiter to take their place."""

from collections.abc import Sequence, Set

from extender.engine.evict.context import preemption_context
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import eviction
from extender.model.pod import Pod, all_batch
from extender.state.config import EvictionMode
from extender.state.state import SchedulerState

REHEARSAL_SECONDS = 30
"""A dry run changes nothing, so it is not repeated sooner."""


class NodeDrain:
    """One round of them. `reasons` complete the words "pods are not evicted"."""

    def __init__(
        self, state: SchedulerState, now: float, reason: str, *, batch_only: bool = False
    ) -> None:
        self.reasons: set[str] = set()
        self.halted = (
            state.config.evictions is EvictionMode.DISABLED or not state.evictions.watches_live
        )
        if self.halted:
            live = state.evictions.watches_live
            self.reasons.add("as evictions are disabled" if live else "while a watch is not live")
        self.rehearsed: set[str] = set()
        self._engine, self._now = state, now
        self._reason, self._batch_only = reason, batch_only
        self._court = preemption_context(state, now)
        self._settled: set[str] = set()

    def party_of(self, pod: Pod, found: Set[str]) -> Sequence[Pod]:
        """Return the pod and whoever cannot stay without it, or none if they may not go.

        `found` are the UIDs that were on the node before it began to refuse such pods.
        """
        if self.halted or pod.uid in self._settled:
            return ()
        if pod.uid not in found:
            # This pod went round the scheduler, as the next one would.
            self.reasons.add("if they come to a node that is being emptied, as with nodeName")
            return ()
        victim_group = self._court.victim_group_of(
            pod, self._court.protections.pending_evictions.keys() | self.rehearsed
        )
        pods = victim_group.pods if victim_group else []
        if objection := self._objection(pods):
            self._settled.update(each.uid for each in pods)
            self.reasons.add(objection)
            return ()
        return pods

    def dismiss(self, pod: Pod, found: Set[str], why: str) -> Sequence[Pod]:
        """Return those that go, or would in a dry run."""
        if not (pods := self.party_of(pod, found)):
            return ()
        self._settled.update(each.uid for each in pods)
        elsewhere = f"its gang cannot run without a member, and {why}"
        evictions = [
            eviction(p, self._reason, why if p.node == pod.node else elsewhere) for p in pods
        ]
        verdict = evict(self._engine, evictions, self._now, together=len(pods) > 1)
        if verdict is EvictionResult.THROTTLED:
            self.reasons.add("faster than evictionsPerMinute")
            self.halted = True
        if verdict is EvictionResult.DRY_RUN:
            self.reasons.add("as this is a dry run")
            self.rehearsed.update(each.uid for each in pods)
        return pods if verdict in (EvictionResult.GRANTED, EvictionResult.DRY_RUN) else ()

    def _objection(self, pods: Sequence[Pod]) -> str:
        if not pods or any(pod.error for pod in pods):
            return "while they are invalid, or their gang is changing"
        if not all(map(self._engine.queues.usage.is_ours, pods)):
            return "as their scheduler is not in schedulerNames"
        if self._batch_only and not all_batch(pods):
            return "as their gang has a pod that is not batch work"
        protections, unix_time = self._court.protections, self._court.unix_time
        protector = protections.blocking_reason(pods, protections.spent(unix_time), unix_time)
        return protector and f"as they are protected by {protector}"


def staying_words(reasons: Set[str]) -> str:
    return "; ".join(f"pods are not evicted {each}" for each in sorted(reasons)[:3])
