"""The cluster's DRA devices: its ResourceSlices, DeviceClasses, taint rules and allocated claims.

The watches fill it. `NodeAssembler` takes each node's devices from it, and the pod reader asks it
which devices a claim selects.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec

from app.dialects.decoding.objects import ResourceClaimObject, WorkloadObject
from app.dialects.decoding.values import dig, entries, mapping, text
from app.dialects.dra import COMPUTE_DOMAIN_DRIVER
from app.dialects.dra.selectors import literals_in, selects
from app.dialects.dra.slices import (
    DeviceType,
    ResourceSlice,
    SliceDevice,
    read_capacities,
    read_resource_slice,
    read_taints,
)
from app.dialects.names import GPU_RESOURCE
from extender.model.caches import bounded_cache
from extender.model.dra import DeviceName, DeviceTaint
from extender.model.resources import Amounts

TYPES = "/types"
"""The topic for the types of device that nodes have. The others are pools' names and UUIDs."""


class Change(NamedTuple):
    """What an object's change bears on."""

    nodes: Collection[str] = ()
    topics: Collection[str] = ()


class Selection(NamedTuple):
    """The devices that some selectors accept."""

    types: dict[str, DeviceType]
    """By the type's name. For a device that a selector names, that ends in its UUID."""
    named_uuids: frozenset[str]
    is_exact: bool
    """False if a selector could not be evaluated, and was taken to accept."""


class ClaimStatus(NamedTuple):
    """An allocated claim."""

    key: str
    results: tuple[tuple[DeviceName, Amounts], ...]
    reserved_for: tuple[str, ...]
    owner: str


class _TaintRule(NamedTuple):
    selector: tuple[str, ...]
    """As a `DeviceName`, in which "" matches all."""
    taints: tuple[DeviceTaint, ...]


class DeviceInventory:
    """The DRA objects that concern the GPU drivers and ComputeDomains."""

    def __init__(self, gpu_drivers: Collection[str] = ()) -> None:
        self.gpu_drivers = gpu_drivers
        self.drivers = {*gpu_drivers, COMPUTE_DOMAIN_DRIVER}
        self._slices: dict[str, dict[str, ResourceSlice]] = {}
        """By node and UID."""
        self._types = Counter[DeviceType]()
        self._node_types = Counter[tuple[str, ...]]()
        """How many nodes have each list of types."""
        self._devices: dict[DeviceName, SliceDevice] = {}
        self._types_by_uuid: dict[str, set[DeviceType]] = {}
        """A card that can be passed through is listed twice."""
        self._node_of_pool: dict[tuple[str, str], str] = {}
        self._claims: dict[str, ClaimStatus] = {}
        self._claims_in_pool = defaultdict[tuple[str, str], set[str]](set)
        self._taint_rules: dict[str, _TaintRule] = {}
        self._extended_classes: dict[str, tuple[str, str, tuple[str, ...]]] = {}
        """The creation time, name and selectors of each class that serves `nvidia.com/gpu`."""

    def put_slice(self, source: WorkloadObject, *, present: bool = True) -> Change:
        if (found := read_resource_slice(source, self.drivers)) is None:
            return Change()
        types, before = set(self._node_types), self.slices_of(found.node)
        slices, key = self._slices.setdefault(found.node, {}), _identity(source)
        slices[key] = found
        if not present:
            del slices[key]
        if not slices:
            del self._slices[found.node]
        after = self.slices_of(found.node)
        self._index(found.node, before, after)
        topics = {found.pool[1], *(d.uuid for each in (*before, *after) for d in each.devices)}
        return Change(
            [found.node], topics | ({TYPES} if types != self._node_types.keys() else set())
        )

    def put_class(self, source: WorkloadObject, *, present: bool = True) -> Change:
        before, metadata = self.extended_selectors, source.metadata
        self._extended_classes.pop(_identity(source), None)
        if present and text(source.spec, "extendedResourceName") == GPU_RESOURCE:
            record = (metadata.creation_timestamp or "", metadata.name, selectors_of(source.spec))
            self._extended_classes[_identity(source)] = record
        return (
            Change(list(self._slices), [TYPES]) if before != self.extended_selectors else Change()
        )

    def put_taint_rule(self, source: WorkloadObject, *, present: bool = True) -> Change:
        old, new = self._taint_rules.pop(_identity(source), None), None
        # A rule without a selector matches no device.
        if present and isinstance(selector := source.spec.get("deviceSelector"), dict):
            parts = tuple(text(selector, field) for field in DeviceName._fields)
            new = _TaintRule(parts, read_taints([source.spec.get("taint")]))
            self._taint_rules[_identity(source)] = new
        rules = [each for each in (old, new) if each and old != new]
        pools = [p for p in self._node_of_pool if any(_matches(r.selector, p) for r in rules)]
        return Change({self._node_of_pool[each] for each in pools}, {name for _, name in pools})

    def put_claim(self, source: ResourceClaimObject, *, present: bool = True) -> Change:
        uid = _identity(source)
        old, new = self._claims.pop(uid, None), self._read_claim(source) if present else None
        for pool in _pools_of(old):
            self._claims_in_pool[pool].remove(uid)
            if not self._claims_in_pool[pool]:
                del self._claims_in_pool[pool]
        if new:
            self._claims[uid] = new
        for pool in _pools_of(new):
            self._claims_in_pool[pool].add(uid)
        pools = (_pools_of(old) | _pools_of(new)) & self._node_of_pool.keys() if old != new else ()
        return Change({self._node_of_pool[each] for each in pools})

    def slices_of(self, node: str) -> list[ResourceSlice]:
        """Return the newest generation of each of a node's pools."""
        slices = self._slices.get(node, {}).values()
        newest = {each.pool: each.generation for each in sorted(slices, key=lambda s: s.generation)}
        return [each for each in slices if each.generation == newest[each.pool]]

    def claims_in(self, pool: tuple[str, str]) -> dict[str, ClaimStatus]:
        return {uid: self._claims[uid] for uid in sorted(self._claims_in_pool.get(pool, ()))}

    def device(self, name: DeviceName) -> SliceDevice | None:
        return self._devices.get(name)

    def taints_of(self, device: SliceDevice) -> tuple[DeviceTaint, ...]:
        rules = (
            each for each in self._taint_rules.values() if _matches(each.selector, device.name)
        )
        return (*device.taints, *sorted(taint for each in rules for taint in each.taints))

    @property
    def extended_selectors(self) -> tuple[str, ...] | None:
        """The selectors for a plain `nvidia.com/gpu`. Of several classes, the newest counts."""
        by_name = sorted(self._extended_classes.values(), key=lambda each: each[1])
        return max(by_name, key=lambda each: each[0])[2] if by_name else None

    def select(
        self, expressions: tuple[str, ...], types: Iterable[DeviceType] | None = None
    ) -> Selection:
        """Evaluate selectors on these types of device, or else on all that the cluster has."""
        literals = {each for expression in expressions for each in literals_in(expression)}
        named = frozenset(literals & self._types_by_uuid.keys())
        candidates = [(each.device.type, each, "") for each in types or self._types]
        for uuid in named:
            candidates += (
                (each.device.type + uuid, each, uuid) for each in self._types_by_uuid[uuid]
            )
        verdicts = [
            (name, each, _accepts(expressions, each.cel, uuid)) for name, each, uuid in candidates
        ]
        accepted = {name: each for name, each, verdict in verdicts if verdict is not False}
        return Selection(accepted, named, all(v is not None for *_, v in verdicts))

    def most_on_a_node(self, types: Collection[str]) -> int:
        """Count the devices of these types on the node that has the most."""
        return max((sum(each in types for each in own) for own in self._node_types), default=0)

    def _index(self, node: str, before: list[ResourceSlice], after: list[ResourceSlice]) -> None:
        self._node_types -= Counter([_types_in(before)])
        self._node_types += Counter([_types_in(after)] if after else [])
        for each in before:
            self._node_of_pool.pop(each.pool, None)
            self._types -= Counter(device.type for device in each.devices)
            for device in each.devices:
                self._devices.pop(device.name, None)
                self._types_by_uuid.pop(device.uuid, None)
        for each in after:
            self._node_of_pool[each.pool] = node
            self._types.update(device.type for device in each.devices)
            self._devices.update((device.name, device) for device in each.devices)
            for device in (device for device in each.devices if device.uuid):
                self._types_by_uuid.setdefault(device.uuid, set()).add(device.type)

    def _read_claim(self, source: ResourceClaimObject) -> ClaimStatus | None:
        results = [
            (name, consumed)
            for name, consumed, _ in allocation_results(source.status)
            if name.driver in self.drivers
        ]
        users, metadata = entries(source.status, "reservedFor"), source.metadata
        owner = next((each.uid for each in metadata.owner_references if each.kind == "Pod"), "")
        key = f"{metadata.namespace or 'default'}/{metadata.name}"
        reserved_for = tuple(text(each, "uid") for each in users)
        status = ClaimStatus(key, tuple(results), reserved_for, owner)
        return status if results else None


def selectors_of(terms: Any) -> tuple[str, ...]:
    """Return the CEL expressions of a DeviceClass's spec, or of a request."""
    return tuple(text(each, "cel.expression") for each in entries(terms, "selectors"))


def allocation_results(status: Any) -> list[tuple[DeviceName, Amounts, str]]:
    """Return each device that a claim has taken, how much of it, and for which request."""
    return [
        (
            DeviceName(*(text(each, field) for field in DeviceName._fields)),
            read_capacities(mapping(each, "consumedCapacity")),
            text(each, "request"),
        )
        for each in entries(status, "allocation.devices.results")
        if not dig(each, "adminAccess")
    ]


@bounded_cache(1 << 14, key_bytes=32 << 20)
def _accepts(expressions: tuple[str, ...], cel: bytes, uuid: str) -> bool | None:
    """Evaluate selectors in order, until one refuses. None if one could not be evaluated."""
    device, verdict = msgspec.json.decode(cel), True
    device["attributes"].setdefault(device["driver"], {})["uuid"] = uuid
    for expression in expressions:
        if (accepted := selects(expression, device)) is False:
            return False
        verdict = verdict and accepted is not None
    return verdict or None


def _types_in(slices: list[ResourceSlice]) -> tuple[str, ...]:
    return tuple(sorted(device.type.device.type for each in slices for device in each.devices))


def _identity(source: WorkloadObject) -> str:
    return source.metadata.uid or f"{source.metadata.namespace}/{source.metadata.name}"


def _matches(selector: tuple[str, ...], name: tuple[str, ...]) -> bool:
    return all(wanted in ("", part) for wanted, part in zip(selector, name, strict=False))


def _pools_of(claim: ClaimStatus | None) -> set[tuple[str, str]]:
    return {(name.driver, name.pool) for name, _ in claim.results} if claim else set()
