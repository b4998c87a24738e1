"""Dynamic Resource Allocation (DRA): a node's devices, what claims ask of them, and who has which.

No selector is evaluated here. Devices that selectors cannot tell apart have one `type`, and a
request comes with the types that it selects.

A *card* is one physical GPU. It may be listed as several devices: whole, for passthrough, and as
each MIG partition that could be made of it. Bit n of a GPU mask stands for card n.
"""

from typing import NamedTuple

from msgspec import Struct

from extender.model.gpu_links import mask_of
from extender.model.resources import MILLI, Amounts

NO_CARD = -1


class Capacity(NamedTuple):
    """An amount that a device has, and its policy for requests if the device is shareable."""

    name: str
    value: int
    default: int
    minimum: int = 0
    step: int = 1
    maximum: int | None = None
    valid_values: tuple[int, ...] = ()

    def consumed_by(self, requested: int | None) -> int | None:
        """Return the amount as the policy rounds it up, or None if the policy forbids it."""
        if requested is None:
            return self.default
        if self.valid_values:
            return min((each for each in self.valid_values if each >= requested), default=None)
        above = max(requested - self.minimum, 0)
        amount = self.minimum + above + -above % self.step
        return amount if self.maximum is None or amount <= self.maximum else None


class DeviceTaint(NamedTuple):
    """A taint that keeps new claims off a device."""

    key: str
    value: str
    effect: str


class DeviceToleration(NamedTuple):
    """A request's toleration. An empty key or effect, or a value of None, stands for any."""

    key: str
    value: str | None
    effect: str

    def tolerates(self, taint: DeviceTaint) -> bool:
        has_key, has_effect = self.key in ("", taint.key), self.effect in ("", taint.effect)
        return has_key and has_effect and self.value in (None, taint.value)


class Device(Struct, frozen=True):
    """One device of a ResourceSlice, without what sets it apart from its like on other nodes."""

    type: str
    milli: int = 0
    """Its size in thousandths of a GPU."""
    card: int = NO_CARD
    attributes: tuple[tuple[str, str], ...] = ()
    """By qualified name, for a claim's constraints."""
    capacities: tuple[Capacity, ...] = ()
    is_shareable: bool = False
    """Several claims may have it, as far as its capacities go."""
    counters: Amounts = ()
    """What it takes of `DeviceLayout.counters` while it is allocated."""
    taints: tuple[DeviceTaint, ...] = ()
    has_binding_conditions: bool = False

    def consumption(self, requested: Amounts) -> Amounts | None:
        """Return what a request takes of its capacities, or None if it cannot serve the request."""
        wanted, consumed = dict(requested), []
        if not wanted.keys() <= {each.name for each in self.capacities}:
            return None
        for capacity in self.capacities:
            asked = wanted.get(capacity.name)
            amount = capacity.consumed_by(asked) if self.is_shareable else asked or 0
            if amount is None or amount > capacity.value:
                return None
            consumed.append((capacity.name, amount))
        return tuple(consumed) if self.is_shareable else ()

    def milli_of(self, consumed: Amounts) -> int:
        """Return the size of an allocation: the largest part that it has of any capacity."""
        if not (consumed and self.milli):
            return self.milli
        values = {each.name: each.value for each in self.capacities}
        parts = (self.milli * amount // values[n] for n, amount in consumed if values.get(n))
        return max(*parts, 0, 1)

    @property
    def is_whole_gpu(self) -> bool:
        return self.milli == MILLI and self.card != NO_CARD


class DeviceLayout(Struct, frozen=True, cache_hash=True):
    """A node's devices, in the order in which kube-scheduler tries them. Like nodes share one."""

    devices: tuple[Device, ...]
    counters: Amounts = ()
    """What the partitions of a card compete for."""
    zone_cards: tuple[int, ...] = ()
    """The mask of each NUMA zone's cards, where that is known."""

    @property
    def is_plain(self) -> bool:
        """Whether an allocation of these devices need only name them."""
        return not any(each.is_shareable or each.has_binding_conditions for each in self.devices)

    def cards_of(self, devices: int) -> int:
        """Return the mask of the cards that these devices are, or are part of."""
        cards = (each.card for at, each in enumerate(self.devices) if devices >> at & 1)
        return mask_of(card for card in cards if card != NO_CARD)


class DeviceName(NamedTuple):
    """A device, as an allocation names it."""

    driver: str
    pool: str
    device: str


class AllocatedDevice(NamedTuple):
    """One device of a claim, by its position in the layout."""

    position: int
    consumed: Amounts = ()
    request: str = ""


class AllocatedClaim(NamedTuple):
    """A ResourceClaim whose status has devices of one node."""

    uid: str
    devices: tuple[AllocatedDevice, ...]
    reserved_for: tuple[str, ...] = ()
    """The UIDs of the pods that may use it."""
    owner: str = ""
    """The UID of the pod that owns it, if one does."""
    is_foreign: bool = False
    """Berth cannot have it deallocated: it is another scheduler's pod's, or no pod's."""

    @property
    def users(self) -> tuple[str, ...]:
        return self.reserved_for or tuple(filter(None, [self.owner]))


class DeviceRequest(Struct, frozen=True):
    """One request of a claim, or one of its `firstAvailable` alternatives."""

    name: str
    types: frozenset[str]
    count: int | None = 1
    """None asks for all of a node's devices that it selects."""
    capacity: Amounts = ()
    tolerations: tuple[DeviceToleration, ...] = ()

    def selects(self, device: Device) -> bool:
        return device.type in self.types and device.consumption(self.capacity) is not None

    def tolerates(self, device: Device) -> bool:
        return all(any(each.tolerates(t) for each in self.tolerations) for t in device.taints)


class AttributeConstraint(NamedTuple):
    """A demand that the devices of some requests, or of all, agree or differ in an attribute."""

    attribute: str
    requests: tuple[str, ...] = ()
    distinct: bool = False

    def applies_to(self, request: str) -> bool:
        return not self.requests or not {request, request.partition("/")[0]}.isdisjoint(
            self.requests
        )


class DeviceClaim(Struct, frozen=True):
    """What one ResourceClaim asks of the drivers that Berth reads."""

    requests: tuple[tuple[DeviceRequest, ...], ...]
    """Each request's alternatives, the preferred one first."""
    constraints: tuple[AttributeConstraint, ...] = ()
    may_choose: bool = False
    """It asks only for numbers of GPUs or partitions, so Berth can write its allocation."""


class PodClaims(Struct, frozen=True, cache_hash=True):
    """A pod's claims, and how much of a GPU they come to."""

    claims: tuple[DeviceClaim, ...] = ()
    shared: tuple[str, ...] = ()
    """The keys of claims that another pod has allocated, and is charged for."""
    whole_gpus: int = 0
    """The GPUs that are also in the pod's `requests`, as any node would give it so many whole."""
    other_milli: Amounts = ()
    """By GPU model: the thousandths of its other GPUs, such as partitions and shares."""
    other_devices: int = 0
    named_uuids: frozenset[str] = frozenset()
    """The devices that a selector names. Each is a type of its own, which ends in its UUID."""

    def other_milli_on(self, model: str) -> int:
        by_model = dict(self.other_milli)
        return by_model.get(model) or max(by_model.values(), default=0)


class NodeDevices(Struct, frozen=True):
    """A node's DRA devices, and the claims that have them."""

    layout: DeviceLayout
    names: tuple[DeviceName, ...]
    uuids: tuple[str, ...]
    claims: dict[str, AllocatedClaim] = {}
    """By `namespace/name`."""
    serves_gpus: bool = False
    """Its GPUs come from DRA, and not from the device plugin."""
    extended_types: frozenset[str] = frozenset()
    """The types that serve a plain request for `nvidia.com/gpu`."""
