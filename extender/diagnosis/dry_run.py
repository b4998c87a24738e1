"""What would happen to pods that are not in the cluster, if they were created now."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.diagnosis import impediments
from extender.diagnosis.diagnose import attempt, short_of_room
from extender.diagnosis.findings import THOROUGH, Diagnosis, Spot, Stand
from extender.diagnosis.line import Place, has_a_turn, is_ours, place_of
from extender.diagnosis.prospects import NEW, Room, Unit, clear, seek_room, spots_of
from extender.diagnosis.words import counted, listed
from extender.engine.actions import Eviction
from extender.engine.gangs import Gang, Pending
from extender.engine.rights import right_of_way
from extender.engine.roster import Roster
from extender.engine.state import Engine
from extender.index.claims import State
from extender.index.cluster import Trial
from extender.model.gang import Group
from extender.model.pod import DEFAULT_SCHEDULER, Need, Phase, Pod
from extender.model.refusal import Obstacle
from extender.model.tenure import Tenure
from extender.placement.cohorts import Company
from extender.placement.shortfall import Shortfall

MAX_PODS = 2048

_KEY = "/dry run"
_EFFORT, _EFFORT_PER_POD, _NEIGHBOURS_PER_EFFORT = 12_000, 6, 2
"""In writes to the index. Past it no further pod is tried, as the verbs are waiting."""


@dataclass(slots=True)
class Forecast:
    spots: list[Spot] = field(default_factory=list)
    victims: list[Eviction] = field(default_factory=list)
    leaving: int = 0
    """Pods that are on their way out, and whose room it would wait for."""
    waiting: list[Pod] = field(default_factory=list)
    untried: list[Pod] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    """Of the first that would wait."""
    place: Place | None = None
    notes: dict[str, None] = field(default_factory=dict)

    def as_diagnosis(self) -> Diagnosis:
        placed, nodes = len(self.spots), listed(sorted({each.node for each in self.spots}))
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
        found.spots, found.victims = self.spots, self.victims or found.victims
        found.notes += self.notes
        if found.remedies and self.waiting[1:] and not self.waiting[0].gang:
            found.notes.append(f"each change would start {self.waiting[0].key}, not all that wait")
        if self.untried:
            found.notes.append(
                f"{counted(len(self.untried), 'more pod')} went untried, to keep this short"
            )
        return found


def like(pod: Pod, *, ours: bool) -> list[Pending]:
    """A member stands for a whole gang of pods like it, if that is not too large to try."""
    gang = pod.gang and replace(
        pod.gang, key=NEW + pod.gang.key, groups=(Group(pod.gang.name, pod.gang.size),)
    )
    new = replace(pod, gang=gang, node="", phase=Phase.ACTIVE, terminating=False)
    size = gang.size if gang and 1 < gang.size <= MAX_PODS else 1
    return [Pending(replace(new, uid=f"{NEW}{n}"), ours=ours) for n in range(size)]


def dry_run(engine: Engine, newcomers: Sequence[Pending], now: float) -> Forecast:
    """Their UIDs and their gangs' keys must be `NEW`."""
    newcomers = [_as_its_scheduler_sees(engine, each) for each in newcomers]
    pods = [each.pod for each in newcomers]
    with (
        _wanted(engine, pods),
        right_of_way(engine, _KEY, pods, now),
        engine.index.trial() as trial,
    ):
        run = _DryRun(engine, newcomers, trial, now)
        doomed = dict(engine.docket.guards.doomed)
        try:
            run.play()
        finally:
            engine.docket.guards.doomed.clear()
            engine.docket.guards.doomed.update(doomed)
        return run.forecast


def _as_its_scheduler_sees(engine: Engine, pending: Pending) -> Pending:
    """On its own, the default scheduler knows no gang, queue, link or policy."""
    pod = pending.pod
    if pod.scheduler != DEFAULT_SCHEDULER or is_ours(engine, pending):
        return pending
    demand = replace(pod.demand, nvlink=Need.IGNORE, numa=Need.IGNORE, policy="")
    plain = replace(pod, demand=demand, managed=False, gang=None, tenure=Tenure())
    return Pending(plain, hearsay=pending.hearsay)


class _DryRun:
    """The pods have a roster of their own, in which those that find room count as running."""

    def __init__(
        self, engine: Engine, newcomers: Sequence[Pending], trial: Trial, now: float
    ) -> None:
        self.forecast = Forecast()
        self._engine, self._trial, self._now = engine, trial, now
        self._roster, self._spent_at = Roster(), engine.index.table.version + _EFFORT
        self._failed: set[object] = set()
        self._are_averse = any(each.pod.aversions for each in newcomers)
        for each in newcomers:
            self._roster.pending[each.pod.uid] = each
            self._roster.put(each.pod)

    def play(self) -> None:
        """A member that its gang can start without has its turn after the gang."""
        roster, placed = self._roster, list[Pod]()
        for uid in list(roster.pending):
            while pending := roster.pending.get(uid):
                gang = roster.unstarted_gang_of(pending.pod)
                pod = pending.pod
                kind = (
                    gang.key
                    if gang
                    else (pod.demand, pod.tenure, pod.priority, pod.fault, pod.gated, pod.aversions)
                )
                if self._engine.index.table.version > self._spent_at and kind not in self._failed:
                    self.forecast.untried.append(pod)
                    break
                unit = None if kind in self._failed else self._start(pending, gang)
                if unit is None:
                    self._failed.add(kind)
                    self.forecast.waiting.append(pod)
                    break
                placed += unit.job.pods
                for each in unit.job.pods:
                    roster.put(replace(each, node=self._engine.index.claims[each.uid].node))
        self.forecast.spots = spots_of(self._engine, placed)

    def _start(self, pending: Pending, gang: Gang | None) -> Unit | None:
        engine, now, forecast = self._engine, self._now, self.forecast
        found, ours = impediments.of_the_pod(pending), is_ours(engine, pending)
        if not (found or ours or pending.pod.scheduler == DEFAULT_SCHEDULER):
            found = impediments.of_another_scheduler(engine, pending)
        if found:
            return self._waits(found, [pending.pod])
        self._note_assumptions(gang, ours=ours)
        outcome = attempt(engine, pending, gang, self._company_of, now)
        if isinstance(outcome, Obstacle):
            return self._waits(
                impediments.of_obstacle(engine, self._roster, _KEY, gang, outcome, now),
                [pending.pod],
            )
        unit, shortfall = outcome
        neighbours = sum(not pod.gang for pod, _ in unit.job.company.placed)
        self._spent_at -= _EFFORT_PER_POD + neighbours // _NEIGHBOURS_PER_EFFORT
        if shortfall is None:
            engine.planner.place(unit.job.members, unit.job.company, self._trial)
            return unit
        room = seek_room(engine, unit, now, _EFFORT) if ours else Room()
        if not (room.clearing and room.is_made):
            found = forecast.diagnosis or self._diagnose(unit, shortfall, room)
            return self._waits(found, unit.job.pods)
        clear(self._trial, room.clearing)
        # Later searches must find the disruption budgets spent.
        engine.docket.guards.doomed.update((each.pod.uid, each.pod) for each in room.victims)
        forecast.victims += room.victims
        forecast.leaving += sum(len(loss.claims) for loss in room.clearing.losses) - len(
            room.victims
        )
        return unit

    def _note_assumptions(self, gang: Gang | None, *, ours: bool) -> None:
        notes, own = self.forecast.notes, min(self._engine.config.scheduler_names)
        if not ours:
            words = f"without schedulerName: {own}, {DEFAULT_SCHEDULER} places it and not Berth"
            notes[f"{words}; only room is judged, and it may go to other nodes"] = None
        if gang and (real := self._engine.roster.gangs.get(gang.key.removeprefix(NEW))):
            pods = counted(len(real.pending) + len(real.running), "pod")
            notes[f"gang {gang.name} has {pods} in the cluster; it is judged without"] = None

    def _diagnose(self, unit: Unit, shortfall: Shortfall, room: Room) -> Diagnosis:
        """The pods that found room before it would be running, and not merely hold it."""
        index = self._engine.index
        with index.trial() as trial:
            for hold in [each for uid, each in index.holds.items() if uid.startswith(NEW)]:
                trial.put(replace(hold, state=State.BOUND))
            return short_of_room(self._engine, unit, shortfall, room, self._now, THOROUGH)

    def _waits(self, diagnosis: Diagnosis, pods: Sequence[Pod]) -> Unit | None:
        if self.forecast.diagnosis is None:
            self.forecast.diagnosis = diagnosis
            first = pods[0]
            in_line = diagnosis.funnel and not first.passes_by and has_a_turn(self._engine, first)
            self.forecast.place = place_of(self._engine, _KEY, pods) if in_line else None
        return None

    def _company_of(self, pods: Sequence[Pod]) -> Company:
        gang, apart = self._roster.gang_of(pods[0]), {pod.uid for pod in pods}
        placed = list(self._strangers(pods, gang)) if self._are_averse else []
        if gang is None:
            return Company(placed)
        others = [each.pod for uid, each in gang.pending.items() if uid not in apart]
        return Company([*placed, *((each, each.node) for each in gang.running.values())], others)

    def _strangers(self, pods: Sequence[Pod], gang: Gang | None) -> Iterator[tuple[Pod, str]]:
        """Give the earlier pods that anti-affinity may keep these from.

        The planner keeps them apart as it does a gang's members. Without their own gangs, they
        draw nobody near.
        """
        terms, own = {term for pod in pods for term in pod.aversions}, gang.running if gang else ()
        for each in self._roster.pods.values():
            if not each.node or each.uid in own or not (each.aversions or terms):
                continue
            if each.aversions or any(term.matches(each.namespace, each.labels) for term in terms):
                yield replace(each, gang=None), each.node


@contextmanager
def _wanted(engine: Engine, pods: Sequence[Pod]) -> Iterator[None]:
    """A queue is owed no more than it asks for, so these must count in what it asks for."""
    queues = engine.queues
    asking = [pod for pod in pods if queues.account_of(pod) and not (pod.fault or pod.gated)]
    try:
        for pod in asking:
            queues.note_waiting(pod.uid, pod)
        yield
    finally:
        for pod in asking:
            queues.note_waiting(pod.uid, None)
        engine.fairness.refresh()
