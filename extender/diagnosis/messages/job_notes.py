"""Notes on a job's idle GPUs, its priority label and its Queue's budget."""

from collections.abc import Iterator

from extender.diagnosis.messages.words import counted, duration_words
from extender.engine.priority_labels import why_priority_is_ignored
from extender.index.node_load import can_be_throttled
from extender.model.pod import Pod
from extender.model.text import go_duration
from extender.state.state import SchedulerState


def idle_notes(state: SchedulerState, pod: Pod, now: float) -> Iterator[str]:
    unix_time, queue_node = state.unix_time(now), state.queues.queue_node_of(pod)
    for each, idleness in state.gpu_activities.idle_pods(pod.node, unix_time):
        if each.uid == pod.uid:
            words = f"it has left {counted(len(idleness.gpus), 'GPU')} idle"
            words += f" for {duration_words(unix_time - idleness.since)}"
            if idleness.is_whole and queue_node and (after := queue_node.reclaim_idle_after):
                words += (
                    f"; after {go_duration(round(after))} it may be evicted for a job that waits"
                )
            yield words


def waiting_notes(state: SchedulerState, pod: Pod) -> Iterator[str]:
    if why := why_priority_is_ignored(state, pod):
        yield f"its label berth.dev/priority-class is ignored, as {why}"
    if warning := state.queues.budget_warning(pod):
        yield warning


def throttling_notes(state: SchedulerState, pod: Pod) -> list[str]:
    """Say how much CPU a bound batch pod's node leaves it, if that is less than it requests."""
    lending, row = state.lending, state.index.node_infos[pod.node].row
    is_subject = (
        pod.shape.qos.batch and can_be_throttled(pod.shape) and pod.node in state.index.nodes
    )
    if not (lending and is_subject and lending.oversubscribed.values[row]):
        return []
    requested = max(state.index.table.load.borrowed.values[row, 0], 1)
    share = min(lending.pressure.batch_quota.values[row] / requested, 1)
    return [
        f"it is throttled: its node's services leave batch pods {share:.0%} of their CPU requests"
    ]
