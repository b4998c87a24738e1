"""Drop the table entries that were made for pods, nodes and queues that have gone."""

import numpy as np

from extender.preemption.running_pods import PRESENT, QUEUE
from extender.state.state import SchedulerState

_EVERY_SECONDS = 30


def prune(state: SchedulerState, now: float) -> None:
    """It decides nothing, so a replica on standby does it too. Never call it within a trial."""
    if not state.listed or now < state.prune_at:
        return
    state.prune_at = now + _EVERY_SECONDS
    state.index.prune()
    _prune_books(state)
    pending = state.store.pending
    state.passers = {kind: uid for kind, uid in state.passers.items() if uid in pending}


def _prune_books(state: SchedulerState) -> None:
    queues, running_pods = state.queues, state.running_pods
    running = running_pods.facts[running_pods.has_trait(PRESENT), QUEUE]
    in_use = np.concatenate([queues.tree.rows, running, state.scheduling_queue.queue_rows()])
    rows, resources = queues.usage.prune_rows(queues.by_name, in_use), queues.usage.prune_models()
    if rows or resources:
        state.past_usage.forget(rows, resources)
        state.fair_share.forget_shares()
