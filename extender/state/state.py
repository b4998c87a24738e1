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

from extender.colocation.lending import Lending
from extender.colocation.node_status import PublishedResources
from extender.index.allocations import AllocationState
from extender.index.cluster import Index
from extender.model.pod import Pod, Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner
from extender.placement.ranking import Ranking
from extender.preemption.running_pods import RunningPods
from extender.queues.fair_share import FairShare
from extender.queues.order import QueueKey
from extender.queues.past_usage import PastUsage
from extender.queues.registry import Queues
from extender.queues.usage import QuotaCharge
from extender.state.actions import Action, FinishBind, Wake
from extender.state.config import Config
from extender.state.evictions import EvictionTracker
from extender.state.gangs import Gang
from extender.state.journal import Journal
from extender.state.lookahead import LookaheadQueue
from extender.state.node_pressure import NodePressure
from extender.state.plans import Plan, Plans
from extender.state.pods import GateState, QueuedPod
from extender.state.reservations import Reservations
from extender.state.scheduling_queue import Backoff, SchedulingQueue
from extender.state.store import PodStore
from extender.telemetry.registry import Telemetry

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
class ObservedResults:
    """What has come of the agents' reports."""

    due: dict[str, float] = field(default_factory=dict)
    """When to look at each node's."""
    told: dict[str, set[str]] = field(default_factory=dict)
    """By UID: what has been said of the pod."""
    hits: int = 0
    misses: int = 0


class SchedulerState:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.index = Index(config.rack_labels)
        self.queues = Queues(self.index, config.scheduler_names)
        self.fair_share = FairShare(self.queues, config.usage_strength)
        self.past_usage = PastUsage(self.fair_share, config.usage_half_life_seconds)
        self.running_pods = RunningPods(self.index, self.queues.usage)
        self.telemetry = Telemetry(self.index, config.golden_signals, config.first_poll_seconds)
        self.lending = Lending(self.index, config.colocation) if config.colocation else None
        self.batch_resources = PublishedResources(self.index, self.lending)
        self.node_pressure = NodePressure(
            self.index.table, config.colocation.cooldown_seconds if config.colocation else 0
        )
        self.planner = Planner(self.index, config.topology_levels, self.queues)
        self.store = PodStore()
        self.scheduling_queue = SchedulingQueue(self.fair_share)
        self.lookahead = LookaheadQueue()
        self.plans = Plans()
        self.reservations = Reservations(self.fair_share)
        self.evictions = EvictionTracker(config.evictions_per_minute)
        self.journal = Journal()
        self.newcomers: dict[str, QueuedPod] = {}
        """Lone pods in a queue that `/filter` has yet to see."""
        self.doubtful: dict[str, float] = {}
        """When to look again at each pod that its queue does not take."""
        self.vigils: dict[str, Vigil] = {}
        """By key, for the gangs and subgroups that lack members."""
        self.opening: dict[str, float] = {}
        """When to ask, or ask again, for each admitted pod's gate to be taken off."""
        self.holder_pod_deletions: dict[str, float] = {}
        """Likewise for the holders that are to be deleted."""
        self.passers: dict[object, str] = {}
        """The last pod of each kind to be let through the gate in order to evict."""
        self.sharing_suspended: dict[str, float] = {}
        """Until when each node whose agent was silent takes no sharers."""
        self.observed = ObservedResults()
        self.outbox: list[Action] = []
        self.listed = False
        """It knows the cluster, which is enough to judge a new pod."""
        self.synced = False
        """It knows the cluster, and the decisions are its own. Until then it makes none."""
        self.from_snapshot = False
        """It has a saved cluster. It evicts nothing, but explains as if it could."""
        self.cycle_at = 0.0
        self.sweep_at = 0.0
        self.prune_at = 0.0
        self.vigils_at = 0.0
        self.queues_reviewed = 0
        self.changed = False
        """Something has changed since the last round of hearings began."""
        self.round_at = self.heard_at = self.effort_left = 0.0
        self.epoch = 0.0
        """The Unix time at which the steady clock read 0."""

    def unix_time(self, now: float) -> float:
        return self.epoch + now

    def take_actions(self) -> list[Action]:
        actions, self.outbox = self.outbox, []
        return actions

    def enlist(self, pending: QueuedPod) -> None:
        """Have the background pass find room for a pod, with its gang if it must."""
        pod = pending.pod
        if gang := self.store.unstarted_gang_of(pod):
            self.enlist_gang(gang)
        elif pod.uid not in self.index.holds and not (pod.error or pod.has_other_gate):
            ties = pod.gang and (pod.gang.key, pod.gang.topology_requests)
            privileges = (pod.traits.deadline_seconds, pod.traits.preemption_delay_seconds)
            # Data only orders the nodes that fit, so it does not set one waiter apart from another.
            shape = replace(pod.shape, data=()) if pod.shape.data else pod.shape
            kind = (
                PlacementKey(shape, pending.withheld),
                pod.priority,
                ties,
                pod.anti_affinity,
                privileges,
                pod.unresolvable,
                # That one queue's pod finds no room does not open the gates of another's.
                _seat_of(pod) if pending.gate is GateState.CLOSED else None,
            )
            case = self.evictions.cases.get(pod.uid)
            own = pod.uid in self.reservations.by_key or (case and case.attempts)
            need = self.queues.usage.max_charge(pod)
            self.scheduling_queue.add(
                pod.uid, pod.uid if own else kind, _seat_of(pod), pod.rank, need
            )

    def enlist_gang(self, gang: Gang) -> None:
        if gang.starts_together:
            gang.extras_released = False
            if gang.is_adopted and gang.key not in self.plans.by_key:
                seat, need = self._likely_ask(gang)
                self.scheduling_queue.add(gang.key, gang.key, seat, gang.rank, need)

    def _likely_ask(self, gang: Gang) -> tuple[QueueKey, QuotaCharge]:
        """For its turn, a gang is taken to lack members that are like its first."""
        first = next(iter(gang.pending.values()), None)
        if first is None:
            return QueueKey("", "", non_preemptible=False), {}
        lacking, charge = (
            gang.min_available.pods - gang.started,
            self.queues.usage.max_charge(first.pod),
        )
        return _seat_of(first.pod), {key: each * max(lacking, 1) for key, each in charge.items()}

    def adopt_gang_of(self, pod: Pod) -> None:
        if gang := self.store.gang_of(pod):
            gang.adopted = True
        if gang := self.store.unstarted_gang_of(pod):
            self.enlist_gang(gang)

    def peers_of(self, pods: Sequence[Pod]) -> Peers:
        """Return the other members of the gang that these pods are being placed for."""
        gang, holds = self.store.gang_of(pods[0]), self.index.holds
        if gang is None:
            return Peers()
        apart = {pod.uid for pod in pods}
        placed = [(each, each.node) for uid, each in gang.running.items() if uid not in apart]
        others = [each.pod for uid, each in gang.pending.items() if uid not in apart]
        placed += [(each, holds[each.uid].node) for each in others if each.uid in holds]
        return Peers(placed, [each for each in others if each.uid not in holds])

    def rank_nodes(self, pod: Pod, rows: NDArray[np.int32], *, closest: bool = False) -> Ranking:
        """Rank nodes for one pod. With `closest`, only those nearest to its gang pass."""
        return self.planner.rank_pod(pod, self.peers_of([pod]), rows, closest=closest)

    def end_reservation(self, key: str) -> None:
        if self.reservations.remove(key):
            self.scheduling_queue.activate_all()

    def recount(self, uid: str) -> None:
        """Follow a change to whether a pod waits for Berth."""
        self.changed, pending = True, self.store.pending.get(uid)
        if pending is None:
            self.queues.note_waiting(uid, None)
            self.newcomers.pop(uid, None)
            self.lookahead.remove(uid)
            self.lookahead.nominees.discard(uid)
            self.opening.pop(uid, None)
            self.evictions.cases.pop(uid, None)
            return
        pod, shut = pending.pod, pending.gate is GateState.CLOSED
        pod = pod if pod.has_queue_gate == shut else replace(pod, has_queue_gate=shut)
        waits = (pending.adopted or self.queues.usage.is_ours(pod)) and not (
            pod.error or pod.has_other_gate
        )
        self.queues.note_waiting(uid, pod if waits else None)

    def admit(self, pending: QueuedPod) -> None:
        if pending.gate is GateState.CLOSED:
            pending.gate, self.opening[pending.pod.uid] = GateState.OPENING, 0
            self.recount(pending.pod.uid)

    def reenlist(self, key: str) -> None:
        """Put back a gang, or a lone pod that kube-scheduler will not bring back by itself."""
        if gang := self.store.gangs.get(key):
            self.enlist_gang(gang)
        elif (pending := self.store.pending.get(key)) and (
            pending.refused_by_berth or (pending.refused_by_scheduler and not self.fits(pending))
        ):
            self.enlist(pending)

    def fits(self, pending: QueuedPod) -> bool:
        return len(self.planner.fitting_rows(PlacementKey(pending.pod.shape))) > 0

    def start_plan(self, key: str, rank: Rank, pods: Iterable[Pod], now: float) -> Plan:
        """Record holds that a trial has just committed."""
        members = {pod.uid for pod in pods}
        plan = Plan(key, rank, members, expires_at=0, wake_at=0)
        if gang := self.store.gangs.get(key):
            plan.planned_size = (gang.started + len(members), gang.min_available)
        self.renew(plan, now)
        self.plans.add(plan)
        for waiter in (key, *members):
            self.scheduling_queue.remove(waiter)
        for uid in sorted(members):
            self.admit(self.store.pending[uid])
        plan.protected = key in self.reservations.by_key
        if key in self.reservations.starving:
            until = self.unix_time(now) + self.config.starvation_seconds
            self.evictions.protections.respite.update(dict.fromkeys(members, until))
        self.end_reservation(key)
        return plan

    def await_victims(self, plan: Plan, uids: set[str]) -> None:
        self.plans.await_victims(plan, uids)
        for uid in plan.members:
            self.journal.note_victims(uid, self.index.holds[uid].node, len(uids))

    def renew(self, plan: Plan, now: float) -> None:
        plan.expires_at = now + self.config.hold_seconds
        plan.wake_at = now + self.config.scheduler_lag_seconds

    def wake(self, plan: Plan) -> None:
        waiting = (self.store.pending[uid] for uid in sorted(plan.members))
        self.outbox.extend(Wake(pending.pod) for pending in waiting if pending.refused_by_berth)

    def drop_plan(self, plan: Plan, why: str) -> None:
        """Release every hold of a plan. Only an error frees what kube-scheduler has set aside."""
        self.plans.remove(plan)
        for uid in plan.members:
            self.index.release(uid)
            self.journal.placement_reasons.pop(uid, None)
        self.outbox.extend(FinishBind(uid, why) for uid in plan.waiting_pods)
        self.scheduling_queue.activate_all()
        self.reenlist(plan.key)

    def drop_broken_plans(self, node: str) -> None:
        while broken := self.planner.broken_holds(node):
            plan = self.plans.by_member[broken[0].pod.uid]
            self.drop_plan(plan, f"node {node} no longer has what was held; planning again")

    def review_node(self, node: str) -> None:
        """Follow a change that may free room. It may also move other holds' predicted GPUs."""
        self.drop_broken_plans(node)
        self.scheduling_queue.activate_all()

    def drop_stray_plans(self, gang: Gang) -> None:
        """With nobody left to join, members that held alone must start together again."""
        if gang.running or not gang.starts_together or gang.key in self.plans.by_key:
            return
        holds = self.index.holds
        held = gang.pending.keys() & holds.keys()
        if all(holds[uid].state is not AllocationState.BINDING for uid in held):
            for plan in dict.fromkeys(self.plans.by_member[uid] for uid in sorted(held)):
                self.drop_plan(plan, "the rest of the gang is not bound")

    def back_off(self, key: str, cause: str, now: float) -> None:
        """Keep a gang or pod from holding anything for a while, twice as long each time."""
        last = self.scheduling_queue.backoffs.get(key)
        if last and now < last.until:
            return
        attempts = last.attempts if last else 0
        seconds = self.config.backoff_seconds * 2 ** min(attempts, 16)
        until = now + min(seconds, self.config.max_backoff_seconds)
        pod_refusal = PodRefusal(Refusal.BACKED_OFF, cause)
        self.scheduling_queue.backoffs[key] = Backoff(until, attempts + 1, pod_refusal)

    def backed_off(self, key: str, now: float) -> PodRefusal | None:
        backoff = self.scheduling_queue.backoffs.get(key)
        return backoff.refusal if backoff and now < backoff.until else None


def _seat_of(pod: Pod) -> QueueKey:
    return QueueKey(pod.traits.queue, pod.namespace, pod.non_preemptible)
