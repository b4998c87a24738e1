"""Equivalence classes: which waiting units would fare alike, so that one attempt serves for all.

`lifecycle.py` queues each unit under these keys, and `state/scheduling_queue.py` tries only the
first of a line. Whatever decides whether a unit fits, backfills or may preempt must be in a key.
"""

from collections import Counter
from collections.abc import Hashable

from msgspec.structs import replace

from extender.engine.backfill import enforced_seconds
from extender.engine.priority_labels import set_priority
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.queues.order import QueueKey
from extender.state.gangs import Gang
from extender.state.pods import GateState, PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Unit


def pod_class(state: SchedulerState, pending: PendingPod) -> Hashable:
    """Return the class of a pod that starts alone. One with a reservation is like no other."""
    has_room_of_its_own = pending.key in state.reservations.by_key
    gang_key = pending.pod.gang and pending.pod.gang.key
    return pending.key if has_room_of_its_own else (gang_key, _equivalence_class(state, pending))


def gang_class(state: SchedulerState, gang: Gang) -> Hashable:
    """Return the class of a gang that was just tried.

    Only a flat gang that needs all its members, and lacks only room, is like others.
    """
    members, refusal = gang.pending.values(), gang.last_refusal
    if not (refusal and refusal.refusal is Refusal.GANG_DOES_NOT_FIT):
        return gang.key
    if gang.parent or gang.children or gang.started or len(members) != gang.min_available.pods:
        return gang.key
    if gang.key in state.reservations.by_key or state.reservations.of_gang(gang.name):
        return gang.key
    if any(
        each.pod.later_stages or each.pod.inter_pod or each.pod.volume_claims for each in members
    ):
        return gang.key
    if len({queue_key_of(state, gang, each) for each in members}) > 1:
        return gang.key
    return frozenset(Counter(_equivalence_class(state, each) for each in members).items())


def queue_key_of(state: SchedulerState, unit: Unit, member: PendingPod) -> QueueKey:
    """Return what divides the units of one class into lines."""
    # One that has preempted needs the same room as its class, but may not preempt when they may.
    pod, own_line = member.pod, unit.key if unit.preemption and unit.preemption.attempts else ""
    return QueueKey(
        pod.traits.queue,
        pod.namespace,
        pod.non_preemptible,
        member.gate is GateState.CLOSED,
        own_line,
        pod.traits.runtime_seconds,
        enforced_seconds(state, pod),
        pod.traits.user if state.queues.queue_node_of(pod) else "",
        None if set_priority(state, pod) is None else pod.queue_priority,
        pod.traits.paused,
    )


def backlog_kind(state: SchedulerState, pod: Pod) -> Hashable:
    """Return what decides the nodes that a pod could use, and whom it could preempt."""
    shape = replace(pod.shape, data=(), preferences=None, gang_gpus=0)
    # The webhook asks about a sharer before it has wired it.
    shape = replace(shape, share_namespace="", can_be_limited=False)
    volumes = state.planner.key_of(pod).volumes if pod.volume_claims else None
    return shape, volumes, pod.inter_pod, pod.priority


def _equivalence_class(state: SchedulerState, pending: PendingPod) -> Hashable:
    pod = pending.pod
    key = state.placement_key(pending)
    if pod.shape.data or pod.shape.preferences:
        # These only order the nodes that fit, so they do not set one pod apart from another.
        key = key._replace(shape=replace(pod.shape, data=(), preferences=None))
    return (
        key,
        pod.priority,
        pod.gang and pod.gang.topology_requests,
        (pod.unevaluated, pending.vouched),
        (pod.has_lost_place, pod.replaces_idle),
        (pod.traits.preemption_delay_seconds, pod.traits.deadline_seconds),
        pod.unresolvable,
    )
