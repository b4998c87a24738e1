"""Evict the pods that are in the way of a Reservation object, once it has started."""

from extender.engine.advance_reservations import pods_in_the_way
from extender.engine.evict.causes import RESERVED
from extender.engine.evict.eviction_round import DRY_RUN_SECONDS, EvictionRound
from extender.model.text import clock_words
from extender.state.state import SchedulerState


def clear_reserved_nodes(state: SchedulerState, now: float) -> None:
    advance, unix_time = state.advance_reservations, state.unix_time(now)
    for each in advance.in_force:
        spec = each.spec
        if unix_time < max(spec.start, each.evict_at) or unix_time >= spec.end:
            continue
        nodes = (node for node in each.nodes if node in state.index.nodes)
        pods = [pod for node in nodes for pod in pods_in_the_way(state, spec, node)]
        # A pod that Berth did not bind, and that came since, would only come again.
        began = max(spec.start, spec.created)
        present = {pod.uid for pod in pods if pod.traits.admission or pod.since <= began}
        round_ = EvictionRound(state, RESERVED, now)
        for pod in pods:
            victims = round_.victims_with(pod, present)
            if all(one.overruns_at <= unix_time or not one.non_preemptible for one in victims):
                why = f"Reservation {spec.name} has node {pod.node} for {spec.purpose}"
                round_.evict(pod, f"{why} until {clock_words(spec.end)}", present)
        if round_.dry_run_victims:
            each.evict_at = unix_time + DRY_RUN_SECONDS
