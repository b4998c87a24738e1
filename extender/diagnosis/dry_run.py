"""What would happen to pods that are not in the cluster, if they were created now.

`/dry-run`, `POST /explain` and shadow mode ask this. The pods are tried in order, in one trial on
the real index, so each finds the room and the disruption budgets that the earlier ones have left.
The first that would wait gets a full diagnosis. One whose affinity or spread a later pod may
satisfy is postponed, and tried again after the others.

Afterwards the trial is undone, and the queues' requests and the pending evictions are as before.
The work is bounded. Pods beyond the bound, or whose search for victims met its own, are *untried*.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.diagnosis.assess import NotTried, own_defect
from extender.diagnosis.attempts import (
    DRY_RUN_PREFIX,
    Fits,
    NoRoom,
    PreemptionOutcome,
    placements_of,
    try_placement,
    try_preemption,
)
from extender.diagnosis.diagnose import short_of_room
from extender.diagnosis.dry_run_claims import shared_claims, unchecked_volumes, with_settled_claims
from extender.diagnosis.messages.blockers import not_tried_blocker, refusal_blocker
from extender.diagnosis.messages.words import counted
from extender.diagnosis.queue_position import (
    QueuePosition,
    is_queueable,
    queue_position,
)
from extender.diagnosis.result import THOROUGH, Diagnosis, PodPlacement, SchedulingStatus
from extender.diagnosis.volume_controller import assuming, new_volumes
from extender.engine.admission import with_gang_admissions
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.evict.context import assume_plan
from extender.engine.evict.vouching import needs_unknown_namespaces
from extender.engine.ownership import is_left_to_berth
from extender.index.allocations import AllocationState
from extender.index.cluster import Trial
from extender.model.gang import GroupSpec
from extender.model.pod import DEFAULT_SCHEDULER, Pod, PodPhase, Strictness, admitted_as
from extender.model.preemption import PreemptionTraits
from extender.model.refusal import PodRefusal
from extender.model.text import listed
from extender.placement.gang.pod_sets import Peers
from extender.preemption.find import PreemptionPlan
from extender.state.actions import Eviction
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.store import PodStore

MAX_PODS = 2048

_KEY = "/dry run"
_EFFORT = 100_000
"""The writes to the index after which no further pod is tried."""
_EFFORT_PER_POD, _EFFORT_OF_CLUSTER_RULES = 6, 10
"""What an attempt is charged for work that writes nothing, and what such rules add to that."""


@dataclass(slots=True)
class DryRunResult:
    """Which of a dry run's pods would start, and where, and which would wait."""

    placements: list[PodPlacement] = field(default_factory=list)
    victims: list[Eviction] = field(default_factory=list)
    leaving: int = 0
    """The number of pods that are leaving anyway, and whose room would be waited for."""
    waiting: list[Pod] = field(default_factory=list)
    untried: list[Pod] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    """Of the first pod that would wait, as is `position`."""
    position: QueuePosition | None = None
    notes: dict[str, None] = field(default_factory=dict)
    unchecked: dict[str, None] = field(default_factory=dict)
    """The parts of the pods for which kube-scheduler may yet refuse them. `notes` says why."""

    def as_diagnosis(self) -> Diagnosis:
        """Word the whole result. This extends `diagnosis` in place, so call it once."""
        placed = len(self.placements)
        nodes = listed(sorted({each.node for each in self.placements}))
        words = f"{counted(placed, 'pod')} would go to {nodes}"
        if self.victims:
            words += f", after the eviction of {listed([each.pod.key for each in self.victims])}"
        elif self.leaving:
            words += f", once the {counted(self.leaving, 'pod')} that Berth sees leaving are gone"
        found = self.diagnosis or Diagnosis(SchedulingStatus.STARTING, words)
        if self.diagnosis and placed and not self.waiting:
            found.sentence = f"{words}; the next {found.sentence}"
        elif self.diagnosis and placed:
            found.sentence = (
                f"{words}; {len(self.waiting)} would wait, as the first {found.sentence}"
            )
        found.placements, found.victims = self.placements, self.victims or found.victims
        found.notes += self.notes
        if found.suggestions and len(self.waiting) > 1 and not self.waiting[0].gang:
            found.notes.append(f"each change would start {self.waiting[0].key}, not all that wait")
        if self.untried:
            untried = counted(len(self.untried), "pod")
            found.notes.append(f"it was cut short, so whether {untried} would start is unknown")
        return found


def copies_of(pod: Pod, *, adopted: bool) -> list[PendingPod]:
    """Return a copy of a pod to dry-run, or a whole gang of copies if that is not too large."""
    gang = pod.gang and replace(
        pod.gang,
        key=DRY_RUN_PREFIX + pod.gang.key,
        groups=(GroupSpec(pod.gang.name, pod.gang.size),),
    )
    new = replace(
        admitted_as(pod, None), gang=gang, node="", phase=PodPhase.ACTIVE, terminating=False
    )
    size = gang.size if gang and 1 < gang.size <= MAX_PODS else 1
    copies = [new, *[replace(new, volume_claims=shared_claims(pod))] * (size - 1)]
    return [
        PendingPod(replace(each, uid=f"{DRY_RUN_PREFIX}{n}"), adopted=adopted)
        for n, each in enumerate(copies)
    ]


def dry_run(state: SchedulerState, new_pods: Sequence[PendingPod], now: float) -> DryRunResult:
    """Try new pods. Their UIDs and their gangs' keys must start with `DRY_RUN_PREFIX`."""
    new_pods = [_as_its_scheduler_sees(state, each) for each in new_pods]
    pods = with_settled_claims(state, with_gang_admissions([each.pod for each in new_pods]))
    new_pods = [dataclasses.replace(one, pod=pod) for one, pod in zip(new_pods, pods, strict=True)]
    with (
        _counted_as_requested(state, pods),
        with_usable_reservations(state, _KEY, pods, now),
        state.protections.supposing(),
        state.index.trial() as trial,
        ExitStack() as volumes,
    ):
        return _DryRun(state, new_pods, trial, volumes, now).run()


def _as_its_scheduler_sees(state: SchedulerState, pending: PendingPod) -> PendingPod:
    """Strip a pod that only the default scheduler would see of its gang, queue and policies."""
    pod = pending.pod
    if pod.scheduler != DEFAULT_SCHEDULER or is_left_to_berth(state, pending):
        return pending
    shape = replace(pod.shape, nvlink=Strictness.IGNORE, numa=Strictness.IGNORE, policy="")
    plain = replace(pod, shape=shape, managed=False, gang=None, traits=PreemptionTraits())
    return PendingPod(plain, scheduler_message=pending.scheduler_message)


class _DryRun:
    """One dry run. Its pods have their own store, in which those that find room are running."""

    def __init__(
        self,
        state: SchedulerState,
        new_pods: Sequence[PendingPod],
        trial: Trial,
        volumes: ExitStack,
        now: float,
    ) -> None:
        """`volumes` takes away the volumes that are made for the pods."""
        self.result = DryRunResult()
        self._state, self._trial, self._now = state, trial, now
        self._pods, self._version_limit = PodStore(), state.index.table.version + _EFFORT
        self._volumes, self._placed = volumes, list[Pod]()
        self._failed: dict[object, list[Pod]] = {}
        """By kind of pod: the list of the result that such pods go to."""
        self._cut_short: set[str] = set()
        self._users = Counter(ref.name for each in new_pods for ref in each.pod.volume_claims)
        for each in new_pods:
            self._pods.pending[each.pod.uid] = each
            self._pods.put(each.pod)

    def run(self) -> DryRunResult:
        self._note_unchecked()
        uids, may_postpone = list(self._pods.pending), True
        while uids:
            before = len(self._placed)
            uids = self._try_in_order(uids, may_postpone=may_postpone)
            may_postpone = len(self._placed) > before
        self.result.placements = placements_of(self._state, self._placed)
        return self.result

    def _try_in_order(self, uids: list[str], *, may_postpone: bool) -> list[str]:
        """Try each of these pods, and return those that are postponed."""
        store, table = self._pods, self._state.index.table
        postponed, postponed_kinds = list[str](), set[object]()
        for uid in uids:
            # A member that its gang starts without is tried again, after the gang.
            while pending := store.pending.get(uid):
                gang = store.unstarted_gang_of(pending.pod)
                kind = gang.key if gang else _equivalence_class(self._state, pending.pod)
                if kind in self._failed:
                    self._failed[kind].append(pending.pod)
                elif kind in postponed_kinds:
                    postponed.append(uid)
                    self._version_limit -= 1
                elif table.version > self._version_limit:
                    self.result.untried.append(pending.pod)
                else:
                    is_final = not (may_postpone and _may_be_enabled(gang or pending))
                    started = self._start(pending, gang, is_final=is_final)
                    self._record_start(started)
                    if not started and is_final:
                        self._failed[kind] = self._list_for(gang or pending)
                    elif not started:
                        postponed_kinds.add(kind)
                    continue
                break
        return postponed

    def _list_for(self, failed: Gang | PendingPod) -> list[Pod]:
        uids = failed.pending if isinstance(failed, Gang) else [failed.pod.uid]
        return self.result.waiting if self._cut_short.isdisjoint(uids) else self.result.untried

    def _record_start(self, pods: Sequence[Pod]) -> None:
        """Let the pods run. A claim that others use too gets its volume where the first one is."""
        index = self._state.index
        self._placed += pods
        for pod in pods:
            node = (hold := index.allocations[pod.uid]).node
            self._pods.put(replace(pod, node=node))
            if pod.hard_spread:
                # Past kube-scheduler's filters, its spread binds no other pod.
                self._trial.put(replace(hold, state=AllocationState.BINDING))
            shared = (ref for ref in pod.volume_claims if self._users[ref.name] > 1)
            if volumes := list(new_volumes(index.storage, shared, index.nodes[node])):
                self._volumes.enter_context(assuming(index.storage, volumes))

    def _start(self, pending: PendingPod, gang: Gang | None, *, is_final: bool) -> Sequence[Pod]:
        """Place a pod and those that start with it, and return them: none if it waits.

        A wait is diagnosed only if this attempt `is_final`.
        """
        state, now, pod = self._state, self._now, pending.pod
        not_tried, ours = own_defect(pod), is_left_to_berth(state, pending)
        if not (not_tried or ours or pod.scheduler == DEFAULT_SCHEDULER):
            not_tried = NotTried.OTHER_SCHEDULER
        if not_tried:
            if is_final:
                self._record_wait(not_tried_blocker(state, pending, not_tried), [pod])
            return []
        self._note_assumptions(gang, ours=ours)
        outcome = try_placement(state, pending, gang, self._peers_of, now)
        if isinstance(outcome, PodRefusal):
            if is_final:
                unit, unix_time = gang or pending, state.unix_time(now)
                self._record_wait(refusal_blocker(self._pods, unit, outcome, now, unix_time), [pod])
            return []
        job = outcome.job
        has_rules = any(key.has_cluster_rules for _, key in job.members)
        self._version_limit -= _EFFORT_PER_POD + has_rules * _EFFORT_OF_CLUSTER_RULES
        if isinstance(outcome, Fits):
            state.planner.place(job.members, job.peers, self._trial)
            return job.pods
        preemption = try_preemption(state, outcome, now) if ours else PreemptionOutcome()
        if preemption.plan and preemption.would_proceed:
            self._preempt(preemption.plan, preemption.victims)
            return job.pods
        if preemption.is_cut_short:
            self._cut_short.update(each.uid for each in job.pods)
        if is_final and self.result.diagnosis is None:
            self._record_wait(self._diagnose(outcome, preemption), job.pods)
        return []

    def _preempt(self, plan: PreemptionPlan, victims: list[Eviction]) -> None:
        """Go on as if the victims had left, and the pods had their room."""
        assume_plan(self._trial, plan)
        # Later searches must find the disruption budgets spent.
        self._state.protections.pending_evictions.update((v.pod.uid, v.pod) for v in victims)
        self.result.victims += victims
        self.result.leaving += len(plan.victims) - len(victims)

    def _note_unchecked(self) -> None:
        state, pods = self._state, self._pods.pods.values()
        found = [("volumes", why) for why in unchecked_volumes(state.index.storage, pods)]
        if any(needs_unknown_namespaces(state, pod) for pod in pods):
            found.append(("namespace selectors", "the labels of namespaces are not known"))
        for name, why in found:
            self.result.unchecked[name] = self.result.notes[why] = None

    def _note_assumptions(self, gang: Gang | None, *, ours: bool) -> None:
        notes, own = self.result.notes, min(self._state.config.scheduler_names)
        if not ours:
            words = f"without schedulerName: {own}, {DEFAULT_SCHEDULER} places it and not Berth"
            notes[
                f"{words}; only kube-scheduler's rules are tried, and it may go to other nodes"
            ] = None
        if gang and (real := self._state.store.gangs.get(gang.key.removeprefix(DRY_RUN_PREFIX))):
            pods = counted(len(real.pending) + len(real.running), "pod")
            notes[f"gang {gang.name} has {pods} in the cluster; it is judged without"] = None

    def _diagnose(self, no_room: NoRoom, preemption: PreemptionOutcome) -> Diagnosis:
        """Diagnose a job as if the earlier pods were running, and did not merely hold room."""
        index = self._state.index
        earlier = [hold for uid, hold in index.holds.items() if uid.startswith(DRY_RUN_PREFIX)]
        with index.trial() as trial:
            for hold in earlier:
                trial.put(replace(hold, state=AllocationState.BOUND))
            return short_of_room(self._state, no_room, preemption, self._now, THOROUGH)

    def _record_wait(self, diagnosis: Diagnosis, pods: Sequence[Pod]) -> None:
        """Keep the diagnosis, with the pods' position in their queue, if it is the first."""
        if self.result.diagnosis:
            return
        self.result.diagnosis = diagnosis
        if diagnosis.funnel and not pods[0].bypasses_berth and is_queueable(self._state, pods[0]):
            self.result.position = queue_position(self._state, _KEY, pods)

    def _peers_of(self, pods: Sequence[Pod]) -> Peers:
        gang, apart = self._pods.gang_of(pods[0]), {pod.uid for pod in pods}
        if gang is None:
            return Peers()
        others = [each.pod for uid, each in gang.pending.items() if uid not in apart]
        return Peers([(each, each.node) for each in gang.running.values()], others)


def _may_be_enabled(unit: Gang | PendingPod) -> bool:
    """Say whether the arrival of other pods could open a node to these."""
    members = unit.pending.values() if isinstance(unit, Gang) else [unit]
    rules = filter(None, (each.pod.inter_pod for each in members))
    return any(each.affinity or each.spread for each in rules)


def _equivalence_class(state: SchedulerState, pod: Pod) -> object:
    """Return a key for a lone pod. Once one pod has failed, none with an equal key is tried."""
    return state.planner.key_of(pod), pod.traits, pod.priority, pod.error, pod.has_other_gate


@contextmanager
def _counted_as_requested(state: SchedulerState, pods: Sequence[Pod]) -> Iterator[None]:
    """Count the pods in their queues' requests, since no fair share exceeds those."""
    queues = state.queues
    asking = [pod for pod in pods if queues.queue_node_of(pod) and not own_defect(pod)]
    try:
        for pod in asking:
            queues.note_waiting(pod.uid, pod)
        yield
    finally:
        for pod in asking:
            queues.note_waiting(pod.uid, None)
        state.fair_share.refresh()
