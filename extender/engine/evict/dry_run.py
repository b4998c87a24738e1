"""With `evictions: dry-run`, report the victims of the pods that wait behind a preemptor."""

from itertools import islice

from extender.engine.evict.causes import PREEMPTION
from extender.engine.evict.context import assume_plan, preemption_context, preemptor_of
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.messages import evictions_for
from extender.preemption.find import PreemptionPlan, SearchState, find_victims
from extender.state.state import SchedulerState
from extender.state.units import Unit

_MAX_PODS, _MAX_EFFORT = 32, 8000


def dry_run_rest_of_line(
    state: SchedulerState, unit: Unit, first: PreemptionPlan, now: float
) -> None:
    """Search for each pod in turn, as if those before it had had their victims evicted."""
    search, last, context = SearchState(), first, preemption_context(state, now)
    with state.index.trial() as trial, state.protections.supposing() as evicted:
        for behind in islice(state.scheduling_queue.line_of(unit), 1, _MAX_PODS):
            assume_plan(trial, last)
            evicted.update((each.pod.uid, each.pod) for each in last.victims)
            preemptor = preemptor_of(state, [state.store.pending[behind.key]])
            found = find_victims(state.planner, context, preemptor, search)
            if found is None or search.effort > _MAX_EFFORT:
                break
            last, evictions = found, evictions_for(state, None, preemptor.pods, found)
            if evict(state, PREEMPTION, evictions, now) is not EvictionResult.DRY_RUN:
                break
    state.preemption_budget.effort_left -= search.effort
