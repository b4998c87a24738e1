"""What a pod's owner should know of its gang, whether the pod runs or waits."""

from collections.abc import Iterator

from extender.diagnosis.messages.words import counted, listed
from extender.engine.evict.stale_gangs import staleness_note
from extender.model.pod import Pod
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
    if pod.node:
        return
    if later := sum(stage.number for stage in pod.later_stages):
        yield f"it starts only with room for the {counted(later, 'pod')} of its later stages too"
    if (failure := state.start_failures.of(pod)) and failure.nodes:
        yield f"it keeps off {listed(sorted(failure.nodes))}, where its gang did not come up"
