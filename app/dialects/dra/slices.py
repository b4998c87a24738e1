"""Read the devices of a ResourceSlice, as NVIDIA's drivers publish them."""

from collections.abc import Container, Iterable
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from app.dialects.decoding.interning import intern
from app.dialects.decoding.objects import WorkloadObject
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.values import Json, dig, entries, is_true, mapping, optional_int, text
from app.dialects.dra import COMPUTE_DOMAIN_DRIVER
from app.dialects.dra.selectors import read_version
from app.dialects.gpus.mig import profile_milli_gpus
from extender.model.dra import NO_CARD, Capacity, Device, DeviceName, DeviceTaint
from extender.model.resources import MILLI, Amounts, amounts

_IDENTITIES = ("uuid", "parentUUID")
"""The attributes that no two cards share. They are not part of a device's type."""
_WHOLE = ("gpu", "vfio")


class DeviceType(NamedTuple):
    """All that a selector can see of a device, other than its UUID."""

    device: Device
    """One of this type, without its place on a node."""
    cel: bytes
    """The value of a selector's `device`, as JSON."""
    model: str


class SliceDevice(NamedTuple):
    """One device, as its slice lists it."""

    name: DeviceName
    type: DeviceType
    kind: str
    uuid: str
    parent_uuid: str
    bus_id: str
    zone: int | None
    counters: Amounts
    taints: tuple[DeviceTaint, ...]


class ResourceSlice(NamedTuple):
    """The devices that one ResourceSlice lists for one node."""

    node: str
    pool: tuple[str, str]
    generation: int
    devices: tuple[SliceDevice, ...]
    counters: Amounts


def read_resource_slice(source: WorkloadObject, drivers: Container[str]) -> ResourceSlice | None:
    """Read a ResourceSlice. Returns None for another driver's, or one that has no single node."""
    spec = source.spec
    driver, pool = text(spec, "driver"), text(spec, "pool.name")
    if driver not in drivers or not text(spec, "nodeName"):
        return None
    devices = (
        # v1beta1 nests a device's fields under `basic`.
        _device(DeviceName(driver, pool, text(each, "name")), mapping(each, "basic") or each)
        for each in entries(spec, "devices")
    )
    return ResourceSlice(
        text(spec, "nodeName"),
        (driver, pool),
        optional_int(text(spec, "pool.generation")) or 0,
        tuple(devices),
        _counters(entries(spec, "sharedCounters"), "name"),
    )


def read_taints(sources: Iterable[Any]) -> tuple[DeviceTaint, ...]:
    """Read the taints that keep new claims off a device."""
    taints = (DeviceTaint(*(text(each, key) for key in DeviceTaint._fields)) for each in sources)
    return tuple(each for each in taints if each.effect in ("NoSchedule", "NoExecute"))


def read_capacities(quantities: Json) -> Amounts:
    """Read amounts by a capacity's name, which may be qualified by its driver."""
    return tuple(sorted((_bare(name), _amount(each)) for name, each in quantities.items()))


def _device(name: DeviceName, source: Any) -> SliceDevice:
    attributes = {
        _qualified(name.driver, key): _attribute(each)
        for key, each in mapping(source, "attributes").items()
    }
    own = {_bare(key): value for key, value in attributes.items()}
    is_gpu_driver = name.driver != COMPUTE_DOMAIN_DRIVER
    kind = str(own.get("type") or "gpu") if is_gpu_driver else ""
    model = str(own.get("productName", "")).replace(" ", "-")
    milli = MILLI if kind in _WHOLE else 0
    if kind == "mig":
        milli = profile_milli_gpus(str(own.get("profile")), model) or MILLI
    shared = {key: value for key, value in attributes.items() if _bare(key) not in _IDENTITIES}
    capacity = mapping(source, "capacity")
    is_shareable = is_true(dig(source, "allowMultipleAllocations"))
    sizes = {
        _qualified(name.driver, k): float(_amount(dig(v, "value"))) for k, v in capacity.items()
    }
    view = {
        "driver": name.driver,
        "attributes": _by_domain(shared),
        "capacity": _by_domain(sizes),
        "allowMultipleAllocations": is_shareable,
    }
    cel = msgspec.json.encode(view, order="sorted", enc_hook=str)
    device = Device(
        blake2b(cel, digest_size=8).hexdigest(),
        milli,
        0 if kind in _WHOLE else NO_CARD,
        tuple(sorted((key, str(value)) for key, value in shared.items())),
        tuple(_capacity(_bare(key), each) for key, each in sorted(capacity.items())),
        is_shareable,
        has_binding_conditions=bool(entries(source, "bindingConditions")),
    )
    return SliceDevice(
        name,
        intern(DeviceType(device, cel, model)),
        kind,
        str(own.get("uuid", "")),
        str(own.get("parentUUID", "")),
        str(own.get("pciBusID", "")),
        optional_int(own.get("numaNode")),
        intern(_counters(entries(source, "consumesCounters"), "counterSet")),
        read_taints(entries(source, "taints")),
    )


def _attribute(source: Any) -> Any:
    with suppress(ValueError):
        return read_version(text(source, "version"))
    return next(iter(source.values()), "") if isinstance(source, dict) else ""


def _capacity(name: str, source: Any) -> Capacity:
    value, policy = _amount(dig(source, "value")), mapping(source, "requestPolicy")
    limits = mapping(policy, "validRange")
    return Capacity(
        name,
        value,
        _amount(policy["default"]) if "default" in policy else value,
        _amount(limits.get("min")),
        _amount(limits.get("step")) or 1,
        _amount(limits["max"]) if "max" in limits else None,
        tuple(map(_amount, entries(policy, "validValues"))),
    )


def _counters(sets: list[Any], name_field: str) -> Amounts:
    return amounts(
        {
            f"{text(each, name_field)}/{name}": _amount(dig(counter, "value"))
            for each in sets
            for name, counter in mapping(each, "counters").items()
        }
    )


def _by_domain(values: Json) -> dict[str, Json]:
    nested: dict[str, Json] = {}
    for key, value in values.items():
        nested.setdefault(key.rpartition("/")[0], {})[_bare(key)] = value
    return nested


def _qualified(driver: str, name: object) -> str:
    return str(name) if "/" in str(name) else f"{driver}/{name}"


def _bare(name: object) -> str:
    return str(name).rpartition("/")[2]


def _amount(quantity: Any) -> int:
    with suppress(ValueError):
        return parse_quantity(str(quantity))
    return 0
