"""The engine's state, and the steps that keep its parts in agreement.

Between calls these hold:

- A pod has a planned or clearing hold exactly when it is a member of a plan.
- A gang's plan has the members that the gang lacks, and no more.
- A member of an unstarted gang has a plan of its own only while others run or are being bound.
- Whatever has a plan is not in the backlog, and has no reservation.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.engine.actions import Action, Answer, Wake
from extender.engine.backlog import Backlog, Backoff
from extender.engine.config import Config
from extender.engine.docket import Docket
from extender.engine.gangs import Door, Gang, Pending
from extender.engine.journal import Journal
from extender.engine.plans import Plan, Plans
from extender.engine.reservations import Reservations
from extender.engine.roster import Roster
from extender.engine.runway import Runway
from extender.engine.strains import Strains
from extender.eviction.tenants import Tenants
from extender.index.claims import State
from extender.index.cluster import Index
from extender.model.pod import Pod, Rank
from extender.model.refusal import Obstacle, Refusal
from extender.placement.cohorts import Company, Shape
from extender.placement.planner import Planner
from extender.placement.ranking import Ranking
from extender.queues.books import Charge
from extender.queues.fairness import Fairness
from extender.queues.registry import Queues
from extender.queues.turns import Seat
from extender.queues.usage import Usage
from extender.signals.lending import Lending
from extender.signals.loans import Loans
from extender.signals.registry import Telemetry

NOT_SYNCED = "Berth has not finished listing the cluster"


@dataclass(slots=True)
class Vigil:
    """What the background pass remembers of a gang for as long as it lacks members."""

    notice_at: float | None = None
    """The earliest time for its next Event."""
    notice: str = ""
    noticed_at: float = 0
    short_since: float | None = None
    """Since when it has had running members."""
    leaving: dict[str, int] = field(default_factory=dict)
    """The grace periods of members that are terminating. Their replacements may come only after."""
    evict_at: float = 0


@dataclass(slots=True)
class Sightings:
    """What has come of the agents' reports."""

    due: dict[str, float] = field(default_factory=dict)
    """When to look at each node's."""
    told: dict[str, set[str]] = field(default_factory=dict)
    """By UID: what has been said of the pod."""
    hits: int = 0
    misses: int = 0


class Engine:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.index = Index(config.rack_labels)
        self.queues = Queues(self.index, config.scheduler_names)
        self.fairness = Fairness(self.queues, config.usage_strength)
        self.usage = Usage(self.fairness, config.usage_half_life_seconds)
        self.tenants = Tenants(self.index, self.queues.books)
        self.telemetry = Telemetry(self.index, config.golden_signals, config.first_poll_seconds)
        self.lending = Lending(self.index, config.colocation) if config.colocation else None
        self.loans = Loans(self.index, self.lending)
        self.strains = Strains(
            self.index.table, config.colocation.cooldown_seconds if config.colocation else 0
        )
        self.planner = Planner(self.index, config.network_levels, self.queues)
        self.roster = Roster()
        self.backlog = Backlog(self.fairness)
        self.runway = Runway()
        self.plans = Plans()
        self.reservations = Reservations(self.fairness)
        self.docket = Docket(config.evictions_per_minute)
        self.journal = Journal()
        self.newcomers: dict[str, Pending] = {}
        """Lone pods in a queue that `/filter` has yet to see."""
        self.doubtful: dict[str, float] = {}
        """When to look again at each pod that its queue does not take."""
        self.vigils: dict[str, Vigil] = {}
        """By key, for the gangs and subgroups that lack members."""
        self.opening: dict[str, float] = {}
        """When to ask, or ask again, for each admitted pod's gate to be taken off."""
        self.releases: dict[str, float] = {}
        """Likewise for the holders that are to be deleted."""
        self.passers: dict[object, str] = {}
        """The last pod of each kind to be let through the gate in order to evict."""
        self.muted: dict[str, float] = {}
        """Until when each node whose agent was silent takes no sharers."""
        self.sightings = Sightings()
        self.outbox: list[Action] = []
        self.listed = False
        """It knows the cluster, which is enough to judge a new pod."""
        self.synced = False
        """It knows the cluster, and the decisions are its own. Until then it makes none."""
        self.is_a_copy = False
        """It has a saved cluster. It evicts nothing, but explains as if it could."""
        self.passed_at = 0.0
        self.sweep_at = 0.0
        self.prune_at = 0.0
        self.vigils_at = 0.0
        self.queues_reviewed = 0
        self.stirred = False
        """Something has changed since the last round of hearings began."""
        self.round_at = self.heard_at = self.effort_left = 0.0
        self.epoch = 0.0
        """The Unix time at which the steady clock read 0."""

    def unix_time(self, now: float) -> float:
        return self.epoch + now

    def take_actions(self) -> list[Action]:
        actions, self.outbox = self.outbox, []
        return actions

    def enlist(self, pending: Pending) -> None:
        """Have the background pass find room for a pod, with its gang if it must."""
        pod = pending.pod
        if gang := self.roster.unstarted_gang_of(pod):
            self.enlist_gang(gang)
        elif pod.uid not in self.index.holds and not (pod.fault or pod.gated):
            ties = pod.gang and (pod.gang.key, pod.gang.localities)
            privileges = (pod.tenure.deadline_seconds, pod.tenure.patience_seconds)
            # Data only orders the nodes that fit, so it does not set one waiter apart from another.
            demand = replace(pod.demand, data=()) if pod.demand.data else pod.demand
            kind = (
                Shape(demand, pending.avoided),
                pod.priority,
                ties,
                pod.aversions,
                privileges,
                pod.lacks_more_than_room,
                # That one queue's pod finds no room does not open the gates of another's.
                _seat_of(pod) if pending.door is Door.SHUT else None,
            )
            case = self.docket.cases.get(pod.uid)
            own = pod.uid in self.reservations.by_key or (case and case.strikes)
            need = self.queues.books.most(pod)
            self.backlog.add(pod.uid, pod.uid if own else kind, _seat_of(pod), pod.rank, need)

    def enlist_gang(self, gang: Gang) -> None:
        if gang.forming:
            gang.extras_released = False
            if gang.ours and gang.key not in self.plans.by_key:
                seat, need = self._likely_ask(gang)
                self.backlog.add(gang.key, gang.key, seat, gang.rank, need)

    def _likely_ask(self, gang: Gang) -> tuple[Seat, Charge]:
        """For its turn, a gang is taken to lack members that are like its first."""
        first = next(iter(gang.pending.values()), None)
        if first is None:
            return Seat("", "", firm=False), {}
        lacking, charge = gang.needs.pods - gang.started, self.queues.books.most(first.pod)
        return _seat_of(first.pod), {key: each * max(lacking, 1) for key, each in charge.items()}

    def adopt_gang_of(self, pod: Pod) -> None:
        if gang := self.roster.gang_of(pod):
            gang.adopted = True
        if gang := self.roster.unstarted_gang_of(pod):
            self.enlist_gang(gang)

    def company_of(self, pods: Sequence[Pod]) -> Company:
        """Return the other members of the gang that these pods are being placed for."""
        gang, holds = self.roster.gang_of(pods[0]), self.index.holds
        if gang is None:
            return Company()
        apart = {pod.uid for pod in pods}
        placed = [(each, each.node) for uid, each in gang.running.items() if uid not in apart]
        others = [each.pod for uid, each in gang.pending.items() if uid not in apart]
        placed += [(each, holds[each.uid].node) for each in others if each.uid in holds]
        return Company(placed, [each for each in others if each.uid not in holds])

    def rank(self, pod: Pod, rows: NDArray[np.int32], *, closest: bool = False) -> Ranking:
        """Rank nodes for one pod. With `closest`, only those nearest to its gang pass."""
        return self.planner.rank_pod(pod, self.company_of([pod]), rows, closest=closest)

    def end_reservation(self, key: str) -> None:
        if self.reservations.remove(key):
            self.backlog.room_appeared()

    def recount(self, uid: str) -> None:
        """Follow a change to whether a pod waits for Berth."""
        self.stirred, pending = True, self.roster.pending.get(uid)
        if pending is None:
            self.queues.note_waiting(uid, None)
            self.newcomers.pop(uid, None)
            self.runway.remove(uid)
            self.runway.nominees.discard(uid)
            self.opening.pop(uid, None)
            self.docket.cases.pop(uid, None)
            return
        pod, shut = pending.pod, pending.door is Door.SHUT
        pod = pod if pod.at_gate == shut else replace(pod, at_gate=shut)
        waits = (pending.ours or self.queues.books.is_ours(pod)) and not (pod.fault or pod.gated)
        self.queues.note_waiting(uid, pod if waits else None)

    def admit(self, pending: Pending) -> None:
        if pending.door is Door.SHUT:
            pending.door, self.opening[pending.pod.uid] = Door.OPENING, 0
            self.recount(pending.pod.uid)

    def reenlist(self, key: str) -> None:
        """Put back a gang, or a lone pod that kube-scheduler will not bring back by itself."""
        if gang := self.roster.gangs.get(key):
            self.enlist_gang(gang)
        elif (pending := self.roster.pending.get(key)) and (
            pending.parked or (pending.is_stranded and not self.fits(pending))
        ):
            self.enlist(pending)

    def fits(self, pending: Pending) -> bool:
        return len(self.planner.fitting_rows(Shape(pending.pod.demand))) > 0

    def start_plan(self, key: str, rank: Rank, pods: Iterable[Pod], now: float) -> Plan:
        """Record holds that a trial has just committed."""
        members = {pod.uid for pod in pods}
        plan = Plan(key, rank, members, expires_at=0, nudge_at=0)
        if gang := self.roster.gangs.get(key):
            plan.basis = (gang.started + len(members), gang.needs)
        self.renew(plan, now)
        self.plans.add(plan)
        for waiter in (key, *members):
            self.backlog.remove(waiter)
        for uid in sorted(members):
            self.admit(self.roster.pending[uid])
        plan.earned = key in self.reservations.by_key
        if key in self.reservations.collecting:
            until = self.unix_time(now) + self.config.starvation_seconds
            self.docket.guards.respite.update(dict.fromkeys(members, until))
        self.end_reservation(key)
        return plan

    def await_victims(self, plan: Plan, uids: set[str]) -> None:
        self.plans.await_victims(plan, uids)
        for uid in plan.members:
            self.journal.note_victims(uid, self.index.holds[uid].node, len(uids))

    def renew(self, plan: Plan, now: float) -> None:
        plan.expires_at = now + self.config.hold_seconds
        plan.nudge_at = now + self.config.grace_seconds

    def wake(self, plan: Plan) -> None:
        waiting = (self.roster.pending[uid] for uid in sorted(plan.members))
        self.outbox.extend(Wake(pending.pod) for pending in waiting if pending.parked)

    def drop_plan(self, plan: Plan, why: str) -> None:
        """Release every hold of a plan. Only an error frees what kube-scheduler has set aside."""
        self.plans.remove(plan)
        for uid in plan.members:
            self.index.release(uid)
            self.journal.choices.pop(uid, None)
        self.outbox.extend(Answer(uid, why) for uid in plan.arrived)
        self.backlog.room_appeared()
        self.reenlist(plan.key)

    def drop_broken_plans(self, node: str) -> None:
        while broken := self.planner.broken_holds(node):
            plan = self.plans.by_member[broken[0].pod.uid]
            self.drop_plan(plan, f"node {node} no longer has what was held; planning again")

    def review_node(self, node: str) -> None:
        """Follow a change that may free room. It may also move other holds' predicted GPUs."""
        self.drop_broken_plans(node)
        self.backlog.room_appeared()

    def drop_stray_plans(self, gang: Gang) -> None:
        """With nobody left to join, members that held alone must start together again."""
        if gang.running or not gang.forming or gang.key in self.plans.by_key:
            return
        holds = self.index.holds
        held = gang.pending.keys() & holds.keys()
        if all(holds[uid].state is not State.BINDING for uid in held):
            for plan in dict.fromkeys(self.plans.by_member[uid] for uid in sorted(held)):
                self.drop_plan(plan, "the rest of the gang is not bound")

    def back_off(self, key: str, cause: str, now: float) -> None:
        """Keep a gang or pod from holding anything for a while, twice as long each time."""
        last = self.backlog.backoffs.get(key)
        if last and now < last.until:
            return
        strikes = last.strikes if last else 0
        seconds = self.config.backoff_seconds * 2 ** min(strikes, 16)
        until = now + min(seconds, self.config.max_backoff_seconds)
        obstacle = Obstacle(Refusal.BACKED_OFF, cause)
        self.backlog.backoffs[key] = Backoff(until, strikes + 1, obstacle)

    def backed_off(self, key: str, now: float) -> Obstacle | None:
        backoff = self.backlog.backoffs.get(key)
        return backoff.obstacle if backoff and now < backoff.until else None


def _seat_of(pod: Pod) -> Seat:
    return Seat(pod.tenure.queue, pod.namespace, pod.is_firm)
