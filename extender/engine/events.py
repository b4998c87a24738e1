"""The handlers for the watches of nodes, pods and storage, and for the end of a list.

Events may repeat, and may come later than a verb that showed the same pod. After each one the index
equals one rebuilt from scratch, and every hold that it broke on its own node is gone.
"""

from collections.abc import Mapping, Set
from functools import cache

from msgspec.structs import replace

from extender.engine.accounting import note_run, review_accounting, watch_pods
from extender.engine.advance_reservations.review import review_advance_reservations
from extender.engine.allocate.expected_members import note_loss
from extender.engine.allocate.withheld_nodes import forget_node
from extender.engine.bound_pods import on_allocation_freed, put_bound_pod
from extender.engine.devices.claim_repairs import (
    mark_foreign_claims_again,
    with_foreign_claims_marked,
)
from extender.engine.devices.claims import note_claims
from extender.engine.devices.observed import note_node_report
from extender.engine.idle_gpus import put_gpu_activity
from extender.engine.lifecycle import (
    drop_broken_plans,
    drop_plan,
    finish,
    recall_turns,
    review_node,
)
from extender.engine.ownership import comes_through_berth
from extender.engine.pending_pods import consider, put_pending_pod
from extender.engine.run_times import learn_run_time
from extender.engine.store_updates import as_known, review_gangs
from extender.engine.verbs.bind import bind_if_allocated
from extender.index.allocations import AllocationState
from extender.model.node import Node
from extender.model.pod import Pod, PodPhase
from extender.model.volumes import StorageObject
from extender.state.actions import FinishBind
from extender.state.state import SchedulerState


def put_node(state: SchedulerState, node: Node) -> None:
    old = state.index.nodes.get(node.name)
    state.devices.sharing_suspended.pop(node.name, None)
    activity = node.gpu_activity
    node = with_foreign_claims_marked(state, replace(node, gpu_activity=None) if activity else node)
    if node != old:
        _change_node(state, old, node)
    put_gpu_activity(state, node.name, activity, state.cycle_at, by_agent=True)


def _change_node(state: SchedulerState, old: Node | None, node: Node) -> None:
    state.index.put_node(node)
    if old is None and state.listed:
        state.backlog.node_joined(state.cycle_at)
    state.batch_resources.put_node(node)
    if state.lending:
        state.lending.put_node(node)
    state.changed = True
    if node.error and (old is None or old.error != node.error):
        state.warn(node, "InvalidNode", node.error)
    note_node_report(state, old, node)
    if old and old.labels != node.labels:
        _drop_plans_that_left_their_domain(state, old, node)
    review_node(state, node.name)
    if node.dra or (old and old.dra):
        note_claims(state, node.name, state.cycle_at)
        bind_if_allocated(state, node.name)


def remove_node(state: SchedulerState, name: str) -> None:
    if name in state.index.nodes:
        forget_node(state, name)
        state.backlog.node_left()
    state.index.remove_node(name)
    put_gpu_activity(state, name, None, state.cycle_at, by_agent=True)
    state.devices.sharing_suspended.pop(name, None)
    drop_broken_plans(state, name)


def put_storage(state: SchedulerState, record: StorageObject, *, present: bool = True) -> None:
    """Add, update or delete a storage object. The cycle reviews the holds that it may break."""
    state.index.storage.put(record, present=present)
    state.scheduling_queue.activate_all()
    state.changed = True


def put_namespace(state: SchedulerState, name: str, labels: Mapping[str, str] | None) -> None:
    state.queues.put_namespace(name, labels)
    state.scheduling_queue.activate_all()


def put_pod(state: SchedulerState, pod: Pod, now: float) -> None:
    state.store.unconfirmed.pop(pod.uid, None)
    pod = as_known(state, pod)
    if has_pod(state, pod):
        return
    if pod.node:
        put_bound_pod(state, pod, now)
    elif _has_ended(pod):
        remove_pod(state, pod.uid, now)
    else:
        pending = put_pending_pod(state, pod, now)
        if state.synced:
            consider(state, pending, state.fits, now)


def has_pod(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the store has this result of `as_known`, and the index has it on its node."""
    known = state.store.pods.get(pod.uid)
    if not pod.node:
        return known is None if _has_ended(pod) else pod == known
    allocation = state.index.allocations.get(pod.uid)
    if pod != known or pod.phase is not PodPhase.ACTIVE:
        return pod == known and allocation is None
    is_here = allocation is not None and allocation.node == pod.node
    return is_here and pod.uid not in state.index.holds


def counted_pods(state: SchedulerState) -> set[str]:
    """Return the UIDs in the index, less those of the reservations' placeholders."""
    holds = state.index.holds.items()
    placeholders = {uid for uid, hold in holds if hold.is_placeholder}
    return state.index.allocations.keys() - placeholders


def remove_pod(state: SchedulerState, uid: str, now: float) -> None:
    state.store.mark_deleted(uid)
    forget_pod(state, uid, now)


def forget_pod(state: SchedulerState, uid: str, now: float) -> None:
    """Drop all that is known of a pod. Unlike a deleted pod, a verb may bring it back."""
    pod, pending = state.store.pods.get(uid), state.store.pending.get(uid)
    if pod is None:
        return
    emptied, state.changed = state.store.remove(uid), True
    state.admissions.note(pod, None)
    if pending:
        finish(state, pending)
    state.protections.pending_evictions.pop(uid, None)
    state.evictions.detached.pop(uid, None)
    state.start_failures.checks.pop(uid, None)
    state.timers.record_minimums.pop(uid, None)
    state.devices.forget(uid)
    state.protections.idle.pop(uid, None)
    state.gpu_activities.late_starts.pop(uid, None)
    state.journal.placement_reasons.pop(uid, None)
    if plan := state.plans.by_member.get(uid):
        drop_plan(state, plan, f"pod {pod.key} was deleted")
    elif allocation := state.index.release(uid):
        if allocation.state is AllocationState.BINDING:
            state.outbox.append(FinishBind(uid, f"pod {pod.key} was deleted"))
        on_allocation_freed(state, allocation, now)
    note_run(state, pod, now, is_gone=True)
    if (
        pod.node
        and pod.shape.has_gpus
        and not pod.is_holder_pod
        and comes_through_berth(state, pod)
    ):
        state.journal.deleted.append((pod, state.unix_time(now)))
    learn_run_time(state, pod, None, now)
    review_gangs(state, pod, emptied)
    note_loss(state, pod, None, now)


def keep_only_nodes(state: SchedulerState, uids: Set[str]) -> int:
    """Drop the nodes that a full list did not show, and return their number."""
    gone = [node.name for node in state.index.nodes.values() if node.uid not in uids]
    for name in gone:
        remove_node(state, name)
    return len(gone)


def keep_only_pods(state: SchedulerState, uids: Set[str], listed_at: float, now: float) -> int:
    """Drop the pods that a list begun at `listed_at` did not show, and return their number.

    A pod that a verb showed since then stays, as it may be newer than the list.
    """
    store = state.store
    unlisted = store.pods.keys() - uids
    gone = [uid for uid in unlisted if store.unconfirmed.get(uid, listed_at) <= listed_at]
    for uid in gone:
        forget_pod(state, uid, now)
    unknown = counted_pods(state) - store.pods.keys()
    for allocation in filter(None, map(state.index.release, unknown)):
        on_allocation_freed(state, allocation, now)
    return len(gone) + len(unknown)


def mark_synced(state: SchedulerState, now: float) -> None:
    """Begin deciding, and take up the pods that were pending before Berth started."""
    state.listed = state.synced = True
    watch_pods(state, now)
    review_accounting(state, now, force=True)
    recall_turns(state)
    mark_foreign_claims_again(state)
    review_advance_reservations(state, now)
    fits = cache(state.fits)
    for pending in list(state.store.pending.values()):
        consider(state, pending, fits, now)


def _has_ended(pod: Pod) -> bool:
    return pod.terminating or pod.phase is not PodPhase.ACTIVE


def _drop_plans_that_left_their_domain(state: SchedulerState, old: Node, new: Node) -> None:
    for uid, hold in list(state.index.node_infos[new.name].holds.items()):
        requests = hold.pod.gang.topology_requests if hold.pod.gang else ()
        labels = [label for each in requests for label in (each.required, *each.levels)]
        moved = any(old.labels.get(label) != new.labels.get(label) for label in labels)
        if moved and (plan := state.plans.by_member.get(uid)):
            drop_plan(state, plan, f"node {new.name} changed its domain; planning again")
