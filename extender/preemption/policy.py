"""Which running pods may be made to go for one waiter, and on what ground."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.index.cluster import Trial
from extender.kernels.queue_usage import BYTES, GPUS, MILLICORES
from extender.model.gpus import GpuKind
from extender.model.pod import Pod, all_batch, has_batch
from extender.model.preemption import Recovery
from extender.model.resources import CPU, MILLI
from extender.preemption.protections import Protections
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
    victim_entitlement,
)
from extender.queues.fair_share import Entitlement, FairShare
from extender.queues.tree import QueueNode
from extender.queues.usage import QuotaCharge

CORES_PER_GPU = 16
"""Weighs the work of a pod without GPUs."""
ONLY_BATCH = "the rule that no service is evicted for batch work"
_OVERDUE_SECONDS = 30
_MOVES, _CPU_AND_MEMORY = frozenset({PreemptionReason.MOVE}), frozenset({MILLICORES, BYTES})


class VictimGroup(NamedTuple):
    """A pod and the members of its gang that cannot stay without it."""

    pods: Sequence[Pod]
    ends_group: bool = False
    gang_impact: GangImpact = GangImpact.WHOLE
    since: int = 0


class PreemptionContext(NamedTuple):
    """What a search for room may consult."""

    fair_share: FairShare
    running_pods: RunningPods
    protections: Protections
    victim_group_of: Callable[[Pod, Set[str]], VictimGroup | None]
    """Is given the UIDs that are lost already. None if the gang cannot be touched now."""
    unix_time: float
    may_move: bool

    def new_scenario(self, trial: Trial) -> Scenario:
        return Scenario(
            trial, self.protections.pending_evictions.keys(), self.protections.spent(self.unix_time)
        )


class _Eligibility(NamedTuple):
    reason: PreemptionReason
    entitlement: int = 0
    """Of the victim's own queue."""
    victim_queue: QueueNode | None = None


class VictimPolicy:
    def __init__(self, context: PreemptionContext, pods: Sequence[Pod]) -> None:
        self.context = context
        self.pods = pods
        self.allowed_reasons: Set[PreemptionReason] = frozenset()
        """Those that the search may use now."""
        self.blocking_reasons: set[str] = set()
        """What protected the pods that could otherwise have gone."""
        self.priority = min(pod.priority for pod in pods)
        self._is_batch = has_batch(pods)
        self._fair_share, self._queues = context.fair_share, context.fair_share.queues
        self.queue = self._queues.queue_node_of(pods[0])
        self._needs: dict[GpuKind | None, QuotaCharge] = {}
        self.milli = self._need(None).get(GPUS, 0)
        """The most that its GPUs may come to."""
        kinds = (None, *self._queues.usage.kinds) if self.queue else (None,)
        self._own_entitlements = {kind: self._own_entitlement(kind) for kind in kinds}
        """From before anything is taken out: a queue cannot preempt its way to a claim."""
        self._entitlement_before = self._current_entitlement()
        self._sides: dict[QueueNode, QueuePaths] = {}
        self._runtimes: dict[QueueNode | None, tuple[float, str]] = {None: (0, "")}
        self._victim_entitlements: dict[
            tuple[QueueNode, frozenset[int]], tuple[int, Entitlement, Entitlement]
        ] = {}
        """A holder's title and its own standing, with the version of the books that they are of."""

    @property
    def best_entitlement(self) -> Entitlement:
        return max(self._own_entitlements.values())

    def is_within_a_quota(self) -> bool:
        """Say whether the waiter is within a quota, at any level."""
        above = list(self.queue.path())[1:] if self.queue else []
        needs = self._needs.values()
        entitlements = (
            self._fair_share.entitlement(each, need, need) for each in above for need in needs
        )
        return max([self.best_entitlement, *entitlements]) >= Entitlement.WITHIN_QUOTA

    def is_self_defeating(self, scenario: Scenario) -> bool:
        """Say whether the waiter, now placed, has preempted its own queue out of its share.

        While another queue is short, it would be reclaimed, its victims would reclaim in turn, and
        it would preempt them again.
        """
        preempts = any(
            each.cost.reason is PreemptionReason.PREEMPT for each in scenario.disruptions
        )
        falls = (
            preempts
            and self._entitlement_before > self._current_entitlement() == Entitlement.BORROWING
        )
        return bool(falls and self.queue and self._fair_share.is_another_short(self.queue))

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        pod = allocation.pod
        if allocation.leaving:
            left = pod.gone_by - self.context.unix_time if pod.gone_by else 0
            return (
                Disruption([allocation], DisruptionCost(work=max(left, 0)))
                if left > -_OVERDUE_SECONDS
                else None
            )
        victim_group = (
            self.context.victim_group_of(pod, scenario.removed_uids)
            if not self.allowed_reasons <= _MOVES
            else None
        )
        if (
            victim_group
            and PreemptionReason.STALE in self.allowed_reasons
            and self._is_stale(victim_group)
        ):
            return self._unless_protected(
                victim_group, _Eligibility(PreemptionReason.STALE), scenario
            )
        if victim_group is None or not all(map(self._is_evictable, victim_group.pods)):
            return None
        index = self._queues.index
        by_queue: dict[QueueNode | None, list[Allocation]] = {}
        for each in victim_group.pods:
            by_queue.setdefault(self._queues.queue_node_of(each), []).append(
                index.allocations[each.uid]
            )
        kind, gravest = index.node_infos[allocation.node].kind, None
        for queue, allocations in by_queue.items():
            eligibility = self._eligibility(queue, allocations, kind, scenario)
            if eligibility is None or eligibility.reason not in self.allowed_reasons:
                return None
            gravest = eligibility if gravest is None or eligibility[:2] > gravest[:2] else gravest
        return gravest and self._unless_protected(victim_group, gravest, scenario)

    def eviction_outside_queues(
        self, allocation: Allocation, scenario: Scenario
    ) -> Disruption | None:
        """Apply only what protects any pod."""
        if allocation.pod.traits.preemptible is False:
            return None
        return self._unless_protected(
            VictimGroup([allocation.pod], gang_impact=GangImpact.ELASTIC),
            _Eligibility(PreemptionReason.PREEMPT),
            scenario,
        )

    def move_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        """Only what is smaller moves, so that two pods cannot move each other."""
        pod, kind = allocation.pod, self._queues.index.node_infos[allocation.node].kind
        if PreemptionReason.MOVE not in self.allowed_reasons or allocation.leaving:
            return None
        if self._milli_of([allocation]) >= self._need(kind).get(GPUS, 0):
            return None
        queue_node = self._queues.queue_node_of(pod)
        comparable = not (queue_node and self.queue) or queue_node is self.queue
        outranks = comparable and pod.priority > self.priority
        if outranks or not (is_movable(pod) and self._is_evictable(pod)):
            return None
        if (
            self.context.running_pods.ready[pod.traits.service] - pod.ready
            < pod.traits.min_ready_peers
        ):
            return None
        if queue_node and self._is_guaranteed_against_a_borrower(queue_node, allocation, scenario):
            self.blocking_reasons.add(
                "their Queue's quota, as nothing within it is moved for a borrower"
            )
            return None
        if self.context.protections.settled.get(pod.uid, 0) > self.context.unix_time:
            self.blocking_reasons.add("the cool-down after a move")
            return None
        return self._unless_protected(
            VictimGroup([pod], since=pod.since), _Eligibility(PreemptionReason.MOVE), scenario
        )

    def _is_guaranteed_against_a_borrower(
        self, victim_queue: QueueNode, allocation: Allocation, scenario: Scenario
    ) -> bool:
        """Say whether the pod is within a quota, and the waiter is not. Each move counts once."""
        ours, theirs = self.best_entitlement, [victim_queue]
        if self.queue and self.queue is not victim_queue:
            paths = self._sides_of(self.queue, victim_queue)
            ours = max(
                ours, preemptor_entitlement(self._fair_share, paths.preemptor, self._need(None))
            )
            theirs = paths.victim
        elif not self.queue:
            theirs = list(victim_queue.path())
        if ours >= Entitlement.WITHIN_QUOTA:
            return False
        contested, moved = self._contested_resources([allocation]), Counter[QueueNode]()
        for disruption in scenario.disruptions:
            if disruption.placeholder and (
                queue_node := self._queues.queue_node_of(disruption.placeholder)
            ):
                moved.update(dict.fromkeys(queue_node.path(), disruption.milli))
        return any(
            self._fair_share.entitlement(each, contested, {GPUS: -moved[each]})
            >= Entitlement.WITHIN_QUOTA
            for each in theirs
        )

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
        return (
            not pod.non_preemptible
            if queues.queue_node_of(pod)
            else pod.traits.preemptible is not False
        )

    def _eligibility(
        self,
        victim_queue: QueueNode | None,
        allocations: list[Allocation],
        kind: GpuKind,
        scenario: Scenario,
    ) -> _Eligibility | None:
        """Rule on pods that are all of one queue."""
        own = self._own_entitlements.get(kind, self._own_entitlements[None])
        if self.queue and victim_queue and victim_queue is not self.queue:
            paths = self._sides_of(self.queue, victim_queue)
            above = paths.preemptor[1:]
            title = (
                preemptor_entitlement(self._fair_share, above, self._need(kind)) if above else own
            )
            return (
                self._reclaim_eligibility(title, paths.victim, allocations, scenario)
                if own >= Entitlement.WITHIN_FAIR_SHARE
                else None
            )
        if max(allocation.pod.priority for allocation in allocations) >= self.priority:
            return None
        if victim_queue is self.queue:
            return _Eligibility(PreemptionReason.PREEMPT)
        if victim_queue is None:
            return (
                _Eligibility(PreemptionReason.PREEMPT) if own >= Entitlement.WITHIN_QUOTA else None
            )
        entitlement = self._fair_share.entitlement(
            victim_queue, self._contested_resources(allocations), {}
        )
        return (
            _Eligibility(PreemptionReason.PREEMPT, entitlement)
            if entitlement < Entitlement.WITHIN_QUOTA
            else None
        )

    def _reclaim_eligibility(
        self,
        title: Entitlement,
        side: list[QueueNode],
        allocations: list[Allocation],
        scenario: Scenario,
    ) -> _Eligibility | None:
        if not side:
            return _Eligibility(PreemptionReason.RECLAIM) if title > Entitlement.BORROWING else None
        contested = self._contested_resources(allocations)
        theirs, entitlement = self._victim_entitlement(side, contested)
        if title <= theirs:
            return None
        # After a large victim, a smaller one before it must have no claim in return.
        milli, taken = self._milli_of(allocations), scenario.reclaimed[side[-1]]
        smallest = min([n for n, count in taken.items() if n * count], default=milli)
        if smallest < milli:
            back = dict.fromkeys(contested - _CPU_AND_MEMORY, smallest - milli)
            if self._fair_share.entitlement(side[-1], contested, back) >= title:
                return None
        respite = self.context.protections.respite.get(allocations[0].pod.uid, 0)
        if title == Entitlement.WITHIN_FAIR_SHARE and respite > self.context.unix_time:
            self.blocking_reasons.add("the respite of a job that starved")
            return None
        return _Eligibility(PreemptionReason.RECLAIM, entitlement, side[-1])

    def _sides_of(self, preemptor_queue: QueueNode, victim_queue: QueueNode) -> QueuePaths:
        if victim_queue not in self._sides:
            self._sides[victim_queue] = diverging_paths(preemptor_queue, victim_queue)
        return self._sides[victim_queue]

    def _victim_entitlement(
        self, side: list[QueueNode], contested: frozenset[int]
    ) -> tuple[Entitlement, Entitlement]:
        known, version = (
            self._victim_entitlements.get((side[0], contested)),
            self._queues.usage.version,
        )
        if known is None or known[0] != version:
            own = self._fair_share.entitlement(side[0], contested, {})
            title = victim_entitlement(self._fair_share, side, contested, {}) if side[1:] else own
            known = self._victim_entitlements[side[0], contested] = (version, title, own)
        return known[1:]

    def _contested_resources(self, allocations: list[Allocation]) -> frozenset[int]:
        """GPUs are taken only for having too many GPUs, if it is GPUs that are wanted."""
        held, queues = frozenset[int](), self._queues
        for allocation in allocations:
            held = held.union(
                queues.usage.charge(
                    allocation.pod.shape, queues.index.node_infos[allocation.node].kind
                )
            )
        return held - _CPU_AND_MEMORY if self.milli and GPUS in held else held

    def _milli_of(self, allocations: Sequence[Allocation]) -> int:
        node_infos, milli = self._queues.index.node_infos, 0
        for allocation in allocations:
            milli += allocation.pod.shape.milli_on(node_infos[allocation.node].kind)
        return milli

    def _unless_protected(
        self, victim_group: VictimGroup, eligibility: _Eligibility, scenario: Scenario
    ) -> Disruption | None:
        protections, pods, now = self.context.protections, victim_group.pods, self.context.unix_time
        if blocking_reason := self._blocking_reason(
            victim_group, eligibility
        ) or protections.blocking_reason(pods, scenario.budgets_spent, now):
            self.blocking_reasons.add(blocking_reason)
            return None
        index, first = self._queues.index, pods[0]
        allocations, work, milli, priority = [], 0.0, 0, first.priority
        recovery = Recovery.REPLACED
        for pod in pods:
            allocations.append(allocation := index.allocations[pod.uid])
            own = pod.shape.milli_on(index.node_infos[allocation.node].kind)
            size = (own or dict(pod.shape.requests).get(CPU, 0) / CORES_PER_GPU) / MILLI
            work += size * max(now - allocation.pod.since, 1)
            milli, priority = milli + own, max(priority, pod.priority)
            recovery = max(recovery, pod.traits.if_evicted.recovery)
        gang, turn = (first.gang.key, first.gang.start_order[1]) if first.gang else ("", 0)
        cost = DisruptionCost(
            eligibility.reason,
            eligibility.entitlement,
            recovery,
            priority,
            victim_group.gang_impact,
            work,
            len(pods),
            -turn,
        )
        budgets = [budget.uid for budget in protections.budgets_of(pods)]
        return Disruption(
            allocations,
            cost,
            gang,
            victim_group.ends_group,
            budgets,
            None,
            eligibility.victim_queue,
            milli,
        )

    def _blocking_reason(self, victim_group: VictimGroup, eligibility: _Eligibility) -> str:
        """Name what protects the pods from this waiter in particular, or return ""."""
        pods, waiter = victim_group.pods, self.pods[0]
        if self._is_batch and not all_batch(pods):
            return ONLY_BATCH
        if (
            victim_group.gang_impact is GangImpact.WHOLE
            and eligibility.reason is not PreemptionReason.STALE
        ):
            seconds, queue = self._minimum_runtime(pods[0])
            if max(self.context.unix_time - victim_group.since, 0) < seconds:
                return f"the minimum runtime of Queue {queue} ({seconds:g} s)"
        # The workload's controller spends `maxUnavailable` itself, at a moment of its own.
        service = waiter.traits.service
        if service and any(pod.ready and pod.traits.service == service for pod in pods):
            return "the maxUnavailable of its own rollout"
        return ""

    def _minimum_runtime(self, pod: Pod) -> tuple[float, str]:
        victim_queue = self._queues.queue_node_of(pod)
        if victim_queue and victim_queue not in self._runtimes:
            self._runtimes[victim_queue] = self._first_runtime(victim_queue)
        return self._runtimes[victim_queue]

    def _first_runtime(self, victim_queue: QueueNode) -> tuple[float, str]:
        """Return the first that is set, from the queue upwards, and whose it is."""
        if self.queue is None or self.queue is victim_queue:
            values = [
                (each.queue.preempt_after_seconds, each.queue.name) for each in victim_queue.path()
            ]
        else:
            below = diverging_paths(self.queue, victim_queue).victim[:-1]
            binding = (
                a
                for a in victim_queue.path()
                if a.queue.reclaim_after_applies_to_all or a not in below
            )
            values = [(each.queue.reclaim_after_seconds, each.queue.name) for each in binding]
        return next(((value, name) for value, name in values if value is not None), (0, ""))

    def _need(self, kind: GpuKind | None) -> QuotaCharge:
        if kind not in self._needs:
            self._needs[kind] = need_of(self._fair_share, self.pods, kind)
        return self._needs[kind]

    def _current_entitlement(self) -> Entitlement:
        if self.queue is None:
            return Entitlement.BORROWING
        return self._fair_share.entitlement(self.queue, self._need(None), {})

    def _own_entitlement(self, kind: GpuKind | None) -> Entitlement:
        side = [self.queue] if self.queue else []
        return preemptor_entitlement(self._fair_share, side, self._need(kind))
