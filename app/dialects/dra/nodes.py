"""Add a node's DRA devices to its `Node`.

Its cards are numbered as the GPU driver numbers them, so that its link matrix applies: by the
agent's report, or else by their PCI addresses.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from app.dialects.decoding.interning import intern
from app.dialects.dra.inventory import DeviceInventory
from app.dialects.dra.slices import ResourceSlice, SliceDevice
from app.dialects.gpus.agent_report import GpuRecord
from app.dialects.gpus.links import is_meshed
from extender.model.dra import (
    NO_CARD,
    AllocatedClaim,
    AllocatedDevice,
    Device,
    DeviceLayout,
    NodeDevices,
)
from extender.model.gpu_links import GpuLinks, mask_of
from extender.model.gpus import GpuDevice, GpuKind
from extender.model.node import Node
from extender.model.numa import MAX_ZONES, NumaZones
from extender.model.resources import GPU, MEMORY, MILLI, PARTITIONED_MILLI, amounts


class _Card(NamedTuple):
    """One physical GPU. The driver lists no device for one that it has withdrawn or partitioned."""

    uuid: str
    device: SliceDevice | None
    zone: int | None
    fault: str = ""


def with_dra_devices(
    node: Node,
    inventory: DeviceInventory,
    reported: Sequence[GpuRecord],
    read_links: Callable[[str, int], GpuLinks | None],
) -> Node:
    """Return the node with its devices. `read_links` takes a model and a number of cards."""
    slices = sorted(inventory.slices_of(node.name), key=lambda each: each.pool)
    if node.gpus:
        # The device plugin has the GPUs, and no card can be served in both ways.
        slices = [each for each in slices if each.pool[0] not in inventory.gpu_drivers]
    listed = [device for each in slices for device in each.devices]
    if not listed:
        return node
    cards = _cards(listed, reported)
    layout = _layout(inventory, slices, cards)
    types, selectors = {each.type for each in listed}, inventory.extended_selectors
    dra = NodeDevices(
        layout,
        tuple(each.name for each in listed),
        tuple(each.uuid for each in listed),
        _claims(inventory, slices),
        any(each.milli for each in layout.devices),
        intern(frozenset(() if selectors is None else inventory.select(selectors, types).types)),
    )
    if not dra.serves_gpus:
        return replace(node, dra=dra)
    model = node.kind.model or max(each.model for each in types)
    gpus = tuple(_gpu_device(inventory, card, listed) for card in cards)
    counts = {
        GPU: sum(gpu.offered for gpu in gpus) + _withdrawn_in_use(inventory, slices),
        PARTITIONED_MILLI: _partitioned(listed, layout, cards),
    }
    sizes = {GPU: MILLI, PARTITIONED_MILLI: 1}
    sizes = dict(node.kind.milli_by_resource) | {n: sizes[n] for n in counts if counts[n]}
    links = read_links(model, len(cards)) if cards else None
    zones = len(layout.zone_cards)
    return replace(
        node,
        dra=dra,
        allocatable=node.allocatable | dict(amounts(counts)),
        kind=intern(GpuKind(model, node.kind.memory_mib or _memory_mib(cards), amounts(sizes))),
        gpu_devices=gpus,
        gpu_links=links,
        all_to_all_nvlink=is_meshed(links),
        can_share=False,
        withdrawn_gpus=sum(not (gpu.offered or gpu.partitioned) for gpu in gpus),
        zones=node.zones or (intern(NumaZones((0,) * zones)) if zones else None),
    )


def _cards(listed: list[SliceDevice], reported: Sequence[GpuRecord]) -> list[_Card]:
    whole: list[SliceDevice] = []
    for device in sorted(listed, key=lambda each: each.kind != "gpu"):
        if device.type.device.is_whole_gpu and not any(_is_same(device, d) for d in whole):
            whole.append(device)
    by_uuid = {each.uuid: each for each in whole}
    uuids = by_uuid.keys() | {each.parent_uuid for each in listed if each.parent_uuid}
    if uuids and uuids <= {each.uuid for each in reported if each.uuid}:
        return [_Card(r.uuid, by_uuid.get(r.uuid), r.zone, r.fault[:200]) for r in reported]
    whole.sort(key=lambda each: each.bus_id.lower())
    return [_Card(each.uuid or each.name.device, each, each.zone) for each in whole]


def _is_same(device: SliceDevice, card: SliceDevice) -> bool:
    """Say whether a device is this card, in any form, or a partition of it."""
    by_uuid = card.uuid and card.uuid in (device.uuid, device.parent_uuid)
    return bool(device is card or by_uuid or (card.bus_id and card.bus_id == device.bus_id))


def _layout(
    inventory: DeviceInventory, slices: list[ResourceSlice], cards: list[_Card]
) -> DeviceLayout:
    listed = [device for each in slices for device in each.devices]
    counters = {name: amount for each in slices for name, amount in each.counters}
    passed_through = {_card_of(each, cards) for each in listed if each.kind == "vfio"}
    parents = list(dict.fromkeys(each.parent_uuid for each in listed))
    devices = list[Device]()
    for each in listed:
        card, needs = _card_of(each, cards), dict(each.counters)
        if card in passed_through and each.type.device.is_whole_gpu:
            # The driver withdraws a card's other form only once a pod has started on it.
            needs[f"card {card}"] = counters[f"card {card}"] = 1
        numbers = {"uuid": each.uuid and len(devices) + 1}
        numbers["parentUUID"] = each.parent_uuid and parents.index(each.parent_uuid) + 1
        identities = ((f"{each.name.driver}/{key}", str(n)) for key, n in numbers.items() if n)
        device = replace(
            each.type.device,
            card=card,
            attributes=(*each.type.device.attributes, *identities),
            counters=amounts(needs),
            taints=inventory.taints_of(each),
        )
        devices.append(device)
    return intern(DeviceLayout(tuple(devices), amounts(counters), _zone_cards(cards)))


def _card_of(device: SliceDevice, cards: list[_Card]) -> int:
    found = (
        number
        for number, card in enumerate(cards)
        if (_is_same(device, card.device) if card.device else device.parent_uuid == card.uuid != "")
    )
    return next(found, NO_CARD)


def _zone_cards(cards: list[_Card]) -> tuple[int, ...]:
    zones = [card.zone if card.zone in range(MAX_ZONES) else None for card in cards]
    if not cards or None in zones:
        return ()
    every = range(max(filter(None, zones), default=0) + 1)
    return tuple(mask_of(n for n, own in enumerate(zones) if own == zone) for zone in every)


def _claims(inventory: DeviceInventory, slices: list[ResourceSlice]) -> dict[str, AllocatedClaim]:
    names = (device.name for each in slices for device in each.devices)
    positions, claims = {name: at for at, name in enumerate(names)}, {}
    for pool in dict.fromkeys(each.pool for each in slices):
        for uid, claim in inventory.claims_in(pool).items():
            devices = tuple(
                AllocatedDevice(at, consumed)
                for name, consumed in claim.results
                if (at := positions.get(name)) is not None
            )
            claims[claim.key] = AllocatedClaim(uid, devices, claim.reserved_for, claim.owner)
    return claims


def _gpu_device(inventory: DeviceInventory, card: _Card, listed: list[SliceDevice]) -> GpuDevice:
    if card.device is None:
        is_partitioned = any(each.parent_uuid == card.uuid for each in listed)
        withdrawn = "" if is_partitioned else "the DRA driver no longer lists it"
        return GpuDevice(card.uuid, False, card.fault or withdrawn, is_partitioned)
    if taints := inventory.taints_of(card.device):
        return GpuDevice(card.uuid, False, f"it has the device taint {taints[0].key}")
    return GpuDevice(card.uuid, True, card.fault)


def _withdrawn_in_use(inventory: DeviceInventory, slices: list[ResourceSlice]) -> int:
    """Count the cards that claims still have, although they are tainted or no longer listed.

    Their pods count against the node's GPUs, and would otherwise take those of good cards.
    """
    pools = {each.pool for each in slices if each.pool[0] in inventory.gpu_drivers}
    claims = (claim for pool in pools for claim in inventory.claims_in(pool).values())
    names = {name for claim in claims for name, _ in claim.results if name[:2] in pools}
    return sum(
        each is None or bool(each.type.device.is_whole_gpu and inventory.taints_of(each))
        for each in map(inventory.device, names)
    )


def _partitioned(listed: list[SliceDevice], layout: DeviceLayout, cards: list[_Card]) -> int:
    """Add up the partitions of the cards that are not offered whole, to at most a GPU each."""
    by_parent = Counter[object]()
    for each, device in zip(listed, layout.devices, strict=True):
        is_of_listed_card = device.card != NO_CARD and cards[device.card].device
        if not (is_of_listed_card or device.taints):
            counter_set = each.counters and each.counters[0][0].partition("/")[0]
            by_parent[each.parent_uuid or counter_set or each.name] += device.milli
    return sum(min(milli, MILLI) for milli in by_parent.values())


def _memory_mib(cards: list[_Card]) -> int:
    capacities = (c for card in cards if card.device for c in card.device.type.device.capacities)
    return min((each.value >> 20 for each in capacities if each.name == MEMORY), default=0)
