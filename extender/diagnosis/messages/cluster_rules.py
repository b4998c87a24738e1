"""What a sentence says of the cluster rules: volumes, pod affinity and topology spread.

Such a rule may be the cause, or may confine the job to nodes that are then short of something else.
"""

from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.diagnosis.funnel import CONFINING, Funnel
from extender.diagnosis.messages import inter_pod, reserved_nodes, volumes
from extender.model.refusal import Refusal
from extender.placement.key import PlacementKey
from extender.preemption.preemptor import Preemptor
from extender.state.state import SchedulerState

PARTICULARS: dict[Refusal, Callable[[SchedulerState, Funnel], str]] = {
    Refusal.VOLUME_UNREACHABLE: volumes.volume_locations,
    Refusal.NO_VOLUME: volumes.missing_volumes,
    Refusal.NO_STORAGE: volumes.missing_capacity,
    Refusal.RESERVED: reserved_nodes.closing_reservations,
    Refusal.CLAIM_IN_USE: volumes.exclusive_claim_users,
    Refusal.ATTACH_LIMIT: volumes.attach_limits,
    Refusal.POD_AFFINITY: inter_pod.affinity_targets,
    Refusal.NO_SPREAD_LABEL: inter_pod.missing_spread_labels,
    Refusal.ANTI_AFFINITY: inter_pod.own_anti_affinity,
    Refusal.EXISTING_ANTI_AFFINITY: inter_pod.others_anti_affinity,
    Refusal.HELD_SPREAD: inter_pod.holds_with_spread,
    Refusal.TOPOLOGY_SPREAD: inter_pod.skew_by_domain,
}
"""For each refusal of a cluster rule, a clause that names the claims, pods or domains behind it."""


def confinement_clause(state: SchedulerState, funnel: Funnel, cause: Refusal) -> str:
    """Say what confines the pod, as in "; the volume of claim data is in zone a", or return ""."""
    others = (each for each in CONFINING if each is not cause and funnel.has(each))
    return "".join(f"; {PARTICULARS[each](state, funnel)}" for each in others)


def implied_domain_clause(job: Preemptor, key: PlacementKey, label: str) -> str:
    """Say why members must share a domain of this level, or return "" if they asked to."""
    gang = job.example(key).gang
    stated = {each.required for each in gang.topology_requests} if gang else set()
    if label in stated or all(each.required != label for each in key.topology_requests):
        return ""
    terms = (term for pod in job.pods if pod.inter_pod for term in pod.inter_pod.affinity)
    if any(term.level == label for term in terms):
        return ", as its pods have affinity to each other"
    shared = [each.shared for each in key.volumes.unbound if each.shared] if key.volumes else []
    return f", as its pods share the unbound {volumes.claim_names(shared)}"


def limiting_rule(
    state: SchedulerState, key: PlacementKey, rows: NDArray[np.int32], wanted: int
) -> tuple[Refusal | None, bool]:
    """Find a rule that lets these nodes take fewer pods than their resources would.

    The rules are lifted one after another, and the last that gains a place is returned. The flag
    says whether the nodes could then take all that are wanted.
    """
    found, room = None, state.planner.room(key, rows).total
    for refusal, lifted in _lifted_in_turn(key):
        if room >= wanted:
            break
        if (more := state.planner.room(lifted, rows).total) > room:
            found, room = refusal, more
    return found, room >= wanted


def _lifted_in_turn(key: PlacementKey) -> Iterator[tuple[Refusal, PlacementKey]]:
    key = key.without_held_spreads()
    if relations := key.relations:
        yield Refusal.HELD_SPREAD, key
        own = replace(relations.own, spread=())
        yield Refusal.TOPOLOGY_SPREAD, key._replace(relations=replace(relations, own=own))
        others = relations.barred_by.difference(own.anti_affinity)
        relations = replace(relations, own=replace(own, anti_affinity=()), barred_by=others)
        yield Refusal.ANTI_AFFINITY, key._replace(relations=relations)
        key = key._replace(relations=replace(relations, barred_by=frozenset()))
        yield Refusal.EXISTING_ANTI_AFFINITY, key
    if needs := key.volumes:
        needs = replace(needs, attachments=())
        yield Refusal.ATTACH_LIMIT, key._replace(volumes=needs)
        needs = replace(needs, unbound=())
        yield Refusal.NO_VOLUME, key._replace(volumes=needs)
        yield Refusal.CLAIM_IN_USE, key._replace(volumes=replace(needs, exclusive=frozenset()))
