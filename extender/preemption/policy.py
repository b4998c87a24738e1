"""Who may be evicted for whom.

The searches ask `VictimPolicy` about one running pod at a time. `eviction_of` goes through:

1. Who must go with the pod, if it is in a gang.
2. Whether those pods are Berth's to evict, and preemptible.
3. Whether there is a reason: a reclaim between two queues, which `reclaim.py` decides, or else
   `_preempt`, by priority. A stale gang or an idle job needs neither this nor step 2, and a job
   past its stated run time needs only a preemptor that it does not outrank.
4. Whether anything protects them: a minimum runtime, a rollout, or `Protections`.

`move_of` does the same for consolidation. An answer holds only for the scenario as it stands: each
victim lowers its queue's usage and spends its budget, so a search asks again before each removal.
`cost.py` says what the victims would cost.
"""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.index.cluster import Trial
from extender.kernels.queue_usage import GPUS
from extender.model.gpus import GpuKind
from extender.model.pod import Pod, all_batch, has_batch
from extender.placement.gang.pod_sets import Peers
from extender.preemption.cost import Eligibility, VictimGroup, disruption_of
from extender.preemption.protections import Protections, cooldown_key
from extender.preemption.reclaim import ReclaimRules
from extender.preemption.running_pods import RunningPods, is_movable
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
)
from extender.queues.entitlement import (
    safe_from_outsider,
    victim_entitlement,
)
from extender.queues.fair_share import Entitlement, FairShare
from extender.queues.tree import QueueNode

ONLY_BATCH = "the rule that no service is evicted for batch work"
_OVERDUE_SECONDS = 30
_MOVES = frozenset({PreemptionReason.MOVE})
_AT_ANY_AGE = frozenset({PreemptionReason.STALE, PreemptionReason.OVERRUN})
"""The reasons against which a minimum runtime does not hold."""


class PreemptionContext(NamedTuple):
    """The inputs of a victim search, apart from the preemptor."""

    fair_share: FairShare
    running_pods: RunningPods
    protections: Protections
    victim_group_of: Callable[[Pod, Set[str]], VictimGroup | None]
    """Takes a pod and the UIDs removed so far. Returns None if its gang cannot be touched yet."""
    peers_of: Callable[[Sequence[Pod]], Peers]
    unix_time: float
    may_move: bool
    heeds_minimum_runtime: bool = True
    """If not, the search finds the victims that there will be once they have run long enough."""

    def new_scenario(self, trial: Trial) -> Scenario:
        return Scenario(
            trial, self.protections.pending_evictions.keys(), self.protections.spent(self.unix_time)
        )


class VictimPolicy:
    """The rules of eviction for one preemptor. It keeps figures, so make one for each attempt."""

    def __init__(self, context: PreemptionContext, pods: Sequence[Pod]) -> None:
        self.context = context
        self.pods = pods
        self.allowed_reasons: Set[PreemptionReason] = frozenset()
        """The reasons of the current stage. The caller sets them."""
        self.may_end_gangs = True
        self.rules = ReclaimRules(context.fair_share, pods)
        self.blocking_reasons: set[str] = set()
        """What protected the pods that could otherwise have gone."""
        self.runtimes_end_at = 0.0
        """The Unix time at which every minimum runtime that was met with will have passed."""
        self.priority = min(pod.priority for pod in pods)
        self._priority_in_queue = min(pod.preemptor_priority for pod in pods)
        self._is_batch = has_batch(pods)
        constraints = {pod.inter_pod for pod in pods if pod.inter_pod}
        self._enabling_selectors = {s for each in constraints for s in each.enabling_selectors()}
        self._fair_share, self._queues = context.fair_share, context.fair_share.queues
        self.queue = self.rules.queue
        self._runtimes: dict[QueueNode | None, tuple[float, str]] = {None: (0, "")}

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        """Return what evicting a pod would take and cost, or None if it may not be evicted."""
        if allocation.leaving:
            return self._wait_for(allocation)
        if self.allowed_reasons <= _MOVES:
            return None
        group = self.context.victim_group_of(allocation.pod, scenario.removed_uids)
        if group is None or not (
            self.may_end_gangs or len(group.pods) == 1 or group.gang_impact is not GangImpact.WHOLE
        ):
            return None
        if PreemptionReason.STALE in self.allowed_reasons and self._is_stale(group):
            return self._unless_protected(group, Eligibility(PreemptionReason.STALE), scenario)
        if PreemptionReason.IDLE in self.allowed_reasons and self._is_idle(group):
            eligible = Eligibility(PreemptionReason.IDLE)
            if disruption := self._unless_protected(group, eligible, scenario):
                return disruption
        if PreemptionReason.OVERRUN in self.allowed_reasons and self._has_overrun(
            group, allocation
        ):
            eligible = Eligibility(PreemptionReason.OVERRUN)
            if disruption := self._unless_protected(group, eligible, scenario):
                return disruption
        if not all(self._is_evictable(pod) or self._may_reclaim(pod) for pod in group.pods):
            return None
        eligibility = self._eligibility(group, allocation.node, scenario)
        return eligibility and self._unless_protected(group, eligibility, scenario)

    def eviction_outside_queues(
        self, allocation: Allocation, scenario: Scenario
    ) -> Disruption | None:
        """Apply only the protections, to a victim whose priority kube-scheduler has compared."""
        if allocation.pod.traits.preemptible is False:
            return None
        group = VictimGroup([allocation.pod], gang_impact=GangImpact.ELASTIC)
        return self._unless_protected(group, Eligibility(PreemptionReason.PREEMPT), scenario)

    def move_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        """Return what moving a pod to another node would cost, or None if it may not be moved.

        A gang that cannot spare the pod moves whole. Only pods smaller than the preemptor move, and
        no more than its size at once, so that two jobs cannot move each other.
        """
        index, protections = self._queues.index, self.context.protections
        if PreemptionReason.MOVE not in self.allowed_reasons or allocation.leaving:
            return None
        if not is_movable(pod := allocation.pod):
            return None
        if (group := self.context.victim_group_of(pod, scenario.removed_uids)) is None:
            return None
        sizes = [self.rules.milli_of([index.allocations[each.uid]]) for each in group.pods]
        need = self.rules.need(index.node_infos[allocation.node].kind).get(GPUS, 0)
        if max(sizes) >= need or sum(sizes) > need or not all(map(self._may_move, group.pods)):
            return None
        ready = self.context.running_pods.ready[pod.traits.rollout]
        if ready - sum(each.ready for each in group.pods) < pod.traits.min_ready_peers:
            return None
        queue_node = self._queues.queue_node_of(pod)
        if queue_node and self.rules.forbids_move(queue_node, allocation, scenario):
            self.blocking_reasons.add(
                "their Queue's quota, as nothing within it is moved for a borrower"
            )
            return None
        if protections.move_cooldown_until.get(cooldown_key(pod), 0) > self.context.unix_time:
            self.blocking_reasons.add("the cool-down after a move")
            return None
        return self._unless_protected(group, Eligibility(PreemptionReason.MOVE), scenario)

    def _may_move(self, pod: Pod) -> bool:
        queue_node = self._queues.queue_node_of(pod)
        comparable = not (queue_node and self.queue) or queue_node is self.queue
        if (comparable and pod.priority > self.priority) or self._counts_on(pod):
            return False
        if self._queues.index.storage.shares_single_node_claim(pod):
            return False
        if pod.traits.paused or (queue_node and self._queues.spent_above(queue_node)):
            # Its replacement would not start.
            return False
        return is_movable(pod) and self._is_evictable(pod)

    def _eligibility(self, group: VictimGroup, node: str, scenario: Scenario) -> Eligibility | None:
        """Return the gravest reason needed, or None unless the pods of every queue may go."""
        index = self._queues.index
        by_queue: dict[QueueNode | None, list[Allocation]] = {}
        for pod in group.pods:
            queue = self._queues.queue_node_of(pod)
            by_queue.setdefault(queue, []).append(index.allocations[pod.uid])
        kind, worst = index.node_infos[node].kind, None
        for queue, allocations in by_queue.items():
            pods = [each.pod for each in allocations]
            if self.queue and queue and queue is not self.queue and self._is_ready(queue):
                eligibility = self._reclaim(queue, allocations, kind, scenario)
            else:
                eligibility = self._reclaim_orphans(queue, pods, kind)
                if not eligibility and all(map(self._is_evictable, pods)):
                    eligibility = self._preempt(queue, allocations, kind)
            if eligibility is None or eligibility.reason not in self.allowed_reasons:
                return None
            if worst is None or eligibility[:2] > worst[:2]:
                worst = eligibility
        return worst

    def _reclaim(
        self,
        victim_queue: QueueNode,
        allocations: list[Allocation],
        kind: GpuKind,
        scenario: Scenario,
    ) -> Eligibility | None:
        """Decide a reclaim from another queue, for a preemptor that is within its fair share."""
        ours, eligibility = self.rules.decide(victim_queue, allocations, kind, scenario)
        return None if eligibility and self._has_respite(allocations[0].pod, ours) else eligibility

    def _reclaim_orphans(
        self, victim_queue: QueueNode | None, pods: list[Pod], kind: GpuKind
    ) -> Eligibility | None:
        """Decide a reclaim from pods that have no ready queue, and so are entitled to nothing."""
        if self.queue is None or PreemptionReason.RECLAIM not in self.allowed_reasons:
            return None
        if not all(self._queues.is_orphan(pod) and self._may_reclaim(pod) for pod in pods):
            return None
        if any(pod.non_preemptible for pod in pods):
            # These may preempt what is within a fair share, so a reclaim could go back and forth.
            return None
        ours = self.rules.entitlement_against(victim_queue, kind)
        if ours is Entitlement.BORROWING or self._has_respite(pods[0], ours):
            return None
        return Eligibility(PreemptionReason.RECLAIM)

    def _is_ready(self, queue_node: QueueNode) -> bool:
        return queue_node.queue.name in self._queues.tree.ready

    def _has_respite(self, victim: Pod, ours: Entitlement) -> bool:
        immune_until = self.context.protections.reclaim_immune_until.get(victim.uid, 0)
        if ours == Entitlement.WITHIN_FAIR_SHARE and immune_until > self.context.unix_time:
            self.blocking_reasons.add("the respite of a job that starved")
            return True
        return False

    def _preempt(
        self, victim_queue: QueueNode | None, allocations: list[Allocation], kind: GpuKind
    ) -> Eligibility | None:
        """Decide a preemption by priority: within one queue, or where one side has no queue.

        Pods with no queue yield to a queue only if it is within its quota. A preemptor with no
        queue takes nothing that is within a quota, nor within a fair share if it is preemptible.
        """
        if max(allocation.pod.priority for allocation in allocations) >= self.priority:
            return None
        if victim_queue is self.queue:
            theirs_in_queue = max(self._priority_against(each.pod) for each in allocations)
            if victim_queue and theirs_in_queue >= self._priority_in_queue:
                return None
            return Eligibility(PreemptionReason.PREEMPT)
        if victim_queue is None:
            within_quota = self.rules.entitlement_on(kind) >= Entitlement.WITHIN_QUOTA
            return Eligibility(PreemptionReason.PREEMPT) if within_quota else None
        contested = self.rules.contested_resources(allocations)
        theirs = self._fair_share.entitlement(victim_queue, contested, {})
        if theirs >= safe_from_outsider(self.pods[0]):
            return None
        return Eligibility(PreemptionReason.PREEMPT, theirs)

    def _wait_for(self, leaving: Allocation) -> Disruption | None:
        """Return the cost of a pod that is leaving: the seconds left. None if it is overdue."""
        gone_by = leaving.pod.gone_by
        left = gone_by - self.context.unix_time if gone_by else 0
        if left <= -_OVERDUE_SECONDS or leaving.abandoned:
            return None
        return Disruption([leaving], DisruptionCost(work=max(left, 0)))

    def _counts_on(self, pod: Pod) -> bool:
        """Say whether the preemptor's affinity or spread counts a pod.

        Such a pod is not moved, or the preemptor's place might rest on a replacement that is late.
        """
        counts = self._queues.index.pod_counts
        return any(counts.matches(selector, pod) for selector in self._enabling_selectors)

    def _is_stale(self, victim_group: VictimGroup) -> bool:
        stale = self.context.protections.stale
        return all(pod.uid in stale and not self._is_of_own_gang(pod) for pod in victim_group.pods)

    def _priority_against(self, victim: Pod) -> int:
        """Return a victim's priority. Its label counts only against the jobs that it passed."""
        has_passed = any(pod.since <= victim.since for pod in self.pods)
        return victim.victim_priority if has_passed else victim.priority

    def _is_idle(self, victim_group: VictimGroup) -> bool:
        """Say whether all of these pods' GPUs have been idle for as long as their Queue allows."""
        marks, now = self.context.protections.idle, self.context.unix_time

        def is_idle(pod: Pod) -> bool:
            mark, queue_node = marks.get(pod.uid), self._queues.queue_node_of(pod)
            if not (mark and queue_node and now < mark.until):
                return False
            return 0 < queue_node.reclaim_idle_after <= mark.seconds

        pods, owner = victim_group.pods, self.pods[0].traits.owner
        if not all(map(self._queues.usage.is_ours, pods)) or self._is_of_own_gang(pods[0]):
            return False
        if owner and pods[0].traits.owner == owner:
            return False
        with_gpus = [pod for pod in pods if pod.shape.has_gpus]
        return bool(with_gpus) and all(map(is_idle, with_gpus))

    def _has_overrun(self, victim_group: VictimGroup, allocation: Allocation) -> bool:
        """Say whether the pods are past their time, and could not take the room straight back."""
        pods, now = victim_group.pods, self.context.unix_time
        if not all(pod.overruns_at <= now and self._is_evictable(pod) for pod in pods):
            return False
        queue = self._queues.queue_node_of(allocation.pod)
        if not (queue and self.queue and queue is not self.queue):
            if max(pod.priority for pod in pods) > self.priority:
                return False
            if queue is None or queue is self.queue:
                return not (queue and self._reclaims_first())
        contested = self.rules.contested_resources([allocation])
        theirs = victim_entitlement(self._fair_share, self.rules.paths_to(queue).victim, contested)
        if theirs >= Entitlement.WITHIN_FAIR_SHARE and self._reclaims_first():
            return False
        kind = self._queues.index.node_infos[allocation.node].kind
        return theirs <= self.rules.entitlement_against(queue, kind)

    def _reclaims_first(self) -> bool:
        may_reclaim = self.rules.best_entitlement >= Entitlement.WITHIN_FAIR_SHARE
        return may_reclaim and PreemptionReason.PREEMPT not in self.allowed_reasons

    def _is_of_own_gang(self, pod: Pod) -> bool:
        own = self.pods[0].gang
        return bool(own and pod.gang and own.key == pod.gang.key)

    def _is_evictable(self, pod: Pod) -> bool:
        queues = self._queues
        if not queues.usage.is_ours(pod) or queues.is_suspended(pod) or pod.error:
            return False
        if self._is_of_own_gang(pod):
            return False
        if queues.queue_node_of(pod):
            return not pod.declines_preemption
        return pod.traits.preemptible is not False

    def _may_reclaim(self, pod: Pod) -> bool:
        """Say whether a pod may be reclaimed if it borrows. Its admission outweighs later edits."""
        if not self._queues.usage.is_ours(pod) or self._is_of_own_gang(pod):
            return False
        return pod.is_reclaimable or not (pod.declines_preemption or pod.error)

    def _unless_protected(
        self, victim_group: VictimGroup, eligibility: Eligibility, scenario: Scenario
    ) -> Disruption | None:
        """Return the disruption, or note what protects the pods and return None."""
        protections, pods, now = self.context.protections, victim_group.pods, self.context.unix_time
        blocked = self._blocking_reason(victim_group, eligibility)
        spent, reclaim = scenario.budgets_spent, eligibility.reason is PreemptionReason.RECLAIM
        blocked = blocked or protections.blocking_reason(pods, spent, now, reclaim=reclaim)
        if blocked:
            self.blocking_reasons.add(blocked)
            return None
        return disruption_of(self._queues.index, protections, victim_group, eligibility, now)

    def _blocking_reason(self, victim_group: VictimGroup, eligibility: Eligibility) -> str:
        """Name what protects the pods from this preemptor in particular, or return ""."""
        pods, preemptor = victim_group.pods, self.pods[0]
        if self._is_batch and not all_batch(pods):
            return ONLY_BATCH
        if victim_group.gang_impact is GangImpact.WHOLE and eligibility.reason not in _AT_ANY_AGE:
            seconds, queue = self._minimum_runtime(pods[0])
            if max(self.context.unix_time - victim_group.since, 0) < seconds:
                self.runtimes_end_at = max(self.runtimes_end_at, victim_group.since + seconds)
                if self.context.heeds_minimum_runtime:
                    return f"the minimum runtime of Queue {queue} ({seconds:g} s)"
        # The workload's controller spends `maxUnavailable` itself, at a moment of its own.
        rollout = preemptor.traits.rollout
        if rollout and any(pod.ready and pod.traits.rollout == rollout for pod in pods):
            return "the maxUnavailable of its own rollout"
        return ""

    def _minimum_runtime(self, pod: Pod) -> tuple[float, str]:
        victim_queue = self._queues.queue_node_of(pod)
        if victim_queue and victim_queue not in self._runtimes:
            self._runtimes[victim_queue] = self._first_runtime(victim_queue)
        return self._runtimes[victim_queue]

    def _first_runtime(self, victim_queue: QueueNode) -> tuple[float, str]:
        """Return the first minimum runtime that is set, from the queue upwards, and whose it is."""
        if self.queue is None or self.queue is victim_queue:
            values = [
                (each.queue.preempt_after_seconds, each.queue.name) for each in victim_queue.path()
            ]
        else:
            below = self.rules.paths_to(victim_queue).victim[:-1]
            values = [
                (each.queue.reclaim_after_seconds, each.queue.name)
                for each in victim_queue.path()
                if each.queue.reclaim_after_applies_to_all or each not in below
            ]
        return next(((value, name) for value, name in values if value is not None), (0, ""))
