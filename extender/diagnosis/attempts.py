"""Ask the planner, and failing that the search for victims, what they would do for some pods now.

`assess.py` and `dry_run.py` call this. It uses the engine's own functions, so that an explanation
cannot differ from the decision, and it undoes every trial that it opens.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from extender.diagnosis.dry_run_claims import shared_claims
from extender.diagnosis.result import PodPlacement
from extender.engine.allocate.allocate import attempt_gang
from extender.engine.allocate.members import unknown_level
from extender.engine.evict.context import preemption_context
from extender.engine.evict.eligibility import DRY_RUN, SURGE, ineligible_reason
from extender.engine.evict.messages import evictions_for
from extender.engine.evict.preemption import protection_words
from extender.engine.evict.vouching import on_vouched_nodes, vouching_note
from extender.model.pod import Pod
from extender.model.preemption import Admission
from extender.model.refusal import PodRefusal
from extender.placement.gang.pod_sets import Peers
from extender.placement.shortfall import Shortfall
from extender.preemption.find import PreemptionPlan, SearchState, find_victims
from extender.preemption.preemptor import Preemptor
from extender.queues.limits import refusal_of
from extender.state.actions import Eviction
from extender.state.config import EvictionMode
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import PreemptionState, Unit

DRY_RUN_PREFIX = "dry run "
"""The start of the UIDs of a dry run's pods, and of their gangs' keys. No real one has it."""
NOT_LIVE = "nothing is evicted while a watch is not live"

_CUT_SHORT = (
    "the search for victims was cut short here; Berth's own goes further, and may find some"
)


class Fits(NamedTuple):
    """The planner found room for the pods of `job`, which start together."""

    job: Preemptor


class NoRoom(NamedTuple):
    """The planner found no room for the pods of `job`, on the nodes or in their queue."""

    unit: Unit
    job: Preemptor
    shortfall: Shortfall
    refusal: PodRefusal | None
    """What `/filter` would say of every node. None if each node has its own verdict."""


@dataclass(slots=True)
class PreemptionOutcome:
    """The result of a search for victims."""

    plan: PreemptionPlan | None = None
    victims: list[Eviction] = field(default_factory=list)
    blocked_by: str = ""
    """Why nobody is evicted, if there is more to say than that there are no victims."""
    is_cut_short: bool = False
    """The search ended at its bound, so it is not known whether there are victims."""

    @property
    def would_proceed(self) -> bool:
        return self.plan is not None and not self.blocked_by


def try_placement(
    state: SchedulerState,
    pending: PendingPod,
    gang: Gang | None,
    peers_of: Callable[[Sequence[Pod]], Peers],
    now: float,
) -> PodRefusal | NoRoom | Fits:
    """Try a pod as the background cycle does: alone, or with the minimum of its gang."""
    tried: list[tuple[Preemptor, Shortfall | None]] = []

    def place(members: list[PendingPod]) -> Shortfall | None:
        peers = peers_of([each.pod for each in members])
        job = Preemptor(state.members_of(members), peers)
        tried.append((job, shortfall := shortfall_of(state, job)))
        return shortfall

    if gang:
        refusal = attempt_gang(state, gang, now, place)
    elif refusal := _unusable_gang(state, pending.pod) or pending.backoff_refusal(now):
        return refusal
    elif place([pending]):
        refusal = refusal_of(state.queues, pending.pod)
    if refusal and not tried:
        return refusal
    last_job, last_shortfall = tried[-1]
    if last_shortfall is None:
        return Fits(last_job)
    if rejection := state.planner.rejection(last_job.pods):
        return rejection
    # The members that were tried first are those that the gang would rather start with.
    job, shortfall = tried[0]
    return NoRoom(gang or pending, job, shortfall or last_shortfall, refusal)


def try_copies(state: SchedulerState, pending: PendingPod, size: int) -> PodRefusal | NoRoom | Fits:
    """Try a gang that is not in the cluster, as `size` copies of one of its members."""
    pod = pending.pod
    if refusal := _unusable_gang(state, pod):
        return refusal
    template = replace(pod, volume_claims=shared_claims(pod))
    copies = [PendingPod(replace(template, uid=f"copy {number}")) for number in range(size)]
    job = Preemptor(state.members_of(copies), Peers())
    if rejection := state.planner.rejection(job.pods):
        return rejection
    if shortfall := shortfall_of(state, job):
        return NoRoom(pending, job, shortfall, shortfall.pod_refusal())
    return Fits(job)


def shortfall_of(state: SchedulerState, job: Preemptor) -> Shortfall | None:
    with state.index.trial() as trial:
        return state.planner.place(job.members, job.peers, trial)


def try_preemption(
    state: SchedulerState, no_room: NoRoom, now: float, effort: float = math.inf
) -> PreemptionOutcome:
    """Search for victims, and say what would keep Berth from evicting them."""
    unit, job, search = no_room.unit, no_room.job, SearchState(max_effort=effort)
    vouched = Preemptor(on_vouched_nodes(state, job.members), job.peers)
    plan = find_victims(state.planner, preemption_context(state, now), vouched, search)
    if plan is None:
        words = protection_words(search) or vouching_note(state, job.pods)
        if job.pods[0].traits.admission is Admission.SURGE:
            words = SURGE
        elif search.dead_ends or search.cut_short or search.effort > effort:
            return PreemptionOutcome(blocked_by=_CUT_SHORT, is_cut_short=True)
        return PreemptionOutcome(blocked_by=words)
    victims = evictions_for(state, unit if isinstance(unit, Gang) else None, job.pods, plan)
    if not victims:
        return PreemptionOutcome(plan)
    blocked_by = ineligible_reason(state, unit.preemption or PreemptionState(), job.pods, now)
    if state.config.evictions is EvictionMode.DRY_RUN:
        blocked_by = DRY_RUN
    elif not (state.watches_live or state.from_snapshot):
        blocked_by = blocked_by or NOT_LIVE
    return PreemptionOutcome(plan, victims, blocked_by)


def placements_of(state: SchedulerState, pods: Sequence[Pod]) -> list[PodPlacement]:
    """Return the node and GPUs of each of these pods that is bound or has a hold."""
    index = state.index
    allocations = (index.allocations[pod.uid] for pod in pods if pod.uid in index.allocations)
    return [PodPlacement(each.pod, each.node, index.devices_of(each)) for each in allocations]


def _unusable_gang(state: SchedulerState, pod: Pod) -> PodRefusal | None:
    """Refuse a pod whose gang awaits an object, or names a topology level that no node has."""
    if pod.gang is None:
        return None
    return pod.gang.blocked_by or unknown_level(state, pod.gang.topology_requests)
