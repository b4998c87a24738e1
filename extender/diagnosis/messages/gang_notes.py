"""What a pod's owner should know of its gang, whether the pod runs or waits."""

import math
from collections.abc import Iterator

from extender.diagnosis.messages.words import counted
from extender.engine.evict.stale_gangs import staleness_note
from extender.model.pod import Pod
from extender.model.pod_start import CREATING, UNREPORTED
from extender.model.text import listed
from extender.state.state import SchedulerState


def gang_notes(state: SchedulerState, pod: Pod, now: float) -> Iterator[str]:
    if pod.gang is None:
        return
    yield from filter(
        None, (staleness_note(state, each, now) for each in state.store.groups_of(pod))
    )
    kept = state.reservations.of_gang(pod.gang.name).values()
    if nodes := [
        each.node for reservation in kept for each in reservation.placeholders if each.node
    ]:
        where = listed(sorted(set(nodes)))
        yield f"room is kept on {where} for {counted(len(nodes), 'pod')} that its gang expects"
    if stuck := _member_not_up(state, pod):
        within = f"within {state.config.gang_start_seconds:g} s of its binding"
        yield (
            f"pod {stuck.key} does not run yet ({stuck.not_started}); if it fails to come up"
            f" {within}, its gang may be queued again"
        )
    if pod.node:
        return
    yield from (
        each.scale_up.note
        for each in state.store.groups_of(pod)
        if each.scale_up and each.scale_up.note
    )
    if later := sum(stage.number for stage in pod.later_stages):
        yield f"it starts only with room for the {counted(later, 'pod')} of its later stages too"
    if (failure := state.start_failures.of(pod)) and failure.avoided:
        nodes = sorted(failure.avoided)
        yield f"it keeps off {listed(nodes)} for now, where its gang did not come up"


def _member_not_up(state: SchedulerState, pod: Pod) -> Pod | None:
    """Return a bound member of the pod's gang for which kubelet gives a failure as the reason."""
    gang, checks = state.store.gang_of(pod), state.start_failures.checks
    if gang is None or state.config.gang_start_seconds == math.inf:
        return None
    overdue = (gang.running[uid] for uid in sorted(gang.running.keys() & checks.keys()))
    return next((each for each in overdue if each.not_started not in (CREATING, UNREPORTED)), None)
