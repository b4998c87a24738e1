"""Clauses on how a pod's volumes keep it off nodes: which claim, where its volume is, what lacks.

Each function is for one refusal. `cluster_rules.py` chooses among them.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from extender.diagnosis.claims import located_claims, short_name, unbound_claims
from extender.diagnosis.funnel import Funnel, lasting_cluster_verdicts
from extender.diagnosis.messages.labels import topology_words
from extender.diagnosis.messages.words import counted, figure, plural
from extender.index.storage.attachments import NO_LIMIT
from extender.index.storage.by_topology import reaching
from extender.model.refusal import Refusal
from extender.model.resources import MEMORY
from extender.model.text import listed
from extender.model.volumes import StorageClass, VolumeClaim
from extender.placement.volume_needs import VolumeNeeds
from extender.state.state import SchedulerState


def claim_names(names: Sequence[str]) -> str:
    """Return "claim a" or "claims a and b", from their full names."""
    return f"{plural('claim', len(names))} {listed([short_name(each) for each in names])}"


def size_words(claims: Sequence[VolumeClaim]) -> str:
    """Return the size of the largest claim."""
    return figure(MEMORY, max(each.request.size_bytes for each in claims))


def volume_locations(state: SchedulerState, funnel: Funnel) -> str:
    """Say where the volumes are that some nodes cannot reach, and why no node there will do."""
    index, by_place = state.index, dict[str, list[str]]()
    within = np.ones(len(funnel.rows), np.bool_)
    for claim, topology in located_claims(index, funnel.pod):
        if not (reaches := reaching(index.domains, topology).take(funnel.rows)).all():
            by_place.setdefault(topology_words(topology), []).append(claim.name)
            within &= reaches
    words = listed(
        [
            f"the {plural('volume', len(names))} of {claim_names(names)}"
            f" {'are' if len(names) > 1 else 'is'} {place}"
            for place, names in by_place.items()
        ]
    )
    if not within.any():
        return f"{words}, and no node {'is in reach of all' if len(by_place) > 1 else 'is there'}"
    there = set(funnel.verdicts[within].tolist())
    if there <= {Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL}:
        return f"{words}, and no node in reach is large enough"
    if there <= {Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL, Refusal.NOT_SELECTED}:
        return f"{words}, which its node selector or affinity rules out"
    return words


def missing_volumes(state: SchedulerState, funnel: Funnel) -> str:
    """Say which class cannot make a volume on some nodes, or on any."""
    storage_class, claims = _refused_class(state, funnel, Refusal.NO_VOLUME)
    words = f"{_needs(claims)} of class {storage_class.name}, which"
    if not storage_class.driver:
        free = len(state.index.storage.free_volumes.get(storage_class.name, ()))
        return f"{words} has no provisioner and too few free volumes that fit ({free} free in all)"
    if storage_class.topology.clauses:
        return f"{words} makes volumes only {topology_words(storage_class.topology)}"
    return f"{words} has too few free volumes, and too little capacity for more"


def missing_capacity(state: SchedulerState, funnel: Funnel) -> str:
    """Say how large a volume the class could make for the nodes where that is too little."""
    storage_class, claims = _refused_class(state, funnel, Refusal.NO_STORAGE)
    capacities, rows = state.index.storage.capacities, funnel.lost_to(Refusal.NO_STORAGE)
    reachable = capacities[storage_class.name].reachable
    most = max((size for row in rows.tolist() for size in reachable(row)), default=0)
    return (
        f"{_needs(claims)} of class {storage_class.name},"
        f" which can make a volume of at most {figure(MEMORY, most)} there"
    )


def exclusive_claim_users(state: SchedulerState, funnel: Funnel) -> str:
    """Name the pod that has a `ReadWriteOncePod` claim, unless only the gang's members share it."""
    index, names = state.index, sorted(_needs_of(funnel).exclusive)
    for name in names:
        if users := [index.allocations[uid].pod.key for uid in index.storage.users.get(name, ())]:
            return (
                f"{claim_names([name])} is ReadWriteOncePod, and in use by {listed(sorted(users))}"
            )
    return f"its pods share the ReadWriteOncePod {claim_names(names)}"


def attach_limits(state: SchedulerState, funnel: Funnel) -> str:
    """Give the figures of the scarcest driver, on the node that comes closest."""
    index, rows, found = state.index, funnel.lost_to(Refusal.ATTACH_LIMIT), []
    rows = rows if len(rows) else funnel.fitting
    for driver, wanted in Counter(each.driver for each in _needs_of(funnel).attachments).items():
        if counts := index.storage.attachments.of(driver):
            attached = (counts.in_use + counts.detaching)[rows]
            limits = counts.limit[rows]
            # A node with no limit for the driver is not what holds the job back.
            at = int(np.where(limits < NO_LIMIT, limits - attached, -NO_LIMIT).argmax())
            node = index.node_names.names[rows[at]]
            words = f"a pod needs {counted(wanted, 'volume')} of {driver}"
            words += f", and node {node} uses {attached[at]} of its limit of {limits[at]}"
            found.append(((limits[at] - attached[at]) / wanted, words))
    return min(found)[1]


def _needs(claims: Sequence[VolumeClaim]) -> str:
    verb = "need up to" if len(claims) > 1 else "needs"
    return f"{claim_names([each.name for each in claims])} {verb} {size_words(claims)}"


def _needs_of(funnel: Funnel) -> VolumeNeeds:
    return funnel.key.volumes or VolumeNeeds()


def _refused_class(
    state: SchedulerState, funnel: Funnel, refusal: Refusal
) -> tuple[StorageClass, list[VolumeClaim]]:
    """Return the class that gives the refusal to the most nodes, with the pod's claims of it."""
    needs, rows = _needs_of(funnel), funnel.lost_to(refusal)

    def nodes_refused(storage_class: StorageClass) -> tuple[int, bool]:
        own = tuple(each for each in needs.unbound if each.storage_class == storage_class.name)
        key = funnel.key._replace(volumes=replace(needs, unbound=own))
        refused = lasting_cluster_verdicts(state, key, rows) == refusal
        return int(refused.sum()), not storage_class.driver

    by_class = unbound_claims(state.index.storage, funnel.pod)
    return max(by_class.items(), key=lambda each: nodes_refused(each[0]))
