"""Read a node's NUMA zones from a NodeResourceTopology of topology.node.k8s.io."""

import re
from typing import Any

from app.dialects.core.requests import read_amounts
from app.dialects.decoding.objects import NodeResourceTopologyObject
from app.dialects.decoding.values import dig, entries, text
from extender.model.numa import MAX_ZONES, NumaZones, TopologyManagerPolicy, ZoneAmounts
from extender.model.resources import CPU

API = "topology.node.k8s.io/v1alpha2"

_OLD_POLICIES = {
    "SingleNUMANode": TopologyManagerPolicy.SINGLE,
    "Restricted": TopologyManagerPolicy.RESTRICTED,
    "BestEffort": TopologyManagerPolicy.BEST_EFFORT,
}


def read_zones(source: NodeResourceTopologyObject) -> tuple[NumaZones, ZoneAmounts] | None:
    """Return the zones and what is free in them, or None if it has none. Raises `ValueError`."""
    zones = [each for each in source.zones if text(each, "type").lower() in ("node", "")]
    zones.sort(key=lambda zone: (len(text(zone, "name")), text(zone, "name")))
    if not zones:
        return None
    if len(zones) > MAX_ZONES:
        raise ValueError(f"it has {len(zones)} zones, and the limit is {MAX_ZONES}")
    capacity = [_amounts(zone, "capacity", "allocatable", "available") for zone in zones]
    allocatable = [_amounts(zone, "allocatable", "capacity", "available") for zone in zones]
    available = [_amounts(zone, "available", "allocatable", "capacity") for zone in zones]
    # What kubelet does not pin is listed with nothing allocatable, if at all.
    pinned = tuple(sorted({name for zone in allocatable for name in zone if zone[name]}))

    def grid(by_zone: list[dict[str, int]]) -> ZoneAmounts:
        return tuple(tuple(zone.get(name, 0) for zone in by_zone) for name in pinned)

    cpu = tuple(zone.get(CPU, 0) for zone in capacity)
    return NumaZones(cpu, *_policy(source), pinned, grid(capacity), grid(allocatable)), grid(
        available
    )


def _amounts(zone: Any, *fields: str) -> dict[str, int]:
    quantities: dict[str, Any] = {}
    for each in entries(zone, "resources"):
        given = (text(each, field) for field in fields if dig(each, field) is not None)
        quantities[text(each, "name")] = next(given, 0)
    errors: list[str] = []
    amounts = read_amounts(quantities, errors)
    if errors:
        raise ValueError(f"zone {text(zone, 'name')}: {errors[0]}")
    return amounts


def _policy(source: NodeResourceTopologyObject) -> tuple[TopologyManagerPolicy, bool]:
    """Return the Topology Manager's policy, and whether its scope is the pod.

    The attributes supersede `topologyPolicies`.
    """
    attributes = {text(each, "name"): text(each, "value") for each in source.attributes}
    if name := attributes.get("topologyManagerPolicy"):
        if name.lower() not in list(TopologyManagerPolicy):
            raise ValueError(
                f"topologyManagerPolicy is {name[:40]!r}; use {', '.join(TopologyManagerPolicy)}"
            )
        return TopologyManagerPolicy(name.lower()), attributes.get(
            "topologyManagerScope", ""
        ).lower() == "pod"
    old = next(iter(source.topology_policies), "")
    policy = _OLD_POLICIES.get(re.sub("(Container|Pod)Level$", "", old), TopologyManagerPolicy.NONE)
    return policy, old.endswith("PodLevel")
