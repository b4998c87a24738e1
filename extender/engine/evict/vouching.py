"""Evict for a constraint that Berth cannot evaluate only where kube-scheduler has vouched for it.

kube-scheduler vouches for a node by offering it to /filter, or by proposing victims on it to
/preempt: either way the pod has passed all of its filters there.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extender.engine.ownership import comes_through_berth
from extender.index.node_table import DRA_GPUS
from extender.model.pod import Pod
from extender.model.scheduler_message import SchedulerMessage
from extender.placement.key import Member
from extender.placement.node_set import in_node_set, updated_node_set
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState


def unevaluated_constraint(state: SchedulerState, pod: Pod) -> str:
    """Name something that limits the pod's nodes and that Berth cannot evaluate, or return ""."""
    if pod.volume_claims and not state.index.storage.is_complete:
        return "its volumes (some kinds of storage object are not known)"
    if needs_unknown_namespaces(state, pod):
        return "its namespace selector (the namespaces are not known)"
    return pod.unevaluated


def needs_unknown_namespaces(state: SchedulerState, pod: Pod) -> bool:
    rules = None if state.queues.namespaces else pod.inter_pod
    return rules is not None and any(each.reads_namespace_labels for each in rules.selectors())


def vouching_note(state: SchedulerState, pods: Sequence[Pod]) -> str:
    """Say why evictions for these pods are restricted, or return ""."""
    if what := next(filter(None, (unevaluated_constraint(state, pod) for pod in pods)), ""):
        where = "only on nodes that kube-scheduler has offered or proposed"
        return f"Berth evicts for this job {where}, because it cannot evaluate {what}"
    if any(_may_not_get_dra_gpus(state, pod) for pod in pods):
        seen = "its kube-scheduler has not been seen to serve nvidia.com/gpu there"
        return f"Berth evicts for this job on no DRA node, as {seen} (see DRAExtendedResource)"
    return ""


def note_vouched(state: SchedulerState, pending: PendingPod, rows: NDArray[np.int32]) -> None:
    if unevaluated_constraint(state, pending.pod):
        pending.vouched = updated_node_set(pending.vouched, add=rows, remove=rows[:0])
        state.changed = True
    if (
        _may_not_get_dra_gpus(state, pending.pod)
        and (state.index.table.flags[rows] & DRA_GPUS).any()
    ):
        state.devices.allocates_plain_requests = state.changed = True


def note_scheduler_message(state: SchedulerState, uid: str, message: SchedulerMessage) -> None:
    """Record kube-scheduler's last word on a pod, which may show that it serves plain requests."""
    if pending := state.store.pending.get(uid):
        pending.scheduler_message, pod = message, pending.pod
        is_evidence = message.tried_claims and not (pod.shape.claims or pod.unevaluated)
        if is_evidence and pod.shape.requested_gpus and comes_through_berth(state, pod):
            state.devices.allocates_plain_requests = state.changed = True


def _may_not_get_dra_gpus(state: SchedulerState, pod: Pod) -> bool:
    is_in_doubt = state.index.table.any_flags & DRA_GPUS and pod.shape.requested_gpus
    return bool(is_in_doubt) and not state.devices.allocates_plain_requests


def on_vouched_nodes(state: SchedulerState, members: Sequence[Member]) -> list[Member]:
    """Withhold all other nodes from the members that have such a constraint."""
    rows, restricted = state.index.node_names.all_rows, []
    for pod, key in members:
        if unevaluated_constraint(state, pod):
            pending = state.store.pending.get(pod.uid)
            others = rows[~in_node_set(pending.vouched if pending else b"", rows)]
            key = key._replace(withheld=updated_node_set(key.withheld, add=others, remove=rows[:0]))
        if _may_not_get_dra_gpus(state, pod):
            dra = rows[state.index.table.flags[rows] & DRA_GPUS != 0]
            key = key._replace(withheld=updated_node_set(key.withheld, add=dra, remove=rows[:0]))
        restricted.append((pod, key))
    return restricted
