"""Evict the pods that are in the way of a Reservation object, once it has started."""

from extender.engine.advance_reservations.nodes import pods_in_the_way
from extender.engine.evict.causes import RESERVED
from extender.engine.evict.eviction_round import DRY_RUN_SECONDS, EvictionRound
from extender.model.pod import Pod
from extender.model.text import clock_words
from extender.state.state import SchedulerState


def clear_reserved_nodes(state: SchedulerState, now: float) -> None:
    advance, unix_time = state.advance_reservations, state.unix_time(now)
    for each in advance.in_force:
        spec = each.spec
        if unix_time < max(spec.start, each.evict_at) or unix_time >= spec.end:
            continue
        pods = list(pods_in_the_way(state, spec, each.nodes))
        if spec.queue:
            pods = [pod for pod in pods if _is_of_another_queue(state, spec.queue, pod)]
        # A pod that Berth did not bind, and that came since, would only come again.
        began = max(spec.start, spec.created)
        present = {pod.uid for pod in pods if pod.traits.admission or pod.since <= began}
        round_, is_kept = EvictionRound(state, RESERVED, now), False
        for pod in pods:
            victims = round_.victims_with(pod, present)
            if all(one.overruns_at <= unix_time or not one.non_preemptible for one in victims):
                why = f"Reservation {spec.name} has node {pod.node} for {spec.purpose}"
                round_.evict(pod, f"{why} until {clock_words(spec.end)}", present)
            else:
                is_kept = True
        why_kept = "pods are not evicted as their gang has a member that is not preemptible"
        each.why_pods_stay = why_kept if is_kept else round_.why_pods_stay if pods else ""
        if round_.dry_run_victims:
            each.evict_at = unix_time + DRY_RUN_SECONDS


def _is_of_another_queue(state: SchedulerState, queue: str, pod: Pod) -> bool:
    """That cannot be told while the one Queue or the other is being replaced."""
    queues, own = state.queues, pod.traits.queue
    is_known = not own or own in queues.tree.ready or queues.is_orphan(pod)
    return is_known and queue in queues.by_name
