"""A dry run for the pods behind a waiter, as if each before them had had its way."""

from itertools import islice

from extender.engine.evict.context import preemptor_of
from extender.engine.evict.evictor import EvictionResult, permit
from extender.engine.evict.messages import evictions_for
from extender.preemption.find import PreemptionPlan, SearchState, find_victims
from extender.preemption.policy import PreemptionContext
from extender.state.state import SchedulerState

_MAX_PODS, _MAX_EFFORT = 32, 8000


def dry_run_equivalent_pods(
    state: SchedulerState,
    key: str,
    context: PreemptionContext,
    preemption_plan: PreemptionPlan,
    now: float,
) -> None:
    """In a dry run no pod is really doomed, so that record is free to mark the pretended ones."""
    doomed, progress = context.protections.pending_evictions, SearchState()
    with state.index.trial() as trial:
        try:
            for behind in islice(state.scheduling_queue.equivalent_to(key), 1, _MAX_PODS):
                for allocation in (
                    allocation
                    for disruption in preemption_plan.disruptions
                    for allocation in disruption.allocations
                ):
                    trial.remove(allocation.pod.uid)
                    doomed[allocation.pod.uid] = allocation.pod
                for hold in (*preemption_plan.holds, *preemption_plan.placeholders.values()):
                    trial.put(hold)
                job = preemptor_of(state, [state.store.pending[behind]])
                found = find_victims(state.planner, context, job, progress)
                if found is None or progress.effort > _MAX_EFFORT:
                    break
                preemption_plan, evictions = found, evictions_for(state, None, job.pods, found)
                if permit(state, evictions, now) is not EvictionResult.DRY_RUN:
                    break
        finally:
            doomed.clear()
    state.effort_left -= progress.effort
