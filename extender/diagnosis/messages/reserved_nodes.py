"""Name the Reservation objects that keep a pod off nodes."""

from extender.diagnosis.funnel import Funnel
from extender.model.refusal import Refusal
from extender.model.text import clock_words
from extender.state.state import SchedulerState

_SHOWN = 2


def closing_reservations(state: SchedulerState, funnel: Funnel) -> str:
    advance, clauses = state.advance_reservations, []
    lost = set(state.index.node_names.names_of(funnel.lost_to(Refusal.RESERVED)))
    closing = [each for each in advance.closing(funnel.pod) if not lost.isdisjoint(each.nodes)]
    for each in (closing or advance.closing(funnel.pod))[:_SHOWN]:
        spec, number = each.spec, len(each.nodes)
        nodes = f"node {each.nodes[0]}" if number == 1 else f"{number} nodes"
        words = f"Reservation {spec.name} has {nodes} for {spec.purpose}"
        if advance.unix_time < spec.start:
            words += f" from {clock_words(spec.start)}"
            words += ", and this job may not be evicted and states no end before that"
        else:
            words += f" until {clock_words(spec.end)}"
        clauses.append(words)
    return "; ".join(clauses)
