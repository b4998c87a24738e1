"""`ScaleUps`, which says when a gang is to have a ProvisioningRequest, and when no longer.

An autoscaler adds nodes for pods that kube-scheduler's own filters refuse. A gang that only Berth's
rules refuse needs a request. Nodes cost money, so it gets one only if it has waited, its Queue
allows it, no eviction would start it, and a trial shows that the new nodes would.

A writer in `app` lists the requests, deletes those that `review` returns, and creates what `plan`
returns for each gang that is `due`. A request that came to nothing stays until its back-off is
over, so that the next leader finds the back-off too.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from extender.diagnosis.assess import assess
from extender.diagnosis.attempts import NOT_LIVE, NoRoom, try_preemption
from extender.diagnosis.messages.words import counted
from extender.diagnosis.suggestions.node_copies import find_new_nodes, fits_by_stock_rules
from extender.engine.allocate.members import select_members, unready_reason
from extender.engine.evict.eligibility import THROTTLED
from extender.model.pod import Pod
from extender.model.scale_up import ProvisioningRequest, RequestId, ScaleUp
from extender.queues.limits import exceeded_limits
from extender.state.actions import RecordEvent
from extender.state.gangs import Gang, ScaleUpState
from extender.state.pods import GateState
from extender.state.state import SchedulerState
from extender.state.timers import doubled

REQUESTED, NOT_PROVISIONED = "NodesRequested", "NodesNotProvisioned"

_LOWEST_PRIORITY = -10
"""Cluster Autoscaler's default: it adds no nodes for pods below this, unless a request asks."""
_AFTER_FAILURE_SECONDS = 120, 3600
_AFTER_EXPIRY_SECONDS = 600, 24 * 3600
"""The first and the longest back-off. This one is longer, as nodes were paid for in vain."""


class ScaleUps:
    """The decisions on ProvisioningRequests. What they remember is each gang's `scale_up`."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._requested: list[Pod] = []
        """The pods that have a request, which count against their Queues' limits together."""

    def due(self, now: float) -> list[Gang]:
        """Note which gangs wait, and return those that `plan` should look at, best first."""
        state, due = self._state, []
        for gang in state.store.gangs.values():
            if not self._waits(gang):
                gang.scale_up = None
            elif gang.scale_up is None:
                gang.scale_up = ScaleUpState(now + state.config.provisioning_delay_seconds)
            elif gang.scale_up.due_at <= now and not gang.scale_up.request:
                due.append(gang)
        return sorted(due, key=lambda gang: gang.rank)

    def review(
        self, requests: Iterable[ProvisioningRequest], now: float
    ) -> list[ProvisioningRequest]:
        """Take in all requests that exist, and return those to delete."""
        self.due(now)
        self._requested = []
        unwanted = {(each.id.namespace, each.id.name): each for each in requests}
        waiting = (gang for gang in self._state.store.gangs.values() if gang.scale_up)
        for gang in sorted(waiting, key=lambda gang: gang.rank):
            name = (_first_member(gang).namespace, _name_for(gang))
            if self._keeps(gang, unwanted.get(name), now):
                del unwanted[name]
        return list(unwanted.values())

    def postpone(self, gang: Gang, now: float) -> None:
        """Note that `plan` is about to look at a gang, which is then not due for a while."""
        if record := gang.scale_up:
            record.due_at, record.note = now + self._state.config.provisioning_delay_seconds, ""

    def plan(self, gang: Gang, now: float) -> ScaleUp | None:
        """Return the request to create for a gang, if it should have one. Changes nothing."""
        state, record = self._state, gang.scale_up
        if not (record and self._waits(gang)):
            return None
        if not all(each.was_tried and _may_have_nodes(each.pod) for each in gang.pending.values()):
            return None
        first = _first_member(gang)
        with assess(state, first, now) as (_, _, outcome):
            if not (isinstance(outcome, NoRoom) and self._needs_request(gang, outcome, now)):
                return None
            nodes = find_new_nodes(state, outcome, record.attempt)
        request = RequestId(first.namespace, _name_for(gang), _digest_of(gang), record.attempt)
        return ScaleUp(request, nodes, first) if nodes else None

    def created(self, gang: Gang, scale_up: ScaleUp) -> None:
        self._requested += self._members(gang) if self._waits(gang) else ()
        words = f"{gang.name}: ProvisioningRequest {scale_up.id.name} asks for"
        words += f" {counted(scale_up.nodes.number, 'new node')}"
        if labels := ", ".join(f"{key}={value}" for key, value in scale_up.nodes.labels):
            words += f" with {labels}"
        self._state.outbox.append(RecordEvent(scale_up.owner, REQUESTED, words, gang.key, True))

    def not_created(self, gang: Gang, cause: str, now: float) -> None:
        if (record := gang.scale_up) and gang.pending:
            first, longest = _AFTER_FAILURE_SECONDS
            record.due_at = now + doubled(first, record.attempt, longest)
            record.attempt += 1
            self._warn(gang, record, f"Berth cannot ask for new nodes: {cause}")

    def _waits(self, gang: Gang) -> bool:
        state = self._state
        if not (state.config.provisioning_class and gang.pending and gang.is_adopted):
            return False
        return gang.starts_together and state.index.holds.keys().isdisjoint(gang.pending.keys())

    def _members(self, gang: Gang) -> list[Pod]:
        return [each.pod for each in select_members(gang, {}, self._state.placement_key)]

    def _is_allowed(self, gang: Gang) -> bool:
        """Say whether the gang lacks only nodes, even if all others get those they asked for."""
        state, queues = self._state, self._state.queues
        is_gated = any(each.gate is GateState.CLOSED for each in gang.pending.values())
        if is_gated or unready_reason(state, gang):
            return False
        pods = self._members(gang)
        if any(map(queues.rejection, pods)):
            return False
        own = {
            node for leaf in set(map(queues.queue_node_of, pods)) if leaf for node in leaf.path()
        }
        exceeded = exceeded_limits(queues, [*pods, *self._requested])
        return not any(each.queue_node in own for each in exceeded)

    def _needs_request(self, gang: Gang, no_room: NoRoom, now: float) -> bool:
        state = self._state
        if not (self._is_allowed(gang) and fits_by_stock_rules(state, no_room.job)):
            return False
        preemption = try_preemption(state, no_room, now)
        return not (preemption.plan and preemption.blocked_by in ("", THROTTLED, NOT_LIVE))

    def _keeps(self, gang: Gang, request: ProvisioningRequest | None, now: float) -> bool:
        """Follow a waiting gang's request, and say whether it has one that is to stay."""
        state, record = self._state, gang.scale_up
        if record is None or not (request or record.request):
            return False
        if not (request and request.id.members == _digest_of(gang) and self._is_allowed(gang)):
            gang.scale_up = ScaleUpState(now + state.config.provisioning_delay_seconds)
            return False
        if (retry_at := _retry_at(request)) and retry_at <= state.unix_time(now):
            gang.scale_up = ScaleUpState(now, request.id.attempt + 1)
            return False
        record.request, note = request, f"ProvisioningRequest {request.id.name} {_words(request)}"
        if retry_at:
            self._warn(gang, record, f"{note}; Berth will ask again")
        else:
            record.note = note
        self._requested += self._members(gang)
        return True

    def _warn(self, gang: Gang, record: ScaleUpState, note: str) -> None:
        if note != record.note:
            record.note = note
            self._state.warn(_first_member(gang), NOT_PROVISIONED, f"{gang.name}: {note}", gang.key)


def _may_have_nodes(pod: Pod) -> bool:
    """Say whether a pod is worth a node, and a PodTemplate's requests can say what it needs."""
    is_plain = not (pod.shape.share or pod.shape.claims or pod.unevaluated or pod.unresolvable)
    return is_plain and pod.priority >= _LOWEST_PRIORITY


def _first_member(gang: Gang) -> Pod:
    return min(gang.pending.values(), key=lambda each: each.pod.rank).pod


def _name_for(gang: Gang) -> str:
    return f"berth-{_digest([gang.key])}"


def _digest_of(gang: Gang) -> str:
    members = (f"{uid} {each.pod.shape.requests}" for uid, each in gang.pending.items())
    levels = {each.required for each in gang.topology_requests}
    return _digest([*sorted(members), *sorted(levels), str(gang.min_available)])


def _digest(lines: Sequence[str]) -> str:
    return sha256("\n".join(lines).encode()).hexdigest()[:20]


def _retry_at(request: ProvisioningRequest) -> float:
    """Return the Unix time at which to replace a request that came to nothing, or else 0."""
    if request.expired:
        since, (first, longest) = request.expired, _AFTER_EXPIRY_SECONDS
    elif request.failure:
        # The autoscaler dates its refusal anew each time that it tries again.
        since, (first, longest) = request.created, _AFTER_FAILURE_SECONDS
    else:
        return 0
    return since + doubled(first, request.id.attempt, longest)


def _words(request: ProvisioningRequest) -> str:
    if request.expired:
        return "was granted, but no nodes came that the gang can use"
    if request.failure:
        return f"got no nodes ({request.failure})"
    if request.provisioned:
        return "was granted, and the gang waits for the new nodes"
    if request.accepted:
        return "asks for new nodes, and the autoscaler is working on it"
    return "asks for new nodes, but no autoscaler has accepted it yet"
