"""Where a pod's claims have volumes, or can get them, as in VolumeBinding and VolumeZone.

An unbound claim takes a free volume of its class that the node can reach. Failing that, one is made
for it, if its class allows the node and has the capacity there.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.storage.by_topology import reaching
from extender.model.refusal import Refusal
from extender.model.volumes import ClaimRequest, PersistentVolume, StorageClass, binding_order
from extender.placement.cluster_rule import UNLIMITED, ClusterContext, ClusterRule, first_refusal
from extender.placement.rule import Verdicts
from extender.placement.volume_needs import UnboundClaim

_NONE = -1
"""In place of a size: no volume has to be made."""
_MAX_COPIES = 128

_Ints = NDArray[np.int64]


class _ClassFit(NamedTuple):
    """How a pod's unbound claims of one class would fare, by node."""

    verdicts: Verdicts
    copies: _Ints


def _check_reachable(context: ClusterContext) -> Verdicts | None:
    """Refuse a node that is outside a volume's topology, or is not the one that it is made for."""
    index, needs = context.index, context.key.volumes
    if needs is None:
        return None
    assumed = filter(None, (index.storage.assumed.get(claim.shared) for claim in needs.unbound))
    reaches = np.ones(len(context.rows), np.bool_)
    for topology in (*needs.topologies, *(volume.topology for volume in assumed)):
        reaches &= reaching(index.domains, topology).take(context.rows)
    # The members that share such a claim keep their holds until its volume shows where it is.
    for claim in () if context.is_held else needs.unbound:
        if claim.selected_node:
            reaches &= _reaches_new_volume(context, claim)
    return ~reaches * np.uint8(Refusal.VOLUME_UNREACHABLE)


def _reaches_new_volume(context: ClusterContext, claim: UnboundClaim) -> NDArray[np.bool_]:
    """Mark the node that a volume is being made for. Members that share it may be near that."""
    index, rows = context.index, context.rows
    if claim.selected_node not in index.nodes:
        return np.zeros(len(rows), np.bool_)
    row = index.node_infos[claim.selected_node].row
    if not claim.shared:
        return np.asarray(rows == row)
    near = np.ones(len(rows), np.bool_)
    for label in index.storage.levels_of(index.storage.classes[claim.storage_class]):
        domains = index.domains.level(label).domains
        near &= domains.take(rows) == domains[row]
    return near


def _check_unbound(context: ClusterContext) -> Verdicts | None:
    verdicts = [fit.verdicts for fit in _fits(context)]
    return reduce(first_refusal, verdicts) if verdicts else None


def _max_copies(context: ClusterContext) -> _Ints | None:
    copies = [fit.copies for fit in _fits(context)]
    return reduce(np.minimum, copies) if copies else None


def _fits(context: ClusterContext) -> Iterator[_ClassFit]:
    storage, by_class = context.index.storage, dict[str, list[UnboundClaim]]()
    for claim in context.key.volumes.unbound if context.key.volumes else ():
        if claim.shared not in storage.assumed:
            by_class.setdefault(claim.storage_class, []).append(claim)
    for name, claims in by_class.items():
        yield _fit(context, storage.classes[name], claims)


def _fit(
    context: ClusterContext, storage_class: StorageClass, claims: list[UnboundClaim]
) -> _ClassFit:
    index, rows = context.index, context.rows
    requests = tuple(claim.request for claim in claims if not claim.selected_node)
    if pool := index.storage.free_volumes.get(storage_class.name):
        copies, to_make = pool.per_node(requests, partial(_match, requests)).take(rows, 0).T
    else:
        copies, to_make = (np.full(len(rows), each) for each in _match(requests, []))
    being_made = (claim.request.size_bytes for claim in claims if claim.selected_node)
    to_make = np.maximum(to_make, max(being_made, default=_NONE))

    allowed = reaching(index.domains, storage_class.topology).take(rows) & bool(
        storage_class.driver
    )
    largest = _largest_new_volume(context, storage_class)
    verdicts = first_refusal(
        ((to_make != _NONE) & ~allowed) * np.uint8(Refusal.NO_VOLUME),
        (to_make > largest) * np.uint8(Refusal.NO_STORAGE),
    )
    # kube-scheduler takes nothing off the capacity for the volumes that are being made.
    is_endless = (allowed & (largest >= claims[-1].request.size_bytes)) | (to_make != _NONE)
    is_endless |= any(claim.shared for claim in claims)
    return _ClassFit(verdicts, np.where(is_endless, UNLIMITED, copies))


def _match(requests: Sequence[ClaimRequest], volumes: list[PersistentVolume]) -> tuple[int, int]:
    """Count the pods whose claims these volumes would serve.

    Also return the size of the largest claim for which the first pod finds none, or `_NONE`.
    """
    free = sorted(volumes, key=binding_order)
    for copies in range(_MAX_COPIES):
        unmatched = _NONE
        for request in requests:
            if volume := next((each for each in free if each.satisfies(request)), None):
                free.remove(volume)
            else:
                unmatched = request.size_bytes
        if unmatched != _NONE:
            return copies, _NONE if copies else unmatched
    return UNLIMITED, _NONE


def _largest_new_volume(context: ClusterContext, storage_class: StorageClass) -> _Ints:
    """Return the size, by node, which has no limit unless the driver publishes its capacity."""
    storage = context.index.storage
    driver = storage.drivers.get(storage_class.driver)
    if not (driver and driver.publishes_capacity and storage.is_complete):
        return np.full(len(context.rows), np.iinfo(np.int64).max)
    capacities = storage.capacities[storage_class.name]
    sizes = capacities.per_node("largest", lambda sizes: (max(sizes, default=_NONE),))
    return np.asarray(sizes[:, 0].take(context.rows))


VOLUMES_REACHABLE = ClusterRule(_check_reachable)
VOLUMES_FOR_UNBOUND_CLAIMS = ClusterRule(_check_unbound, _max_copies)
