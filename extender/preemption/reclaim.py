"""What the queues' entitlements let one preemptor take. This is where a reclaim is decided.

`VictimPolicy` asks here about pods that are Berth's to evict, and applies the protections to the
answer. `queues/entitlement.py` says how entitled a queue is.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from extender.index.allocations import Allocation
from extender.kernels.queue_usage import ENTITLED, GPUS, HOST_RESOURCES, RETAINED
from extender.model.gpus import GpuKind
from extender.model.pod import Pod
from extender.preemption.cost import Eligibility
from extender.preemption.scenario import PreemptionReason, Scenario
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

_CPU_AND_MEMORY = frozenset(HOST_RESOURCES)


class ReclaimRules:
    """A preemptor's entitlement, compared with those of its possible victims."""

    def __init__(self, fair_share: FairShare, pods: Sequence[Pod]) -> None:
        self.takes_any_order = False
        """Whether a reclaim is allowed if it would have been, had the largest victim come last."""
        self.held = Counter[int]()
        """The charge of the preemptor's pods that have holds while victims are still sought."""
        self._fair_share, self._queues, self._pods = fair_share, fair_share.queues, pods
        self.queue = self._queues.queue_node_of(pods[0])
        self._needs: dict[GpuKind | None, QuotaCharge] = {}
        self.milli = self.need(None).get(GPUS, 0)
        """The most that the preemptor's GPUs may come to, in thousandths."""
        self._split_kinds: set[GpuKind] = set()
        """The kinds of GPU whose model's quota covers a part of a gang that is within its quota."""
        kinds = (None, *self._queues.usage.kinds) if self.queue else (None,)
        self._own_entitlements = {kind: self._own_entitlement(kind) for kind in kinds}
        """From before any victim is removed, so that preempting cannot earn a right to reclaim."""
        self._entitlement_before = self._current_entitlement()
        self._paths: dict[QueueNode, QueuePaths] = {}
        self._victim_entitlements: dict[
            tuple[QueueNode, frozenset[int]], tuple[int, Entitlement, Entitlement]
        ] = {}
        """Results of `_victim_entitlement`, each after the version of the usage that it is for."""
        self._last_key: object = None
        self._last_decision: tuple[Entitlement, Eligibility | None] = Entitlement.BORROWING, None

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
        it would preempt them again. The same goes for a gang with too much of one GPU model.
        """
        if self.queue and self._split_kinds and self._overfills_a_model(self.queue):
            return True
        if self.queue is None or self._entitlement_before == Entitlement.BORROWING:
            return False
        if all(each.cost.reason is not PreemptionReason.PREEMPT for each in scenario.disruptions):
            return False
        borrows = self._current_entitlement() == Entitlement.BORROWING
        return borrows and self._fair_share.is_another_short(self.queue)

    def overdrawn_ancestor(self) -> QueueNode | None:
        """Return the highest ancestor that the preemptor would take beyond its fair share."""
        above, need = list(self.queue.path())[:0:-1] if self.queue else [], self.need(None)
        borrowing = Entitlement.BORROWING
        entitlement = self._fair_share.entitlement
        return next((each for each in above if entitlement(each, need, need) is borrowing), None)

    def entitlement_on(self, kind: GpuKind) -> Entitlement:
        return self._own_entitlements.get(kind, self._own_entitlements[None])

    def entitlement_against(self, victim_queue: QueueNode | None, kind: GpuKind) -> Entitlement:
        """Return its entitlement where its path parts from a victim's, or else at the top."""
        ours = self.entitlement_on(kind)
        if self.queue is None or ours is Entitlement.BORROWING:
            return Entitlement.BORROWING
        path = self.paths_to(victim_queue).preemptor if victim_queue else list(self.queue.path())
        if not path[1:]:
            return ours
        # The queue's own entitlement is from before any victim, so preempting adds nothing.
        path = path if ours >= Entitlement.WITHIN_QUOTA else path[1:]
        return preemptor_entitlement(self._fair_share, path, self._need_left(kind))

    def decide(
        self,
        victim_queue: QueueNode,
        allocations: list[Allocation],
        kind: GpuKind,
        scenario: Scenario,
    ) -> tuple[Entitlement, Eligibility | None]:
        """Return `entitlement_against` a queue and `reclaim_from` it. Pods in a row share these."""
        version, shape = self._queues.usage.version, allocations[0].pod.shape
        key = (version, victim_queue, shape, kind, self.takes_any_order, scenario)
        if allocations[1:] or self.held or key != self._last_key:
            ours, eligibility = self.entitlement_against(victim_queue, kind), None
            if ours is not Entitlement.BORROWING:
                eligibility = self.reclaim_from(victim_queue, allocations, ours, scenario)
            self._last_key = None if allocations[1:] or self.held else key
            self._last_decision = ours, eligibility
        return self._last_decision

    def reclaim_from(
        self,
        victim_queue: QueueNode,
        allocations: list[Allocation],
        ours: Entitlement,
        scenario: Scenario,
    ) -> Eligibility | None:
        """Decide whether pods of another queue may be evicted, given `entitlement_against` it.

        They may if the preemptor is better entitled than they are. Priorities do not count.
        """
        paths = self.paths_to(victim_queue)
        if not paths.victim:
            # The pods are in an ancestor of the preemptor's queue, where they have no entitlement.
            return Eligibility(PreemptionReason.RECLAIM)
        contested, milli = self.contested_resources(allocations), self.milli_of(allocations)
        theirs, of_own_queue = self._victim_entitlement(paths.victim, contested)
        if self.takes_any_order and ours >= Entitlement.WITHIN_QUOTA:
            theirs = self._with_largest_back(paths.victim, contested, milli, scenario)
        else:
            theirs = max(theirs, self._with_smallest_back(paths.victim, contested, milli, scenario))
        if ours <= theirs:
            return None
        # While its own department borrows more than theirs, the preemptor takes from that first.
        spared = len(Entitlement) if paths.preemptor[1:] and self._borrows_more(paths, milli) else 0
        return Eligibility(PreemptionReason.RECLAIM, of_own_queue + spared, victim_queue)

    def paths_to(self, victim_queue: QueueNode) -> QueuePaths:
        if victim_queue not in self._paths:
            self._paths[victim_queue] = diverging_paths(self.queue, victim_queue)
        return self._paths[victim_queue]

    def forbids_move(
        self, victim_queue: QueueNode, allocation: Allocation, scenario: Scenario
    ) -> bool:
        """Say whether the pod is within a quota and the preemptor is not.

        The placeholders of pods that the scenario has moved are left out of their queues' usage.
        """
        ours, theirs = self.best_entitlement, [victim_queue]
        if self.queue and self.queue is not victim_queue:
            paths = self.paths_to(victim_queue)
            ours = max(
                ours,
                preemptor_entitlement(self._fair_share, paths.preemptor, self._need_left(None)),
            )
            theirs = paths.victim
        elif not self.queue:
            theirs = list(victim_queue.path())
        if ours >= Entitlement.WITHIN_QUOTA:
            return False
        contested, moved = self.contested_resources([allocation]), Counter[QueueNode]()
        for disruption in scenario.disruptions:
            placeholders = disruption.placeholders
            if placeholders and (queue_node := self._queues.queue_node_of(placeholders[0])):
                moved.update(dict.fromkeys(queue_node.path(), disruption.milli))
        return any(
            self._fair_share.entitlement(each, contested, {GPUS: -moved[each]})
            >= Entitlement.WITHIN_QUOTA
            for each in theirs
        )

    def contested_resources(self, allocations: list[Allocation]) -> frozenset[int]:
        """Return the resources by which the victims' queue is measured: those that they have.

        If both sides have GPUs, only GPUs count, so that none is taken for using too much CPU.
        """
        held, queues = frozenset[int](), self._queues
        for allocation in allocations:
            kind = queues.index.node_infos[allocation.node].kind
            held = held.union(queues.usage.charge(allocation.pod.shape, kind))
        return held - _CPU_AND_MEMORY if self.milli and GPUS in held else held

    def milli_of(self, allocations: Sequence[Allocation]) -> int:
        node_infos, milli = self._queues.index.node_infos, 0
        for allocation in allocations:
            milli += allocation.pod.shape.milli_on(node_infos[allocation.node].kind)
        return milli

    def need(self, kind: GpuKind | None) -> QuotaCharge:
        """Return the preemptor's charge on one kind of GPU, or for None the most it could be."""
        if kind not in self._needs:
            self._needs[kind] = need_of(self._fair_share, self._pods, kind)
        return self._needs[kind]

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

    def _need_left(self, kind: GpuKind | None) -> QuotaCharge:
        need = self.need(None if kind in self._split_kinds else kind)
        return {each: n - self.held[each] for each, n in need.items()} if self.held else need

    def _current_entitlement(self) -> Entitlement:
        if self.queue is None:
            return Entitlement.BORROWING
        return self._fair_share.entitlement(self.queue, self.need(None), {})

    def _own_entitlement(self, kind: GpuKind | None) -> Entitlement:
        path = [self.queue] if self.queue else []
        entitlement_for = partial(preemptor_entitlement, self._fair_share, path)
        whole = entitlement_for(self.need(kind))
        if whole >= Entitlement.WITHIN_QUOTA or not (
            kind and self._queues.tree.models and self._pods[1:]
        ):
            return whole
        largest = max(self._pods, key=lambda pod: pod.shape.milli)
        one = entitlement_for(need_of(self._fair_share, [largest], kind))
        if min(one, entitlement_for(self.need(None))) < Entitlement.WITHIN_QUOTA:
            return whole
        self._split_kinds.add(kind)
        return Entitlement.WITHIN_QUOTA

    def _overfills_a_model(self, queue_node: QueueNode) -> bool:
        """Say whether a gang that was to be split over models borrows on one, where it is held."""
        index, usage = self._queues.index, self._queues.usage
        placed = {
            (pod.shape, index.node_infos[index.holds[pod.uid].node].kind) for pod in self._pods
        }
        charges = (usage.charge(shape, kind) for shape, kind in placed if kind in self._split_kinds)
        entitlements = (self._fair_share.entitlement(queue_node, each, {}) for each in charges)
        return any(each < Entitlement.WITHIN_QUOTA for each in entitlements)
