"""`Storage`: claims, volumes and classes, and what pods and holds have taken of them.

The engine puts the objects here as the watches show them, in any order. `Index` reports each
allocation that has claims. The volume rules read the result.

A hold whose claim waits for its first consumer *assumes* the free volume that kube-scheduler would
bind, so that no other pod is planned on it. The volume is free again when the hold goes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from extender.index.network_domains import NetworkDomains
from extender.index.node_info import NO_ROW, NodeInfo
from extender.index.node_table import NodeTable
from extender.index.storage.attachments import Attachments, CsiVolume, NodeVolumes
from extender.index.storage.by_topology import ByTopology
from extender.model.pod import Pod
from extender.model.volumes import (
    MANY_NODES,
    ClaimRef,
    ClaimRequest,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    StorageObject,
    VolumeAttachment,
    VolumeClaim,
    binding_order,
)

_Record = TypeVar("_Record")


class Storage:
    """Every storage object by name, with the views of them that the volume rules need."""

    def __init__(
        self, table: NodeTable, domains: NetworkDomains, node_infos: dict[str, NodeInfo]
    ) -> None:
        self.is_complete = False
        """Every kind can be read, so an object that is not here does not exist."""
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, CsiDriver] = {}
        self.users: dict[str, dict[str, int]] = {}
        """By claim: the row of each pod that has an allocation and uses it."""
        self.assumed: dict[str, PersistentVolume] = {}
        """By claim."""
        new_set = partial(ByTopology, table, domains)
        self.free_volumes: dict[str, ByTopology[PersistentVolume]] = defaultdict(new_set)
        """By class. Those that are assumed are not among them."""
        self.capacities: dict[str, ByTopology[int]] = defaultdict(new_set)
        """By class: the size of the largest volume that can be made."""
        self.attachments = Attachments(table, self.csi_volume_of, self._node_volumes)
        self.limited_drivers = Counter[str]()
        self._table, self._node_infos = table, node_infos
        self._csi_nodes: dict[str, CsiNode] = {}
        self._driver_levels = Counter[tuple[str, str]]()
        self._capacity_classes: dict[str, str] = {}
        self._attached: dict[str, tuple[str, ...]] = {}
        """By node: the volumes that have a VolumeAttachment there."""
        self._attached_to: dict[str, tuple[str, ...]] = {}
        """The same, by volume."""
        self._referring: dict[str, tuple[str, ...]] = {}
        """By a claim's name: the volumes whose `claimRef` has that name."""

    def put(self, record: StorageObject, *, present: bool = True) -> None:
        """Add or update an object, or delete it."""
        match record:
            case VolumeClaim():
                _set(self.claims, record.name, record if present else None)
                self._review_claim(record.name)
            case PersistentVolume():
                self._put_volume(record.name, record if present else None)
            case StorageClass():
                _set(self.classes, record.name, record if present else None)
                for name in self.users:
                    self._review_claim(name)
            case StorageCapacity():
                self._put_capacity(record.name, record if present else None)
            case CsiDriver():
                _set(self.drivers, record.name, record if present else None)
            case CsiNode():
                self._put_csi_node(record.name, record if present else None)
            case VolumeAttachment():
                self._put_attachment(record.node, record.volume, present=present)

    def count(self, pod: Pod, row: int, sign: int) -> None:
        """Add (+1) or remove (-1) a pod with claims on a known node."""
        for ref in pod.volume_claims:
            users = self.users.setdefault(ref.name, {})
            _set(users, pod.uid, row if sign > 0 else None)
            if not users:
                del self.users[ref.name]
                self._release(ref.name)
        claims = self.claims_of(pod.volume_claims if sign > 0 else ())
        for claim in sorted(claims, key=lambda claim: claim.request.size_bytes):
            self._assume(claim, row)

    def claim_of(self, ref: ClaimRef) -> VolumeClaim | None:
        return self.claims.get(ref.name) or ref.planned

    def claims_of(self, refs: Iterable[ClaimRef]) -> Iterator[VolumeClaim]:
        """Yield the claims that exist, or that a dry run would create."""
        return filter(None, map(self.claim_of, refs))

    def class_of(self, request: ClaimRequest) -> StorageClass | None:
        if request.storage_class is None:
            defaults = (each for each in self.classes.values() if each.is_default)
            return max(defaults, key=lambda each: each.created, default=None)
        return self.classes.get(request.storage_class)

    def volume_of(self, claim: VolumeClaim) -> PersistentVolume | None:
        """Return the volume that a claim has, that is kept for it, or that it has assumed."""
        if claim.volume:
            return self.volumes.get(claim.volume)
        referring = (self.volumes[name] for name in self._referring.get(claim.name, ()))
        kept = (volume for volume in referring if volume.is_kept_for(claim))
        return min(kept, key=binding_order, default=self.assumed.get(claim.name))

    def csi_volume_of(self, ref: ClaimRef) -> CsiVolume | None:
        """Return what a claim counts as against a node's limit, if anything."""
        if (claim := self.claim_of(ref)) is None:
            return None
        if volume := self.volumes.get(claim.volume):
            return CsiVolume(volume.driver, volume.handle) if volume.driver else None
        storage_class = self.class_of(claim.request)
        driver = storage_class.driver if storage_class else ""
        return CsiVolume(driver, claim.name) if driver else None

    def shares_single_node_claim(self, pod: Pod) -> bool:
        """Say whether other pods use a claim of the pod's that only one node can have at a time."""
        shared = (ref for ref in pod.volume_claims if len(self.users.get(ref.name, ())) > 1)
        claims = self.claims_of(shared)
        return any(claim.request.access_modes.isdisjoint(MANY_NODES) for claim in claims)

    def claims_being_provisioned(self, pod: Pod) -> list[VolumeClaim]:
        return [claim for claim in self.claims_of(pod.volume_claims) if claim.selected_node]

    def levels_of(self, storage_class: StorageClass) -> list[str]:
        """Return the node labels that say where a volume of a class can be used.

        If no CSINode has them, they are those of an existing volume, or of the allowed topologies.
        """
        if levels := [level for name, level in self._driver_levels if name == storage_class.driver]:
            return sorted(levels)
        alike = (v for v in self.volumes.values() if v.offer.storage_class == storage_class.name)
        clauses = next(alike, storage_class).topology.clauses
        return sorted({each.key for clause in clauses for term in clause for each in term})

    def _put_volume(self, name: str, volume: PersistentVolume | None) -> None:
        old = self.volumes.get(name)
        _set(self.volumes, name, volume)
        if old:
            self._pool_of(old).discard(name)
        if old and old.claim:
            _list(self._referring, old.claim[0], name, present=False)
        if volume and volume.claim:
            _list(self._referring, volume.claim[0], name, present=True)
        affected = [claim for claim, each in self.assumed.items() if each.name == name]
        for claim in affected:
            del self.assumed[claim]
        if volume and volume.labels is not None:
            self._pool_of(volume).add(name, volume.topology, volume)
        affected += [each.claim[0] for each in (old, volume) if each and each.claim]
        for claim in affected:
            self._review_claim(claim)
        for node in self._attached_to.get(name, ()):
            self._touch_node(node)

    def _put_attachment(self, node: str, volume: str, *, present: bool) -> None:
        _list(self._attached, node, volume, present=present)
        _list(self._attached_to, volume, node, present=present)
        self._touch_node(node)

    def _put_capacity(self, name: str, capacity: StorageCapacity | None) -> None:
        if (old_class := self._capacity_classes.pop(name, None)) is not None:
            self.capacities[old_class].discard(name)
        if capacity:
            self._capacity_classes[name] = capacity.storage_class
            self.capacities[capacity.storage_class].add(
                name, capacity.topology, capacity.size_bytes
            )

    def _put_csi_node(self, name: str, csi_node: CsiNode | None) -> None:
        if old := self._csi_nodes.get(name):
            self.limited_drivers -= Counter(driver for driver, _ in old.attach_limits)
            self._driver_levels -= Counter(old.levels)
        _set(self._csi_nodes, name, csi_node)
        if csi_node:
            self.limited_drivers.update(driver for driver, _ in csi_node.attach_limits)
            self._driver_levels.update(csi_node.levels)
        self._touch_node(name)

    def _review_claim(self, name: str) -> None:
        """Follow a change to a claim or its volume on the nodes where it is used."""
        self._release(name)
        if rows := list(self.users.get(name, {}).values()):
            self._table.touch(np.array(rows))
            if claim := self.claims.get(name):
                self._assume(claim, rows[0])

    def _assume(self, claim: VolumeClaim, row: int) -> None:
        if claim.volume or claim.selected_node or self.volume_of(claim):
            return
        storage_class = self.class_of(claim.request)
        pool = self.free_volumes.get(storage_class.name) if storage_class else None
        free = (
            each for each in (pool.reachable(row) if pool else ()) if each.satisfies(claim.request)
        )
        if pool and (volume := min(free, key=binding_order, default=None)):
            pool.discard(volume.name)
            self.assumed[claim.name] = volume

    def _release(self, claim: str) -> None:
        if volume := self.assumed.pop(claim, None):
            self._pool_of(volume).add(volume.name, volume.topology, volume)

    def _pool_of(self, volume: PersistentVolume) -> ByTopology[PersistentVolume]:
        return self.free_volumes[volume.offer.storage_class or ""]

    def _touch_node(self, name: str) -> None:
        if (node_info := self._node_infos.get(name)) and node_info.row != NO_ROW:
            self._table.touch(np.array([node_info.row]))

    def _node_volumes(self, name: str) -> NodeVolumes:
        csi_node = self._csi_nodes.get(name)
        volumes = filter(None, map(self.volumes.get, self._attached.get(name, ())))
        # kube-scheduler counts an in-tree volume only while a pod on the node uses it.
        attached = {CsiVolume(each.driver, each.handle) for each in volumes if not each.is_in_tree}
        return NodeVolumes(csi_node.attach_limits if csi_node else (), attached)


def _set(records: dict[str, _Record], name: str, record: _Record | None) -> None:
    if record is None:
        records.pop(name, None)
    else:
        records[name] = record


def _list(lists: dict[str, tuple[str, ...]], key: str, name: str, *, present: bool) -> None:
    """Have a name in a key's list once, or not at all."""
    others = tuple(each for each in lists.get(key, ()) if each != name)
    _set(lists, key, (*others, name) if present else others or None)
