"""Drop the table entries that were made for pods, nodes and Queues that have gone."""

import numpy as np

from extender.preemption.running_pods import PRESENT, QUEUE
from extender.state.state import SchedulerState


def prune(state: SchedulerState, now: float) -> None:
    """Prune if it is due. Never call this within a trial."""
    if not (state.listed and state.timers.prune.restart_if_due(now)):
        return
    state.index.prune()
    queue, queues, running_pods = state.scheduling_queue, state.queues, state.running_pods
    preemptors = queue.ungated_preemptors.items()
    queue.ungated_preemptors = {
        class_: pods for class_, pods in preemptors if not all(each.removed for each in pods)
    }
    running = running_pods.facts[running_pods.has_trait(PRESENT), QUEUE]
    in_use = np.concatenate([queues.tree.rows, running, queue.queue_rows()])
    rows, resources = queues.usage.prune_rows(queues.by_name, in_use), queues.usage.prune_models()
    if rows or resources:
        state.past_usage.forget(rows, resources)
        state.fair_share.forget_shares()
