"""Reservations for large jobs that small ones keep overtaking.

Once such a job is due, the preemption round picks the nodes on which it has the least to wait for,
and reserves them: what is freed there is kept for it. Other pods may use that room if they outrank
the job, or will have ended before it is needed.

Reserved GPUs stand idle, so until `starvationSeconds` a job gets no reservation that is expected to
idle more than a part of the GPU time that it has itself waited.

A job within its quota, or the members that a running gang lacks, get such a reservation at once.
"""

import math
from collections.abc import Container, Sequence

from msgspec.structs import replace

from extender.engine.allocate.first_claim import claim_of, is_large
from extender.engine.evict.context import preemption_context, preemptor_of
from extender.engine.evict.large_searches import Purpose, run_search
from extender.engine.lifecycle import end_reservation, enqueue
from extender.index.allocations import NOWHERE, AllocationState
from extender.model.pod import Pod
from extender.placement.node_affinity import mismatch
from extender.placement.shortfall import Shortfall
from extender.preemption.find import PreemptionPlan, SearchState, find_blockers, find_victims
from extender.preemption.preemptor import Preemptor, is_placeholder, placeholder_for
from extender.preemption.running_pods import PRIORITY, QUEUE, SINCE
from extender.preemption.wait_for_completion import end_of
from extender.queues.entitlement import preemptor_entitlement, quota_request_of
from extender.queues.fair_share import Entitlement
from extender.queues.user_usage import StarvingForUser
from extender.state.pods import PendingPod
from extender.state.reservations import Claim, Reservation, StarvationReservation, subgroup_key
from extender.state.state import SchedulerState
from extender.state.units import Unit, UnitPhase

_MAX_IDLE_SHARE = 0.25
_LEAST_SECONDS = 24 * 3600
"""A reservation lasts this long, or as long as its job had waited."""
_RETRY_SECONDS, _RETRY_SHARE = 5, 0.01
_NODES_SHOWN = 4
_MAX_GUARANTEES = 16
"""Each reservation adds to the cost of every attempt that may use it."""
_WORDS = {
    Claim.STARVING: "it has waited its turn, and now collects",
    Claim.GUARANTEE: "no borrower may take the room that is owed to it, and it collects",
    Claim.MISSING_MEMBER: "the rest of its gang runs, so it has first claim on room, and collects",
}


def reserve_if_starving(
    state: SchedulerState, unit: Unit, waiting: list[PendingPod], shortfall: Shortfall, now: float
) -> None:
    """Reserve nodes for a unit. If its Queue's limit keeps it out, reserve quota and no nodes."""
    pods, record = [each.pod for each in waiting], unit.ensure_preemption()
    if _waits_for_own_user(state, unit, pods, shortfall, now):
        end_reservation(state, unit.key)
        return
    if not _may_reserve_anew(state, unit, shortfall, now):
        return
    claim = claim_of(state, unit, pods) or Claim.STARVING
    is_guaranteed = claim is Claim.GUARANTEE
    if is_guaranteed and _has_enough_guarantees(state, pods, shortfall):
        claim = Claim.STARVING
    if (competing := _reservations_to_replace(state, unit, claim, pods, shortfall, now)) is None:
        return
    ignored = [*competing, *{subgroup_key(pod) for pod in pods}]
    found, due_at = _choose_nodes(state, unit, claim, preemptor_of(state, waiting), ignored, now)
    state.preemption_budget.effort_left -= record.search.take_effort()
    if found is None:
        record.reserve_at = now + _RETRY_SECONDS
        return
    waited = state.unix_time(now) - _since(pods)
    if claim is Claim.STARVING and _idles_too_much(state, found, waited):
        pause = min(waited * _RETRY_SHARE, state.config.starvation_seconds - waited)
        record.reserve_at = now + max(pause, _RETRY_SECONDS)
        return
    for key in competing:
        end_reservation(state, key)
    state.reservations.take_placeholders(found.holds)
    reservation = _reservation(state, pods, found, quota_only=bool(shortfall.limit_exceeded))
    reservation.until = now + max(waited, _LEAST_SECONDS)
    reservation.claim, reservation.victims_due_at = claim, due_at
    reservation.is_guaranteed = is_guaranteed
    reservation.runtimes_end_at = record.search.runtimes_end_at
    reservation.starving_at = _since(pods) + state.config.least_starvation_seconds
    state.reservations.add(unit.key, reservation)
    enqueue(state, unit)
    if claim is Claim.STARVING:
        first = min(pods, key=lambda pod: (is_placeholder(pod), pod.rank))
        state.warn(
            first, "Starving", reservation_words(reservation, state.unix_time(now)), series=unit.key
        )


def _waits_for_own_user(
    state: SchedulerState, unit: Unit, pods: Sequence[Pod], shortfall: Shortfall, now: float
) -> bool:
    """Say whether `limitPerUser` keeps a unit out. Room is then kept only from that user's jobs."""
    over, first = shortfall.limit_exceeded, min(pods, key=lambda pod: pod.rank)
    if over is None or over.user is None:
        state.queues.set_starving(first.uid, None)
        return False
    if over.need <= over.limit and _is_starving(state, unit, pods, now):
        needs = state.queues.usage.resource(over.resource), over.need, first.queue_priority
        job = StarvingForUser(over.queue_node.queue.name, over.user, *needs)
        state.queues.set_starving(first.uid, job)
    return True


def _may_reserve_anew(state: SchedulerState, unit: Unit, shortfall: Shortfall, now: float) -> bool:
    """End the unit's reservation if it is outdated, and say whether it may have a new one."""
    record = unit.ensure_preemption()
    if (old := state.reservations.by_key.get(unit.key)) is None:
        return now >= record.reserve_at and not (record.attempts and now < record.paused_until)
    if is_outdated := _is_outdated(old, shortfall, record.search, state.unix_time(now)):
        end_reservation(state, unit.key)
    return is_outdated


def _is_outdated(
    old: Reservation, shortfall: Shortfall, search: SearchState, unix_time: float
) -> bool:
    """Say whether a unit now lacks something else, or has met minimum runtimes to wait for."""
    if not isinstance(old, StarvationReservation):
        return False
    if (old.placeholders[0].node == NOWHERE) != bool(shortfall.limit_exceeded):
        return True
    has_news = search.runtimes_end_at > old.runtimes_end_at and unix_time >= old.victims_due_at
    return has_news and old.claim is not Claim.STARVING


def _has_enough_guarantees(
    state: SchedulerState, pods: Sequence[Pod], shortfall: Shortfall
) -> bool:
    """Say whether the cluster has as many as it may, or the Queue has one on the same nodes."""
    starving, queue_of = state.reservations.starving, state.queues.queue_node_of
    others = {key: each for key, each in starving.items() if each.claim is Claim.GUARANTEE}
    own = {key for key, each in others.items() if queue_of(each.members[0]) is queue_of(pods[0])}
    if own and not own.isdisjoint(_competing_reservations(state, pods, shortfall)):
        return True
    return len(others) >= _MAX_GUARANTEES


def _reservations_to_replace(
    state: SchedulerState,
    unit: Unit,
    claim: Claim,
    pods: Sequence[Pod],
    shortfall: Shortfall,
    now: float,
) -> list[str] | None:
    """Return the reservations that give way to one for these pods, or None if they get none."""
    starving = state.reservations.starving
    if claim is Claim.STARVING and not _is_starving(state, unit, pods, now):
        return None
    competing = _competing_reservations(state, pods, shortfall)
    competing = [key for key in competing if starving[key].claim is Claim.STARVING]
    due_at = _due_at(unit, pods)
    is_behind = any(_due_at(state.store.unit(k), starving[k].members) <= due_at for k in competing)
    return None if claim is Claim.STARVING and is_behind else competing


def _choose_nodes(
    state: SchedulerState,
    unit: Unit,
    claim: Claim,
    job: Preemptor,
    ignored: list[str],
    now: float,
) -> tuple[PreemptionPlan | None, float]:
    """Find the nodes to reserve, as if the `ignored` reservations had ended.

    If the nodes will have victims later, also return the Unix time.
    """

    def find_later_victims(preemptor: Preemptor, search: SearchState) -> PreemptionPlan | None:
        with state.reservations.without(ignored):
            supposed = preemption_context(state, now)._replace(heeds_minimum_runtime=False)
            return find_victims(state.planner, supposed, preemptor, search)

    def find(preemptor: Preemptor, search: SearchState) -> PreemptionPlan | None:
        with state.reservations.without(ignored):
            return find_blockers(state.planner, preemption_context(state, now), preemptor, search)

    search, later = unit.ensure_preemption().search, SearchState()
    if claim is not Claim.STARVING and search.runtimes_end_at > state.unix_time(now):
        purpose = Purpose.RESERVE_FOR_LATER_VICTIMS
        found = run_search(state, unit, purpose, job, find_later_victims, later, now)
        state.preemption_budget.effort_left -= later.effort
        if found:
            return found, later.runtimes_end_at
    return run_search(state, unit, Purpose.RESERVE, job, find, search, now), 0


def reservation_words(reservation: StarvationReservation, unix_time: float) -> str:
    nodes = sorted({placeholder.node for placeholder in reservation.placeholders})
    shown = ", ".join(nodes[:_NODES_SHOWN]) + (", ..." if nodes[_NODES_SHOWN:] else "")
    where = f"on {shown}" if shown else "in its queue"
    if (left := reservation.victims_due_at - unix_time) > 0:
        where += f"; the pods there can be evicted within {left:.0f} s"
    return f"{_WORDS[reservation.claim]} what is freed {where}"


def expire_reservations(state: SchedulerState, now: float) -> None:
    """End the reservations of any kind that have run out, or can no longer serve their purpose."""
    for key, starving in list(state.reservations.starving.items()):
        _review_blockers(state, starving)
        unit = state.store.unit(key)
        if unit and (now >= starving.until or _is_overtaken(state, starving)):
            if now >= starving.until or starving.claim is Claim.STARVING:
                unit.ensure_preemption().reserve_at = now + state.config.least_starvation_seconds
            end_reservation(state, key)
        elif not (
            unit and unit.phase is UnitPhase.QUEUED and _still_applies(state, unit, starving)
        ):
            end_reservation(state, key)
    for key, reservation in list(state.reservations.by_key.items()):
        placed = (each for each in reservation.placeholders if each.node != NOWHERE)
        eligible = (state.planner.is_eligible(each.pod.shape, each.node) for each in placed)
        if now >= reservation.until or not all(eligible):
            end_reservation(state, key)


def _reservation(
    state: SchedulerState, pods: list[Pod], found: PreemptionPlan, *, quota_only: bool
) -> StarvationReservation:
    holds = [
        replace(each, pod=placeholder_for(each.pod), state=AllocationState.COLLECTING)
        for each in found.holds
    ]
    if quota_only:
        holds = [replace(each, node=NOWHERE, shared_gpus=()) for each in holds]
    request = quota_request_of(state.fair_share, pods, holds[0].node)
    blockers = {each.allocations[0].pod.uid for each in found.disruptions}
    node_infos = (state.index.node_infos[each.node] for each in found.holds)
    present = frozenset(uid for node_info in node_infos for uid in node_info.allocations)
    reservation = StarvationReservation(holds, math.inf, pods, request, blockers, present)
    _review_blockers(state, reservation)
    return reservation


def _review_blockers(state: SchedulerState, reservation: StarvationReservation) -> None:
    allocations = state.index.allocations
    reservation.blockers = {uid for uid in reservation.blockers if uid in allocations}
    ends = (end_of(allocations[uid].pod) or 0 for uid in reservation.blockers)
    reservation.expected_at = max(ends, default=0)


def _is_starving(state: SchedulerState, unit: Unit, pods: Sequence[Pod], now: float) -> bool:
    if math.isinf(state.config.starvation_seconds) or not all(pod.since for pod in pods):
        return False
    waited = state.unix_time(now) - _since(pods)
    if not is_large(state, pods) or waited < state.config.least_starvation_seconds:
        return False
    return waited >= unit.deferral_seconds or _is_passed_out_of_turn(state, pods)


def _is_passed_out_of_turn(state: SchedulerState, pods: Sequence[Pod]) -> bool:
    """Say whether a job has started before these pods that no deferral of theirs lets pass.

    That is one of a lower priority, or one of another Queue while theirs is within its fair share.
    """
    running = state.running_pods
    later = running.facts[running.with_gpus() & (running.facts[:, SINCE] > _since(pods))]
    is_lower = later[:, PRIORITY] < min(pod.priority for pod in pods)
    if (queue_node := state.queues.queue_node_of(pods[0])) is None:
        return bool(is_lower.any())
    is_own = later[:, QUEUE] == queue_node.row
    if is_own.all() or (is_lower & is_own).any():
        return bool(is_lower.any())
    need = quota_request_of(state.fair_share, pods).need
    entitlement = preemptor_entitlement(state.fair_share, list(queue_node.path()), need)
    return entitlement is not Entitlement.BORROWING


def _idles_too_much(state: SchedulerState, found: PreemptionPlan, waited: float) -> bool:
    """Compare the GPU time that would go unused until the last blocker ends with the wait."""
    if waited >= state.config.starvation_seconds or not found.disruptions:
        return False
    milli = sum(hold.pod.shape.milli for hold in found.holds)
    ends = [(each.cost.work, each.allocations[0].pod.shape.milli) for each in found.disruptions]
    idle = milli * max(ends)[0] - sum(seconds * own for seconds, own in ends)
    return idle > _MAX_IDLE_SHARE * milli * waited


def _due_at(unit: Unit | None, pods: Sequence[Pod]) -> int:
    return _since(pods) + (unit.deferral_seconds if unit else 0)


def _since(pods: Sequence[Pod]) -> int:
    return max(pod.since for pod in pods)


def _competing_reservations(
    state: SchedulerState, pods: Sequence[Pod], shortfall: Shortfall
) -> list[str]:
    """Return the reservations on the nodes or quota that these pods could use.

    Two jobs that each had a part of one pool might both wait for ever, so the first due has it.
    """
    others, nodes, queues = state.reservations.starving.items(), state.index.nodes, state.queues
    if exceeded := shortfall.limit_exceeded:
        below = set(exceeded.queue_node.subtree())
        return [key for key, each in others if queues.queue_node_of(each.request.first) in below]
    shapes = {pod.shape for pod in pods}
    selectors = {each.constraints for each in [each for each in shapes if each.has_gpus] or shapes}

    reachable: Container[str] = nodes
    if shortfall.key.has_cluster_rules and len(pods) == shortfall.wanted:
        reachable = set(state.index.node_names.names_of(state.planner.eligible_rows(shortfall.key)))

    def is_usable(node: str) -> bool:
        return node in reachable and any(not mismatch(each, nodes[node]) for each in selectors)

    return [key for key, each in others if any(is_usable(one.node) for one in each.placeholders)]


def _still_applies(state: SchedulerState, unit: Unit, reservation: StarvationReservation) -> bool:
    """Say whether the job still waits as it did, could start, and has the claim that it had."""
    for pod in reservation.members:
        if is_placeholder(pod):
            continue
        member = state.store.pending.get(pod.uid)
        if member is None or member.pod.unresolvable or state.queues.rejection(member.pod):
            return False
        if (member.pod.priority, member.pod.traits.queue) != (pod.priority, pod.traits.queue):
            return False
        if member.pod.queue_priority != pod.queue_priority:
            return False
    return reservation.claim in (Claim.STARVING, claim_of(state, unit, reservation.members))


def _is_overtaken(state: SchedulerState, reservation: StarvationReservation) -> bool:
    """Say whether a pod that outranks the job has taken reserved room, and states no time."""
    return any(
        allocation.state is AllocationState.BOUND
        and allocation.pod.shape.has_gpus
        and not allocation.pod.is_holder_pod
        and uid not in reservation.present
        and end_of(allocation.pod) is None
        for node in {placeholder.node for placeholder in reservation.placeholders}
        for uid, allocation in state.index.node_infos[node].allocations.items()
    )
