"""The journal's evictions as records, which a ConfigMap keeps for the next leader."""

from collections.abc import Iterable

from msgspec.structs import asdict

from extender.memory.records import SavedDecision
from extender.state.journal import Decision, DecisionKind
from extender.state.state import SchedulerState


def export_evictions(state: SchedulerState, at_most: int) -> list[SavedDecision]:
    """Return the latest evictions, oldest first."""
    made = [each for each in state.journal.evictions.values() if each.deed is DecisionKind.EVICTED]
    return [SavedDecision(**each._asdict()) for each in made[-at_most:]]


def restore_evictions(state: SchedulerState, saved: Iterable[SavedDecision]) -> None:
    """Put an earlier leader's evictions before this one's, but for those that did not happen."""
    journal, since = state.journal, list(state.journal.evictions.values())
    journal.evictions.clear()
    for each in saved:
        pod = state.store.pods.get(each.uid)
        if pod is None or pod.terminating or pod.disrupted:
            journal.add(Decision(**asdict(each))._replace(deed=DecisionKind.EVICTED))
    for decision in since:
        journal.add(decision)
