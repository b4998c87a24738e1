"""Evict single pods that no unit is waiting for, each with the members that depend on it."""

from collections.abc import Sequence, Set

from extender.engine.evict.causes import EvictionCause
from extender.engine.evict.context import preemption_context
from extender.engine.evict.evictor import EvictionResult, evict, why_spared
from extender.engine.evict.messages import INVALID_OR_CHANGING, eviction
from extender.model.pod import Pod
from extender.state.config import EvictionMode
from extender.state.state import SchedulerState

DRY_RUN_SECONDS = 30
"""A dry run changes nothing, so it is not repeated sooner."""


class EvictionRound:
    """One cause's evictions in one cycle. It stops at the rate limit, and notes why pods stay."""

    def __init__(self, state: SchedulerState, cause: EvictionCause, now: float) -> None:
        self.dry_run_victims: set[str] = set()
        self.halted = state.config.evictions is EvictionMode.DISABLED or not state.watches_live
        self._reasons: set[str] = set()
        if not state.watches_live:
            self._reasons.add("while a watch is not live")
        elif self.halted:
            self._reasons.add("as evictions are disabled")
        self._state, self._cause, self._now = state, cause, now
        self._group_of = preemption_context(state, now).victim_group_of
        self._decided: set[str] = set()

    @property
    def why_pods_stay(self) -> str:
        return "; ".join(f"pods are not evicted {each}" for each in sorted(self._reasons)[:3])

    def victims_with(self, pod: Pod, present: Set[str] | None = None) -> Sequence[Pod]:
        """Return the pod and the members that cannot run without it, or none if they must stay.

        `present` are the UIDs that were on the node before it began to refuse such pods. Any other
        pod went round the scheduler, and so would its replacement.
        """
        if self.halted or pod.uid in self._decided:
            return ()
        if present is not None and pod.uid not in present:
            self._reasons.add("if they come to a node that is being emptied, as with nodeName")
            return ()
        gone = self._state.protections.pending_evictions.keys() | self.dry_run_victims
        if (group := self._group_of(pod, gone)) is None or not group.pods:
            self._reasons.add(INVALID_OR_CHANGING)
            return ()
        if reason := why_spared(self._state, self._cause, group.pods, self._now):
            self._decided.update(each.uid for each in group.pods)
            self._reasons.add(reason)
            return ()
        return group.pods

    def evict(self, pod: Pod, why: str, present: Set[str] | None = None) -> bool:
        """Evict a pod with `victims_with`, and say whether it goes, or would in a dry run."""
        if not (pods := self.victims_with(pod, present)):
            return False
        self._decided.update(each.uid for each in pods)
        reason, elsewhere = self._cause.reason, f"its gang cannot run without a member, and {why}"
        evictions = [eviction(p, reason, why if p.node == pod.node else elsewhere) for p in pods]
        result = evict(self._state, self._cause, evictions, self._now)
        if result is EvictionResult.THROTTLED:
            self._reasons.add("faster than evictionsPerMinute")
            self.halted = True
        elif result is EvictionResult.DRY_RUN:
            self._reasons.add("as this is a dry run")
            self.dry_run_victims.update(each.uid for each in pods)
        return result in (EvictionResult.GRANTED, EvictionResult.DRY_RUN)
