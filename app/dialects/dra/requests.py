"""Read what a ResourceClaim asks for, and how much of a GPU that comes to."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.dialects.decoding.values import Json, dig, entries, is_true, mapping, optional_int, text
from app.dialects.dra import COMPUTE_DOMAIN_DRIVER
from app.dialects.dra.inventory import TYPES, DeviceInventory, allocation_results, selectors_of
from app.dialects.dra.selectors import literals_in
from app.dialects.dra.slices import DeviceType, read_capacities
from extender.model.dra import AttributeConstraint, DeviceClaim, DeviceRequest, DeviceToleration
from extender.model.resources import MILLI

_NVIDIA = "gpu.nvidia.com"
_STOCK_CLASSES = {
    _NVIDIA: (_NVIDIA, "gpu"),
    "mig.nvidia.com": (_NVIDIA, "mig"),
    "vfio.gpu.nvidia.com": (_NVIDIA, "vfio"),
    "compute-domain-default-channel.nvidia.com": (COMPUTE_DOMAIN_DRIVER, "channel"),
    "compute-domain-daemon.nvidia.com": (COMPUTE_DOMAIN_DRIVER, "daemon"),
}
"""The driver and type of device that each selects, for when the class itself is not known."""
_EXCLUDED = re.compile(r"""driver\s*!=\s*['"]([^'"]*)""")
_SMALLEST_PARTITION = MILLI // 7


@dataclass(slots=True)
class GpuCount:
    """The GPUs of some requests: whole ones, and the others by their size on each model."""

    whole: int = 0
    other_milli: Counter[str] = field(default_factory=Counter)
    other_devices: int = 0

    def add(self, other: "GpuCount") -> None:
        self.whole += other.whole
        self.other_devices += other.other_devices
        models = self.other_milli.keys() | other.other_milli.keys()
        self.other_milli = Counter({m: self._on(m) + other._on(m) for m in models})

    def _on(self, model: str) -> int:
        return self.other_milli.get(model) or max(self.other_milli.values(), default=0)


class _Alternative(NamedTuple):
    request: DeviceRequest
    gpus: GpuCount
    may_choose: bool


class ClaimReader:
    """A reader of one pod's claims. It adds up what they come to, and what that depends on."""

    def __init__(
        self, inventory: DeviceInventory, class_spec: Callable[[str], Json | None]
    ) -> None:
        self.gpus = GpuCount()
        self.named_uuids: set[str] = set()
        self.topics = {TYPES}
        """What to read the claims again for: see `Change.topics`."""
        self.is_exact = True
        """Whether Berth has evaluated all that they ask for."""
        self._inventory, self._class_spec = inventory, class_spec

    def read(self, body: Json, *, is_bound: bool) -> DeviceClaim | None:
        """Read a claim. Returns None if it asks nothing of the drivers that Berth reads.

        A pending pod goes by its request even once that is allocated, which happens just before
        `/bind`: a shape that changed then would cost it its hold.
        """
        sources = entries(body, "spec.devices.requests")
        read = [found for each in sources if (found := self._request(each))]
        self.is_exact &= 0 < len(read) == len(sources)
        allocated = self._allocated_gpus(body) if is_bound else None
        for gpus in [allocated] if allocated else map(_most_of, read):
            self.gpus.add(gpus)
        if not read:
            return None
        return DeviceClaim(
            tuple(tuple(each.request for each in alternatives) for alternatives in read),
            tuple(map(_constraint, entries(body, "spec.devices.constraints"))),
            len(read) == len(sources) and all(e[0].may_choose and not e[1:] for e in read),
        )

    def _request(self, source: Any) -> list[_Alternative]:
        """Return a request's alternatives, or none unless Berth reads the devices of all.

        v1beta1 has a request's terms in the request itself.
        """
        name = text(source, "name")
        options = {
            f"{name}/{text(each, 'name')}": each for each in entries(source, "firstAvailable")
        }
        options = options or {name: mapping(source, "exactly") or source}
        found = [self._alternative(name, terms) for name, terms in options.items()]
        return [each for each in found if each] if all(found) else []

    def _alternative(self, name: str, terms: Any) -> _Alternative | None:
        of_class = self._class_selectors(text(terms, "deviceClassName"))
        expressions = (*of_class, *selectors_of(terms))
        literals = {each for expression in expressions for each in literals_in(expression)}
        drivers = self._inventory.drivers - set(_EXCLUDED.findall(" ".join(expressions)))
        if literals.isdisjoint(drivers) or is_true(dig(terms, "adminAccess")):
            return None
        selection = self._inventory.select(expressions)
        self.named_uuids |= selection.named_uuids
        self.topics |= literals
        self.is_exact &= selection.is_exact
        is_all = text(terms, "allocationMode") == "All"
        request = DeviceRequest(
            name,
            frozenset(selection.types),
            None if is_all else max(optional_int(dig(terms, "count")) or 1, 1),
            read_capacities(mapping(terms, "capacity.requests")),
            tuple(map(_toleration, entries(terms, "tolerations"))),
        )
        types = list(selection.types.values())
        gpus = self._requested_gpus(request, types, literals)
        is_plain = bool(request.count) and not request.tolerations and selection.is_exact
        return _Alternative(request, gpus, is_plain and bool(gpus.whole or gpus.other_devices))

    def _class_selectors(self, name: str) -> tuple[str, ...]:
        if (spec := self._class_spec(name)) is not None:
            return selectors_of(spec)
        if name in _STOCK_CLASSES:
            driver, kind = _STOCK_CLASSES[name]
            return (
                f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'",
            )
        return (f"device.driver == '{name}'",) if name in self._inventory.gpu_drivers else ()

    def _requested_gpus(
        self, request: DeviceRequest, types: list[DeviceType], literals: set[str]
    ) -> GpuCount:
        """Size a request by the devices that it selects or, while there are none, by its words."""
        sizes, is_whole = Counter[str](), True
        for each in types:
            if (consumed := each.device.consumption(request.capacity)) is not None:
                milli = each.device.milli_of(consumed)
                sizes[each.model] = max(sizes[each.model], milli)
                is_whole &= each.device.is_whole_gpu and milli == MILLI
        if not sizes and not literals.isdisjoint(self._inventory.gpu_drivers):
            is_whole = "mig" not in literals
            sizes[""] = MILLI if is_whole else _SMALLEST_PARTITION
        if not +sizes:
            return GpuCount()
        # A node's totals have no idle tainted card, and do not say how many "all" are.
        if is_whole and request.count and not request.tolerations:
            return GpuCount(whole=request.count)
        number = request.count or self._inventory.most_on_a_node(request.types) or 1
        return GpuCount(0, Counter({model: size * number for model, size in sizes.items()}), number)

    def _allocated_gpus(self, body: Json) -> GpuCount | None:
        """Size a claim by the devices that it has. None if it has none, or one is not listed."""
        gpus, results = GpuCount(), allocation_results(body.get("status"))
        for name, consumed, _ in results:
            self.topics.add(name.pool)
            if name.driver not in self._inventory.gpu_drivers:
                continue
            if (listed := self._inventory.device(name)) is None:
                return None
            milli = listed.type.device.milli_of(consumed)
            if listed.type.device.is_whole_gpu and milli == MILLI:
                gpus.whole += 1
            elif milli:
                gpus.add(GpuCount(0, Counter({"": milli}), 1))
        return gpus if results else None


def _most_of(alternatives: list[_Alternative]) -> GpuCount:
    """Return what a request may come to. Unless its alternatives agree, that is the most of any."""
    counts = [each.gpus for each in alternatives]
    if all(each == counts[0] for each in counts):
        return counts[0]
    milli = max(each.whole * MILLI + max(each.other_milli.values(), default=0) for each in counts)
    return GpuCount(0, Counter({"": milli}), max(e.whole + e.other_devices for e in counts))


def _toleration(source: Any) -> DeviceToleration:
    value = None if text(source, "operator") == "Exists" else text(source, "value")
    return DeviceToleration(text(source, "key"), value, text(source, "effect"))


def _constraint(source: Any) -> AttributeConstraint:
    distinct, requests = text(source, "distinctAttribute"), map(str, entries(source, "requests"))
    return AttributeConstraint(
        distinct or text(source, "matchAttribute"), tuple(requests), bool(distinct)
    )
