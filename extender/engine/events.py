"""Apply what the watches, and the pods inside verb requests, say of the cluster."""

from collections.abc import Set

from msgspec.structs import replace

from extender.engine.allocate.other_schedulers import follow_foreign_nomination
from extender.engine.colocation_events import pause_if_overrun
from extender.engine.devices import observed as sightings
from extender.engine.evict.replacements import expect_replacement, match_replacement
from extender.engine.regroup import review_gang
from extender.engine.vacancies import on_allocation_freed
from extender.engine.verbs.bind import bind_if_complete
from extender.index.allocations import Allocation, AllocationState
from extender.model.node import Node
from extender.model.pod import Pod, PodPhase, PodShape, RefusedBy
from extender.state.actions import LIKELY_MISTAKE, FinishBind, RecordEvent, RecordQueueTime
from extender.state.journal import DecisionKind
from extender.state.pods import GateState, QueuedPod
from extender.state.state import SchedulerState

_REPORT_REASONS = ("InvalidPod", "OwnerUnreadable", "MissingWiring")


def put_node(state: SchedulerState, node: Node) -> None:
    old = state.index.nodes.get(node.name)
    state.sharing_suspended.pop(node.name, None)
    if node == old:
        return
    state.index.put_node(node)
    state.batch_resources.put_node(node)
    if state.lending:
        state.lending.put_node(node)
    state.changed = True
    if node.error and (old is None or old.error != node.error):
        state.outbox.append(RecordEvent(node, "InvalidNode", node.error))
    sightings.note_node(state, old, node)
    if old and old.labels != node.labels:
        _drop_plans_that_left_their_domain(state, old, node)
    state.review_node(node.name)


def _drop_plans_that_left_their_domain(state: SchedulerState, old: Node, new: Node) -> None:
    for uid, hold in list(state.index.node_infos[new.name].holds.items()):
        topology_requests = hold.pod.gang.topology_requests if hold.pod.gang else ()
        labels = [label for each in topology_requests for label in (each.required, *each.levels)]
        moved = any(old.labels.get(label) != new.labels.get(label) for label in labels)
        if moved and (plan := state.plans.by_member.get(uid)):
            state.drop_plan(plan, f"node {new.name} changed its domain; planning again")


def remove_node(state: SchedulerState, name: str) -> None:
    state.index.remove_node(name)
    state.sharing_suspended.pop(name, None)
    state.drop_broken_plans(name)


def put_pod(state: SchedulerState, pod: Pod, now: float) -> None:
    state.store.unconfirmed.pop(pod.uid, None)
    pod = _as_known(state, pod)
    if has_pod(state, pod):
        return
    if pod.node:
        _put_bound(state, pod, now)
    elif pod.terminating or pod.phase is not PodPhase.ACTIVE:
        remove_pod(state, pod.uid, now)
    else:
        pending = _put_pending(state, pod, now)
        if state.synced:
            _consider(state, pending, {}, now)


def has_pod(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the roster has the pod as it is, and the index counts it where it runs."""
    known, pod = state.store.pods.get(pod.uid), _as_known(state, pod)
    if not pod.node:
        return (
            known is None if pod.terminating or pod.phase is not PodPhase.ACTIVE else pod == known
        )
    allocation = state.index.allocations.get(pod.uid)
    if pod != known or pod.phase is not PodPhase.ACTIVE:
        return pod == known and allocation is None
    return allocation is not None and (allocation.node, allocation.state) == (
        pod.node,
        AllocationState.BOUND,
    )


def counted_pods(state: SchedulerState) -> set[str]:
    """Return the UIDs in the index, less the made-up ones of reservations."""
    made_up = {
        uid for uid, hold in state.index.holds.items() if hold.state > AllocationState.CLEARING
    }
    return state.index.allocations.keys() - made_up


def remove_pod(state: SchedulerState, uid: str, now: float) -> None:
    state.store.mark_deleted(uid)
    forget_pod(state, uid, now)


def forget_pod(state: SchedulerState, uid: str, now: float) -> None:
    pod = state.store.pods.get(uid)
    if pod is None:
        return
    state.store.remove(uid)
    state.scheduling_queue.remove(uid)
    state.recount(uid)
    state.evictions.protections.pending_evictions.pop(uid, None)
    state.evictions.detached.pop(uid, None)
    state.holder_pod_deletions.pop(uid, None)
    state.observed.told.pop(uid, None)
    state.journal.placement_reasons.pop(uid, None)
    if not pod.node:
        state.end_reservation(uid)
    if plan := state.plans.by_member.get(uid):
        state.drop_plan(plan, f"pod {pod.key} was deleted")
    elif allocation := state.index.release(uid):
        if allocation.state is AllocationState.BINDING:
            state.outbox.append(FinishBind(uid, f"pod {pod.key} was deleted"))
        on_allocation_freed(state, allocation, now)
    review_gang(state, pod)


def keep_only_nodes(state: SchedulerState, uids: Set[str]) -> int:
    """Drop the nodes that a full list did not show, and return their number."""
    gone = [node.name for node in state.index.nodes.values() if node.uid not in uids]
    for name in gone:
        remove_node(state, name)
    return len(gone)


def keep_only_pods(state: SchedulerState, uids: Set[str], listed_at: float, now: float) -> int:
    """Drop the pods that a list begun at `listed_at` did not show, and return their number.

    A pod that a verb showed since then may simply be newer than the list.
    """
    store = state.store
    unlisted = store.pods.keys() - uids
    gone = [uid for uid in unlisted if store.unconfirmed.get(uid, listed_at) <= listed_at]
    for uid in gone:
        forget_pod(state, uid, now)
    ownerless = counted_pods(state) - store.pods.keys()
    for allocation in filter(None, map(state.index.release, ownerless)):
        on_allocation_freed(state, allocation, now)
    return len(gone) + len(ownerless)


def mark_synced(state: SchedulerState, now: float) -> None:
    """Begin deciding, and take up the pods that were waiting before Berth started."""
    state.listed = state.synced = True
    fits: dict[PodShape, bool] = {}
    for pending in list(state.store.pending.values()):
        _consider(state, pending, fits, now)


def observe_from_verb(state: SchedulerState, pod: Pod, now: float) -> QueuedPod:
    """Take in the pod of a verb request, which kube-scheduler may have seen before Berth did."""
    known, pod = state.store.pending.get(pod.uid), _as_known(state, pod)
    if known is None:
        state.store.unconfirmed[pod.uid] = now
    changed = known is None or known.pod.has_queue_gate or _terms(known.pod) != _terms(pod)
    pending = _put_pending(state, pod, now) if known is None or changed else known
    pending.examined = True
    state.lookahead.note_arrival(pod.uid, now)
    if changed or not pending.adopted:
        _adopt(state, pending, now)
    return pending


def _as_known(state: SchedulerState, pod: Pod) -> Pod:
    """Keep what Berth knows better than the object does.

    A detached pod keeps its queue and gang, though its Job has let go of it. And once Berth
    decides, only Berth gives out places in line, whatever an annotation says.
    """
    known = state.store.pods.get(pod.uid)
    if pod.detached and known and known.traits.fails_on_exit and not pod.traits.owner:
        pod = replace(pod, traits=known.traits, gang=known.gang, controller=known.controller)
    queued = known.queued if known else ""
    return replace(pod, queued=queued) if state.synced and pod.queued != queued else pod


def _enrol(state: SchedulerState, pod: Pod) -> None:
    old = state.store.pods.get(pod.uid)
    if old is None:
        state.index.workload_mix.record(pod)
    state.store.put(pod)
    # The pods that already run when Berth starts have been told by an earlier one.
    if pod.mistakes and pod.mistakes != (old and old.mistakes) and (state.synced or not pod.node):
        state.outbox.append(RecordEvent(pod, LIKELY_MISTAKE, pod.mistakes, series=pod.uid))


def _put_bound(state: SchedulerState, pod: Pod, now: float) -> None:
    old = state.store.pods.get(pod.uid)
    _enrol(state, pod)
    state.scheduling_queue.remove(pod.uid)
    state.recount(pod.uid)
    if old and not old.node:
        state.end_reservation(pod.uid)
    plan = state.plans.by_member.get(pod.uid)
    held = state.index.holds.get(pod.uid)
    if held and (plan is None or pod.uid in plan.waiting_pods):
        _end_bind(state, pod, held, now)
    if plan:
        state.plans.remove_member(plan, pod.uid)
        if not plan.members:
            state.plans.remove(plan)
    if not (old and old.node):
        sightings.note_binding(state, pod, now, predicted=held is not None)
    active, allocation = pod.phase is PodPhase.ACTIVE, _claim_of(state, pod, now)
    before = state.index.put(allocation) if active else state.index.release(pod.uid)
    if before and (not active or _place_of(before) != _place_of(allocation)):
        on_allocation_freed(state, before, now)
    elif pod.is_holder_pod and not before:
        state.scheduling_queue.activate_all()
    state.drop_broken_plans(pod.node)
    if old and old.gang != pod.gang:
        review_gang(state, old)
    review_gang(state, pod)
    if plan and state.plans.by_key.get(plan.key) is plan:
        bind_if_complete(state, plan)


def _end_bind(state: SchedulerState, pod: Pod, held: Allocation, now: float) -> None:
    error = "" if held.node == pod.node else f"pod {pod.key} was bound to node {pod.node}"
    state.outbox.append(FinishBind(pod.uid, error))
    if not error:
        state.journal.note(state.unix_time(now), DecisionKind.BOUND, pod)


def _claim_of(state: SchedulerState, pod: Pod, now: float) -> Allocation:
    """It keeps its hold's place in the order: that is how kubelet met the pods."""
    leaving = _note_leaving(state, pod, now)
    allocation = Allocation(
        pod, pod.node, AllocationState.BOUND, 0, pod.recorded_gpus, leaving, pod.holder_pod_names
    )
    if (last := state.index.allocations.get(pod.uid)) and last.node == pod.node:
        return replace(allocation, sequence=last.sequence, stale_observation=last.stale_observation)
    return allocation


def _note_leaving(state: SchedulerState, pod: Pod, now: float) -> bool:
    """Say whether a bound pod is on its way out. A holder that has ended is to be deleted."""
    doomed, ended = state.evictions.protections.pending_evictions, pod.phase is not PodPhase.ACTIVE
    if pod.terminating and pod.uid in state.evictions.detached and pod.uid not in doomed:
        expect_replacement(state, pod, now)
    if pod.terminating or ended:
        doomed.pop(pod.uid, None)
    if pod.detached and not pod.terminating:
        # Another scheduler deletes its victim a moment after the webhook has detached it.
        is_anothers = state.synced and pod.uid not in doomed
        state.evictions.detached.setdefault(
            pod.uid, now + state.config.scheduler_lag_seconds * is_anothers
        )
    else:
        state.evictions.detached.pop(pod.uid, None)
    if pod.terminating or not pod.is_holder_pod:
        state.holder_pod_deletions.pop(pod.uid, None)
    elif ended:
        state.holder_pod_deletions.setdefault(pod.uid, now)
    return pod.terminating or pod.uid in doomed or pod.uid in state.holder_pod_deletions


def _place_of(allocation: Allocation) -> tuple[object, ...]:
    return allocation.node, allocation.pod.shape, set(allocation.shared_gpus)


def _put_pending(state: SchedulerState, pod: Pod, now: float) -> QueuedPod:
    old = state.store.pods.get(pod.uid)
    if old and old.node and (allocation := state.index.release(pod.uid)):
        # Only a restored etcd un-binds a pod.
        state.evictions.protections.pending_evictions.pop(pod.uid, None)
        on_allocation_freed(state, allocation, now)
    _enrol(state, pod)
    pending = state.store.pending[pod.uid]
    if pending.gate is not GateState.OPEN and not pod.has_queue_gate:
        pending.gate, pending.refused_by_berth = GateState.OPEN, False
        state.opening.pop(pod.uid, None)
        state.recount(pod.uid)
    if pending.adopted and (gang := state.store.gang_of(pod)):
        gang.adopted = True
    if old is None or old.node or _terms(old) != _terms(pod):
        waited = pod.uid in state.scheduling_queue
        state.scheduling_queue.remove(pod.uid)
        state.recount(pod.uid)
        if plan := state.plans.by_member.get(pod.uid):
            state.drop_plan(plan, f"pod {pod.key} changed; planning again")
        if old:
            review_gang(state, old)
        review_gang(state, pod)
        if pending.adopted:
            _adopt(state, pending, now)
            if waited:
                state.enlist(pending)
            state.reenlist(pod.uid)
    elif pod.uid in state.scheduling_queue:
        state.enlist(pending)
    follow_foreign_nomination(state, pending, now)
    state.changed = True
    return pending


def _terms(pod: Pod) -> tuple[object, ...]:
    """What a decision about a pending pod rests on."""
    remarks = (pod.error, pod.warning, pod.gpu_env_error, pod.has_binding_annotations)
    standing = (pod.traits, pod.priority, pod.has_other_gate, pod.managed)
    return (pod.shape, pod.gang, pod.controller, remarks, standing, pod.key)


def _adopt(state: SchedulerState, pending: QueuedPod, now: float) -> None:
    pod = pending.pod
    if not pending.adopted:
        if gone := match_replacement(state, pod, now):
            state.store.put(pod := replace(pod, queued=gone.queued or gone.created))
            state.outbox.append(RecordQueueTime(pod))
        pause_if_overrun(state, pod, now)
    pending.adopted = True
    if not state.queues.usage.is_ours(pod):
        state.recount(pod.uid)
    if state.queues.rejection(pod) or pending.gate is GateState.CLOSED:
        state.doubtful.setdefault(pod.uid, now + state.config.scheduler_lag_seconds)
    elif state.queues.queue_node_of(pod) and not pending.refused_by_berth:
        state.newcomers[pod.uid] = pending
    reported, pending.reported = pending.reported, (pod.error, pod.warning, pod.gpu_env_error)
    for reason, old, new in zip(_REPORT_REASONS, reported, pending.reported, strict=True):
        if new and new != old:
            state.outbox.append(RecordEvent(pod, reason, new))
    if pod.gang:
        state.adopt_gang_of(pod)


def _consider(
    state: SchedulerState, pending: QueuedPod, fits: dict[PodShape, bool], now: float
) -> None:
    """Decide whether a pod that the watch showed is Berth's to find room for.

    A new lone pod is left to `/filter`. So is one that kube-scheduler refuses although Berth sees
    room for it: the cause is then something, such as a volume, that a hold would not cure.
    """
    pod = pending.pod
    named = pod.scheduler in state.config.scheduler_names
    if not pending.adopted and (named or pod.has_queue_gate or pod.refused_by is RefusedBy.BERTH):
        _adopt(state, pending, now)
    if pending.gate is GateState.CLOSED:
        pending.refused_by_berth = True
        state.enlist(pending)
    if not pending.adopted or pending.examined:
        return
    if pod.refused_by is RefusedBy.NOBODY:
        if pod.managed and not (pod.gang or pod.has_other_gate or pod.has_queue_gate):
            state.lookahead.add(pending)
        return
    if pod.uid in state.lookahead.held and (plan := state.plans.by_key.get(pod.uid)):
        state.drop_plan(plan, "kube-scheduler found no node for it")
    state.lookahead.remove(pod.uid)
    pending.examined = True
    pending.refused_by_berth = pod.refused_by is RefusedBy.BERTH
    if pending.refused_by_berth:
        state.enlist(pending)
    elif pod.managed or state.queues.queue_node_of(pod):
        enqueue_unless_it_fits(state, pending, fits)


def enqueue_unless_it_fits(
    state: SchedulerState, pending: QueuedPod, fits: dict[PodShape, bool]
) -> None:
    """`fits` remembers the answers, for a caller with many pods."""
    shape = pending.pod.shape
    if shape not in fits:
        fits[shape] = state.fits(pending)
    if not fits[shape]:
        state.enlist(pending)
