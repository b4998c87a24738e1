"""What would happen to pods that are not in the cluster, if they were created now."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.diagnosis.attempts import (
    DRY_RUN_PREFIX,
    Attempt,
    PreemptionOutcome,
    apply_preemption,
    placements_of,
    try_preemption,
)
from extender.diagnosis.diagnose import short_of_room, try_placement
from extender.diagnosis.messages import blockers as impediments
from extender.diagnosis.messages.words import counted, listed
from extender.diagnosis.queue_position import QueuePosition, is_ours, is_queueable, queue_position
from extender.diagnosis.result import THOROUGH, Diagnosis, PodPlacement, Stand
from extender.engine.allocate.precedence import with_usable_reservations
from extender.index.allocations import AllocationState
from extender.index.cluster import Trial
from extender.model.gang import GroupSpec
from extender.model.pod import DEFAULT_SCHEDULER, Pod, PodPhase, Strictness
from extender.model.preemption import PreemptionTraits
from extender.model.refusal import PodRefusal
from extender.placement.gang.pod_sets import Peers
from extender.placement.shortfall import Shortfall
from extender.state.actions import Eviction
from extender.state.gangs import Gang
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState
from extender.state.store import PodStore

MAX_PODS = 2048

_KEY = "/dry run"
_EFFORT, _EFFORT_PER_POD, _NEIGHBOURS_PER_EFFORT = 12_000, 6, 2
"""In writes to the index. Past it no further pod is tried, as the verbs are waiting."""


@dataclass(slots=True)
class DryRunResult:
    placements: list[PodPlacement] = field(default_factory=list)
    victims: list[Eviction] = field(default_factory=list)
    leaving: int = 0
    """Pods that are on their way out, and whose room it would wait for."""
    waiting: list[Pod] = field(default_factory=list)
    untried: list[Pod] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    """Of the first that would wait."""
    position: QueuePosition | None = None
    notes: dict[str, None] = field(default_factory=dict)

    def as_diagnosis(self) -> Diagnosis:
        placed, nodes = (
            len(self.placements),
            listed(sorted({each.node for each in self.placements})),
        )
        words = f"{counted(placed, 'pod')} would go to {nodes}"
        if self.victims:
            words += f", after the eviction of {listed([each.pod.key for each in self.victims])}"
        elif self.leaving:
            words += f", once the {counted(self.leaving, 'pod')} that Berth sees leaving are gone"
        found = self.diagnosis or Diagnosis(Stand.STARTING, words)
        if self.diagnosis and placed:
            found.sentence = (
                f"{words}; {len(self.waiting)} would wait, as the first {found.sentence}"
            )
        found.placements, found.victims = self.placements, self.victims or found.victims
        found.notes += self.notes
        if found.suggestions and self.waiting[1:] and not self.waiting[0].gang:
            found.notes.append(f"each change would start {self.waiting[0].key}, not all that wait")
        if self.untried:
            found.notes.append(
                f"{counted(len(self.untried), 'more pod')} went untried, to keep this short"
            )
        return found


def copies_of(pod: Pod, *, ours: bool) -> list[QueuedPod]:
    """A member stands for a whole gang of pods like it, if that is not too large to try."""
    gang = pod.gang and replace(
        pod.gang,
        key=DRY_RUN_PREFIX + pod.gang.key,
        groups=(GroupSpec(pod.gang.name, pod.gang.size),),
    )
    new = replace(pod, gang=gang, node="", phase=PodPhase.ACTIVE, terminating=False)
    size = gang.size if gang and 1 < gang.size <= MAX_PODS else 1
    return [QueuedPod(replace(new, uid=f"{DRY_RUN_PREFIX}{n}"), adopted=ours) for n in range(size)]


def dry_run(state: SchedulerState, newcomers: Sequence[QueuedPod], now: float) -> DryRunResult:
    """Their UIDs and their gangs' keys must be `NEW`."""
    newcomers = [_as_its_scheduler_sees(state, each) for each in newcomers]
    pods = [each.pod for each in newcomers]
    with (
        _counted_as_requested(state, pods),
        with_usable_reservations(state, _KEY, pods, now),
        state.index.trial() as trial,
    ):
        run = _DryRun(state, newcomers, trial, now)
        doomed = dict(state.protections.pending_evictions)
        try:
            run.run()
        finally:
            state.protections.pending_evictions.clear()
            state.protections.pending_evictions.update(doomed)
        return run.result


def _as_its_scheduler_sees(state: SchedulerState, pending: QueuedPod) -> QueuedPod:
    """On its own, the default scheduler knows no gang, queue, link or policy."""
    pod = pending.pod
    if pod.scheduler != DEFAULT_SCHEDULER or is_ours(state, pending):
        return pending
    shape = replace(pod.shape, nvlink=Strictness.IGNORE, numa=Strictness.IGNORE, policy="")
    plain = replace(pod, shape=shape, managed=False, gang=None, traits=PreemptionTraits())
    return QueuedPod(plain, scheduler_message=pending.scheduler_message)


class _DryRun:
    """The pods have a roster of their own, in which those that find room count as running."""

    def __init__(
        self, state: SchedulerState, newcomers: Sequence[QueuedPod], trial: Trial, now: float
    ) -> None:
        self.result = DryRunResult()
        self._engine, self._trial, self._now = state, trial, now
        self._pods, self._version_limit = PodStore(), state.index.table.version + _EFFORT
        self._failed: set[object] = set()
        self._has_anti_affinity = any(each.pod.anti_affinity for each in newcomers)
        for each in newcomers:
            self._pods.pending[each.pod.uid] = each
            self._pods.put(each.pod)

    def run(self) -> None:
        """A member that its gang can start without has its turn after the gang."""
        store, placed = self._pods, list[Pod]()
        for uid in list(store.pending):
            while pending := store.pending.get(uid):
                gang = store.unstarted_gang_of(pending.pod)
                pod = pending.pod
                kind = (
                    gang.key
                    if gang
                    else (
                        pod.shape,
                        pod.traits,
                        pod.priority,
                        pod.error,
                        pod.has_other_gate,
                        pod.anti_affinity,
                    )
                )
                if (
                    self._engine.index.table.version > self._version_limit
                    and kind not in self._failed
                ):
                    self.result.untried.append(pod)
                    break
                unit = None if kind in self._failed else self._start(pending, gang)
                if unit is None:
                    self._failed.add(kind)
                    self.result.waiting.append(pod)
                    break
                placed += unit.job.pods
                for each in unit.job.pods:
                    store.put(replace(each, node=self._engine.index.allocations[each.uid].node))
        self.result.placements = placements_of(self._engine, placed)

    def _start(self, pending: QueuedPod, gang: Gang | None) -> Attempt | None:
        state, now, result = self._engine, self._now, self.result
        found, ours = impediments.pod_blocker(pending), is_ours(state, pending)
        if not (found or ours or pending.pod.scheduler == DEFAULT_SCHEDULER):
            found = impediments.other_scheduler_blocker(state, pending)
        if found:
            return self._record_wait(found, [pending.pod])
        self._note_assumptions(gang, ours=ours)
        outcome = try_placement(state, pending, gang, self._peers_of, now)
        if isinstance(outcome, PodRefusal):
            return self._record_wait(
                impediments.refusal_blocker(state, self._pods, _KEY, gang, outcome, now),
                [pending.pod],
            )
        unit, shortfall = outcome
        neighbours = sum(not pod.gang for pod, _ in unit.job.peers.placed)
        self._version_limit -= _EFFORT_PER_POD + neighbours // _NEIGHBOURS_PER_EFFORT
        if shortfall is None:
            state.planner.place(unit.job.members, unit.job.peers, self._trial)
            return unit
        room = try_preemption(state, unit, now, _EFFORT) if ours else PreemptionOutcome()
        if not (room.plan and room.would_proceed):
            found = result.diagnosis or self._diagnose(unit, shortfall, room)
            return self._record_wait(found, unit.job.pods)
        apply_preemption(self._trial, room.plan)
        # Later searches must find the disruption budgets spent.
        state.protections.pending_evictions.update(
            (each.pod.uid, each.pod) for each in room.victims
        )
        result.victims += room.victims
        result.leaving += sum(
            len(disruption.allocations) for disruption in room.plan.disruptions
        ) - len(room.victims)
        return unit

    def _note_assumptions(self, gang: Gang | None, *, ours: bool) -> None:
        notes, own = self.result.notes, min(self._engine.config.scheduler_names)
        if not ours:
            words = f"without schedulerName: {own}, {DEFAULT_SCHEDULER} places it and not Berth"
            notes[f"{words}; only room is judged, and it may go to other nodes"] = None
        if gang and (real := self._engine.store.gangs.get(gang.key.removeprefix(DRY_RUN_PREFIX))):
            pods = counted(len(real.pending) + len(real.running), "pod")
            notes[f"gang {gang.name} has {pods} in the cluster; it is judged without"] = None

    def _diagnose(self, unit: Attempt, shortfall: Shortfall, room: PreemptionOutcome) -> Diagnosis:
        """The pods that found room before it would be running, and not merely hold it."""
        index = self._engine.index
        with index.trial() as trial:
            for hold in [
                each for uid, each in index.holds.items() if uid.startswith(DRY_RUN_PREFIX)
            ]:
                trial.put(replace(hold, state=AllocationState.BOUND))
            return short_of_room(self._engine, unit, shortfall, room, self._now, THOROUGH)

    def _record_wait(self, diagnosis: Diagnosis, pods: Sequence[Pod]) -> Attempt | None:
        if self.result.diagnosis is None:
            self.result.diagnosis = diagnosis
            first = pods[0]
            in_line = (
                diagnosis.funnel and not first.bypasses_berth and is_queueable(self._engine, first)
            )
            self.result.position = queue_position(self._engine, _KEY, pods) if in_line else None
        return None

    def _peers_of(self, pods: Sequence[Pod]) -> Peers:
        gang, apart = self._pods.gang_of(pods[0]), {pod.uid for pod in pods}
        placed = list(self._conflicting_pods(pods, gang)) if self._has_anti_affinity else []
        if gang is None:
            return Peers(placed)
        others = [each.pod for uid, each in gang.pending.items() if uid not in apart]
        return Peers([*placed, *((each, each.node) for each in gang.running.values())], others)

    def _conflicting_pods(
        self, pods: Sequence[Pod], gang: Gang | None
    ) -> Iterator[tuple[Pod, str]]:
        """Give the earlier pods that anti-affinity may keep these from.

        The planner keeps them apart as it does a gang's members. Without their own gangs, they
        draw nobody near.
        """
        terms, own = (
            {term for pod in pods for term in pod.anti_affinity},
            gang.running if gang else (),
        )
        for each in self._pods.pods.values():
            if not each.node or each.uid in own or not (each.anti_affinity or terms):
                continue
            if each.anti_affinity or any(
                term.matches(each.namespace, each.labels) for term in terms
            ):
                yield replace(each, gang=None), each.node


@contextmanager
def _counted_as_requested(state: SchedulerState, pods: Sequence[Pod]) -> Iterator[None]:
    """A queue is owed no more than it asks for, so these must count in what it asks for."""
    queues = state.queues
    asking = [
        pod for pod in pods if queues.queue_node_of(pod) and not (pod.error or pod.has_other_gate)
    ]
    try:
        for pod in asking:
            queues.note_waiting(pod.uid, pod)
        yield
    finally:
        for pod in asking:
            queues.note_waiting(pod.uid, None)
        state.fair_share.refresh()
