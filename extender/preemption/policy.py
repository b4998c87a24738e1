"""Who may be evicted for whom. This is where a reclaim, a preemption or a move is decided.

The searches ask `VictimPolicy` about one running pod at a time. `eviction_of` goes through:

1. Who must go with the pod, if it is in a gang.
2. Whether those pods are Berth's to evict, and preemptible.
3. Whether there is a reason: `_reclaim` between two queues, by their entitlements, and otherwise
   `_preempt`, by priority. A stale gang needs neither this nor step 2.
4. Whether anything protects them: a minimum runtime, a rollout, or `Protections`.

`move_of` does the same for consolidation. An answer holds only for the scenario as it stands: each
victim lowers its queue's usage and spends its budget, so a search asks again before each removal.
`queues/entitlement.py` says how entitled a queue is, and `cost.py` what the victims would cost.
"""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.index.cluster import Trial
from extender.kernels.queue_usage import BYTES, ENTITLED, GPUS, MILLICORES, RETAINED
from extender.model.gpus import GpuKind
from extender.model.pod import Pod, all_batch, has_batch
from extender.placement.gang.pod_sets import Peers
from extender.preemption.cost import Eligibility, VictimGroup, disruption_of
from extender.preemption.protections import Protections, cooldown_key
from extender.preemption.running_pods import RunningPods, is_movable
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
)
from extender.queues.entitlement import (
    QueuePaths,
    diverging_paths,
    need_of,
    preemptor_entitlement,
    safe_from_outsider,
    victim_entitlement,
)
from extender.queues.fair_share import Entitlement, FairShare
from extender.queues.tree import QueueNode
from extender.queues.usage import QuotaCharge

ONLY_BATCH = "the rule that no service is evicted for batch work"
_OVERDUE_SECONDS = 30
_MOVES, _CPU_AND_MEMORY = frozenset({PreemptionReason.MOVE}), frozenset({MILLICORES, BYTES})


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
        self.takes_any_order = False
        """Whether a reclaim is allowed if it would have been, had the largest victim come last."""
        self.held = Counter[int]()
        """The charge of the preemptor's pods that have holds while victims are still sought."""
        self.blocking_reasons: set[str] = set()
        """What protected the pods that could otherwise have gone."""
        self.runtimes_end_at = 0.0
        """The Unix time at which every minimum runtime that was met with will have passed."""
        self.priority = min(pod.priority for pod in pods)
        self._is_batch = has_batch(pods)
        constraints = {pod.inter_pod for pod in pods if pod.inter_pod}
        self._enabling_selectors = {s for each in constraints for s in each.enabling_selectors()}
        self._fair_share, self._queues = context.fair_share, context.fair_share.queues
        self.queue = self._queues.queue_node_of(pods[0])
        self._needs: dict[GpuKind | None, QuotaCharge] = {}
        self.milli = self._need(None).get(GPUS, 0)
        """The most that the preemptor's GPUs may come to, in thousandths."""
        kinds = (None, *self._queues.usage.kinds) if self.queue else (None,)
        self._own_entitlements = {kind: self._own_entitlement(kind) for kind in kinds}
        """From before any victim is removed, so that preempting cannot earn a right to reclaim."""
        self._entitlement_before = self._current_entitlement()
        self._paths: dict[QueueNode, QueuePaths] = {}
        self._runtimes: dict[QueueNode | None, tuple[float, str]] = {None: (0, "")}
        self._victim_entitlements: dict[
            tuple[QueueNode, frozenset[int]], tuple[int, Entitlement, Entitlement]
        ] = {}
        """Results of `_victim_entitlement`, each after the version of the usage that it is for."""

    @property
    def best_entitlement(self) -> Entitlement:
        """The preemptor's entitlement on the kind of GPU where it is best."""
        return max(self._own_entitlements.values())

    def is_within_a_quota(self) -> bool:
        """Say whether the preemptor is within the quota of its queue, or of an ancestor."""
        above = list(self.queue.path())[1:] if self.queue else []
        needs = self._needs.values()
        entitlements = (
            self._fair_share.entitlement(each, need, need) for each in above for need in needs
        )
        return max([self.best_entitlement, *entitlements]) >= Entitlement.WITHIN_QUOTA

    def is_self_defeating(self, scenario: Scenario) -> bool:
        """Say whether the preemptor, once placed, has preempted its own queue out of its share.

        While another queue is short, it would be reclaimed, its victims would reclaim in turn, and
        it would preempt them again.
        """
        if self.queue is None or self._entitlement_before == Entitlement.BORROWING:
            return False
        if all(each.cost.reason is not PreemptionReason.PREEMPT for each in scenario.disruptions):
            return False
        borrows = self._current_entitlement() == Entitlement.BORROWING
        return borrows and self._fair_share.is_another_short(self.queue)

    def overdrawn_ancestor(self) -> QueueNode | None:
        """Return the highest ancestor that the preemptor would take beyond its fair share."""
        above, need = list(self.queue.path())[:0:-1] if self.queue else [], self._need(None)
        borrowing = Entitlement.BORROWING
        entitlement = self._fair_share.entitlement
        return next((each for each in above if entitlement(each, need, need) is borrowing), None)

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        """Return what evicting a pod would take and cost, or None if it may not be evicted."""
        if allocation.leaving:
            return self._wait_for(allocation)
        if self.allowed_reasons <= _MOVES:
            return None
        group = self.context.victim_group_of(allocation.pod, scenario.removed_uids)
        if group is None:
            return None
        if PreemptionReason.STALE in self.allowed_reasons and self._is_stale(group):
            return self._unless_protected(group, Eligibility(PreemptionReason.STALE), scenario)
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
        sizes = [self._milli_of([index.allocations[each.uid]]) for each in group.pods]
        need = self._need(index.node_infos[allocation.node].kind).get(GPUS, 0)
        if max(sizes) >= need or sum(sizes) > need or not all(map(self._may_move, group.pods)):
            return None
        ready = self.context.running_pods.ready[pod.traits.rollout]
        if ready - sum(each.ready for each in group.pods) < pod.traits.min_ready_peers:
            return None
        queue_node = self._queues.queue_node_of(pod)
        if queue_node and self._quota_forbids_move(queue_node, allocation, scenario):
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
                eligibility = self._reclaim(self.queue, queue, allocations, kind, scenario)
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
        preemptor_queue: QueueNode,
        victim_queue: QueueNode,
        allocations: list[Allocation],
        kind: GpuKind,
        scenario: Scenario,
    ) -> Eligibility | None:
        """Decide a reclaim: whether pods of another queue may be evicted for the preemptor.

        They may if the preemptor is within its fair share, and is better entitled than they are.
        The two are compared where their queues' paths part. Priorities do not count.
        """
        ours = self._entitlement_on(kind)
        if ours < Entitlement.WITHIN_FAIR_SHARE:
            return None
        paths = self._paths_to(preemptor_queue, victim_queue)
        if above := paths.preemptor[1:]:
            # The queue's own entitlement is from before any victim, so preempting adds nothing.
            path = paths.preemptor if ours >= Entitlement.WITHIN_QUOTA else above
            ours = preemptor_entitlement(self._fair_share, path, self._need_left(kind))
        if not paths.victim:
            # The pods are in an ancestor of the preemptor's queue, where they have no entitlement.
            return Eligibility(PreemptionReason.RECLAIM) if ours > Entitlement.BORROWING else None
        contested, milli = self._contested_resources(allocations), self._milli_of(allocations)
        theirs, of_own_queue = self._victim_entitlement(paths.victim, contested)
        if self.takes_any_order and ours >= Entitlement.WITHIN_QUOTA:
            theirs = self._with_largest_back(paths.victim, contested, milli, scenario)
        else:
            theirs = max(theirs, self._with_smallest_back(paths.victim, contested, milli, scenario))
        if ours <= theirs:
            return None
        if self._has_respite(allocations[0].pod, ours):
            return None
        # While its own department borrows more than theirs, the preemptor takes from that first.
        spared = len(Entitlement) if above and self._borrows_more(paths, milli) else 0
        return Eligibility(PreemptionReason.RECLAIM, of_own_queue + spared, victim_queue)

    def _with_smallest_back(
        self, path: list[QueueNode], contested: frozenset[int], milli: int, scenario: Scenario
    ) -> Entitlement:
        """Return the victims' entitlement, were these pods gone and the smallest victim back.

        A large victim must not take the queue so low that a smaller one before it could reclaim.
        """
        smallest = min(scenario.sizes_reclaimed(path[-1]), default=milli)
        if smallest >= milli:
            return Entitlement.BORROWING
        change = dict.fromkeys(contested - _CPU_AND_MEMORY, smallest - milli)
        return self._fair_share.entitlement(path[-1], contested, change)

    def _with_largest_back(
        self, path: list[QueueNode], contested: frozenset[int], milli: int, scenario: Scenario
    ) -> Entitlement:
        """Return the victims' entitlement before the last of them, if they went smallest first."""

        def more_in(queue_node: QueueNode) -> QuotaCharge:
            largest = max([milli, *scenario.sizes_reclaimed(queue_node)])
            return dict.fromkeys(contested - _CPU_AND_MEMORY, largest - milli)

        return victim_entitlement(self._fair_share, path, contested, more_in)

    def _borrows_more(self, paths: QueuePaths, milli: int) -> bool:
        """Say whether our side would be beyond its fair share of GPUs, and more so than theirs."""
        ours, theirs = paths.preemptor[-1].row, paths.victim[-1].row
        figure = self._queues.usage.matrix[:, GPUS].item
        our_usage, their_usage = (
            figure(RETAINED, ours) + self.milli - self.held[GPUS],
            figure(RETAINED, theirs) - milli,
        )
        is_further = our_usage * figure(ENTITLED, theirs) > their_usage * figure(ENTITLED, ours)
        return bool(our_usage > figure(ENTITLED, ours) and is_further)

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
        ours, path = self._entitlement_on(kind), list(self.queue.path())
        if victim_queue:
            path = self._paths_to(self.queue, victim_queue).preemptor
        if ours > Entitlement.BORROWING and path[1:]:
            ours = preemptor_entitlement(self._fair_share, path[1:], self._need(kind))
        if ours == Entitlement.BORROWING or self._has_respite(pods[0], ours):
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
            return Eligibility(PreemptionReason.PREEMPT)
        if victim_queue is None:
            within_quota = self._entitlement_on(kind) >= Entitlement.WITHIN_QUOTA
            return Eligibility(PreemptionReason.PREEMPT) if within_quota else None
        contested = self._contested_resources(allocations)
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

    def _entitlement_on(self, kind: GpuKind) -> Entitlement:
        return self._own_entitlements.get(kind, self._own_entitlements[None])

    def _quota_forbids_move(
        self, victim_queue: QueueNode, allocation: Allocation, scenario: Scenario
    ) -> bool:
        """Say whether the pod is within a quota and the preemptor is not.

        The placeholders of pods that the scenario has moved are left out of their queues' usage.
        """
        ours, theirs = self.best_entitlement, [victim_queue]
        if self.queue and self.queue is not victim_queue:
            paths = self._paths_to(self.queue, victim_queue)
            ours = max(
                ours,
                preemptor_entitlement(self._fair_share, paths.preemptor, self._need_left(None)),
            )
            theirs = paths.victim
        elif not self.queue:
            theirs = list(victim_queue.path())
        if ours >= Entitlement.WITHIN_QUOTA:
            return False
        contested, moved = self._contested_resources([allocation]), Counter[QueueNode]()
        for disruption in scenario.disruptions:
            placeholders = disruption.placeholders
            if placeholders and (queue_node := self._queues.queue_node_of(placeholders[0])):
                moved.update(dict.fromkeys(queue_node.path(), disruption.milli))
        return any(
            self._fair_share.entitlement(each, contested, {GPUS: -moved[each]})
            >= Entitlement.WITHIN_QUOTA
            for each in theirs
        )

    def _counts_on(self, pod: Pod) -> bool:
        """Say whether the preemptor's affinity or spread counts a pod.

        Such a pod is not moved, or the preemptor's place might rest on a replacement that is late.
        """
        counts = self._queues.index.pod_counts
        return any(counts.matches(selector, pod) for selector in self._enabling_selectors)

    def _is_stale(self, victim_group: VictimGroup) -> bool:
        stale = self.context.protections.stale
        return all(pod.uid in stale and not self._is_of_own_gang(pod) for pod in victim_group.pods)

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

    def _paths_to(self, preemptor_queue: QueueNode, victim_queue: QueueNode) -> QueuePaths:
        if victim_queue not in self._paths:
            self._paths[victim_queue] = diverging_paths(preemptor_queue, victim_queue)
        return self._paths[victim_queue]

    def _victim_entitlement(
        self, path: list[QueueNode], contested: frozenset[int]
    ) -> tuple[Entitlement, Entitlement]:
        """Return the victims' entitlement where the paths part, and that of their own queue."""
        version = self._queues.usage.version
        known = self._victim_entitlements.get((path[0], contested))
        if known is None or known[0] != version:
            own = self._fair_share.entitlement(path[0], contested, {})
            overall = victim_entitlement(self._fair_share, path, contested) if path[1:] else own
            known = self._victim_entitlements[path[0], contested] = (version, overall, own)
        return known[1:]

    def _contested_resources(self, allocations: list[Allocation]) -> frozenset[int]:
        """Return the resources by which the victims' queue is measured: those that they have.

        If both sides have GPUs, only GPUs count, so that none is taken for using too much CPU.
        """
        held, queues = frozenset[int](), self._queues
        for allocation in allocations:
            kind = queues.index.node_infos[allocation.node].kind
            held = held.union(queues.usage.charge(allocation.pod.shape, kind))
        return held - _CPU_AND_MEMORY if self.milli and GPUS in held else held

    def _milli_of(self, allocations: Sequence[Allocation]) -> int:
        node_infos, milli = self._queues.index.node_infos, 0
        for allocation in allocations:
            milli += allocation.pod.shape.milli_on(node_infos[allocation.node].kind)
        return milli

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
        if (
            victim_group.gang_impact is GangImpact.WHOLE
            and eligibility.reason is not PreemptionReason.STALE
        ):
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
            below = self._paths_to(self.queue, victim_queue).victim[:-1]
            values = [
                (each.queue.reclaim_after_seconds, each.queue.name)
                for each in victim_queue.path()
                if each.queue.reclaim_after_applies_to_all or each not in below
            ]
        return next(((value, name) for value, name in values if value is not None), (0, ""))

    def _need(self, kind: GpuKind | None) -> QuotaCharge:
        """Return the preemptor's charge on one kind of GPU, or for None the most it could be."""
        if kind not in self._needs:
            self._needs[kind] = need_of(self._fair_share, self.pods, kind)
        return self._needs[kind]

    def _need_left(self, kind: GpuKind | None) -> QuotaCharge:
        need = self._need(kind)
        return {each: n - self.held[each] for each, n in need.items()} if self.held else need

    def _current_entitlement(self) -> Entitlement:
        if self.queue is None:
            return Entitlement.BORROWING
        return self._fair_share.entitlement(self.queue, self._need(None), {})

    def _own_entitlement(self, kind: GpuKind | None) -> Entitlement:
        path = [self.queue] if self.queue else []
        return preemptor_entitlement(self._fair_share, path, self._need(kind))
