"""What the planner, and failing that the search for victims, would do for some pods now."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.diagnosis.node_verdicts import NOT_LIVE
from extender.diagnosis.result import PodPlacement
from extender.engine.evict.context import preemption_context
from extender.engine.evict.messages import evictions_for
from extender.engine.evict.preemption import DRY_RUN, ineligible_reason, protection_words
from extender.index.cluster import Trial
from extender.model.pod import Pod
from extender.preemption.find import PreemptionPlan, SearchState, find_victims
from extender.preemption.preemptor import Preemptor
from extender.state.actions import Eviction
from extender.state.config import EvictionMode
from extender.state.gangs import Gang
from extender.state.state import SchedulerState
from extender.state.units import PreemptionState

DRY_RUN_PREFIX = "dry run "
"""Begins the UIDs of a dry run's pods, and their gangs' keys. No real one does so."""

_CUT_SHORT = (
    "the search for victims was cut short here; Berth's own goes further, and may find some"
)


class Attempt(NamedTuple):
    """Pods that start together or not at all."""

    key: str
    job: Preemptor
    gang: Gang | None = None


@dataclass(slots=True)
class PreemptionOutcome:
    """What a search for victims came to."""

    plan: PreemptionPlan | None = None
    victims: list[Eviction] = field(default_factory=list)
    blocked_by: str = ""
    """Why nobody is evicted, if there is more to say than that nobody may be."""

    @property
    def would_proceed(self) -> bool:
        return self.plan is not None and not self.blocked_by


def try_preemption(
    state: SchedulerState, unit: Attempt, now: float, effort: int
) -> PreemptionOutcome:
    pods, progress = unit.job.pods, SearchState(max_effort=effort)
    preemption_plan = find_victims(
        state.planner, preemption_context(state, now), unit.job, progress
    )
    if preemption_plan is None:
        cut_short = progress.effort > effort
        return PreemptionOutcome(blocked_by=_CUT_SHORT if cut_short else protection_words(progress))
    victims = evictions_for(state, unit.gang, pods, preemption_plan)
    known = state.store.unit(unit.key)
    record = known.preemption if known else None
    hindrance = ineligible_reason(state, record or PreemptionState(), pods, now)
    if state.config.evictions is EvictionMode.DRY_RUN:
        hindrance = DRY_RUN
    elif not (state.watches_live or state.from_snapshot):
        hindrance = hindrance or NOT_LIVE
    return PreemptionOutcome(preemption_plan, victims, hindrance if victims else "")


def apply_preemption(trial: Trial, preemption_plan: PreemptionPlan) -> None:
    """Go on as if the victims had left, and the pods had their places."""
    for allocation in (
        allocation
        for disruption in preemption_plan.disruptions
        for allocation in disruption.allocations
    ):
        trial.remove(allocation.pod.uid)
    for hold in (*preemption_plan.holds, *preemption_plan.placeholders.values()):
        trial.put(hold)


def placements_of(state: SchedulerState, pods: Sequence[Pod]) -> list[PodPlacement]:
    index = state.index
    allocations = (index.allocations[pod.uid] for pod in pods if pod.uid in index.allocations)
    return [PodPlacement(each.pod, each.node, index.devices_of(each)) for each in allocations]
