"""Pods, nodes and Queues as the fault run's rules read them, with none of Berth's code."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

ONE_GPU = 1000
"""GPUs are counted in thousandths."""
GPU = "nvidia.com/gpu"

Objects = Iterable[dict[str, Any]]

_ZONE = "topology.kubernetes.io/zone"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Node(NamedTuple):
    gpus: int
    zone: str


class Pod:
    """A pod of the fault run.

    Its affinity and its spread are to its own job, by zone. Its anti-affinity is by host. Its claim
    is named after the zone of its volume.
    """

    def __init__(self, source: dict[str, Any]) -> None:
        metadata, spec = source["metadata"], source["spec"]
        self.labels, notes = metadata.get("labels", {}), metadata.get("annotations", {})
        self.name, self.node = metadata["name"], spec.get("nodeName", "")
        self.queue = self.labels.get("berth.dev/queue", "")
        self.is_holder_pod = "berth.dev/holder" in self.labels
        self.job = notes.get("berth.dev/gang", self.name)
        self.minimum = int(notes.get("berth.dev/gang-size", 1))
        limits = (each["resources"].get("limits", {}) for each in spec["containers"])
        self.whole = sum(int(each.get(GPU, 0)) for each in limits)
        self.share = round(float(notes.get("gpu-fraction", 0)) * ONE_GPU)
        self.cost = self.whole * ONE_GPU + self.share
        self.gpu = notes.get("berth.dev/gpus")
        self.holder_pod = notes.get("berth.dev/gpu-holders", "")
        self.given = set(filter(None, notes.get("lab.berth.dev/gpus", "").split(",")))
        self.is_bare = "ownerReferences" not in metadata
        self.gated, self.leaving = "schedulingGates" in spec, "deletionTimestamp" in metadata
        self.ended = source["status"]["phase"] in ("Succeeded", "Failed")
        self.was_refused = self.ended and source["status"].get("reason")
        claims = (each.get("persistentVolumeClaim") for each in spec.get("volumes", ()))
        self.volume_zone = next((each["claimName"] for each in claims if each), "")
        affinity = spec.get("affinity", {})
        self.in_one_zone = "podAffinity" in affinity
        self.spreads = "topologySpreadConstraints" in spec
        terms = affinity.get("podAntiAffinity", {}).get(_REQUIRED, ())
        self._avoided = [each["labelSelector"]["matchLabels"] for each in terms]

    @property
    def has_constraints(self) -> bool:
        return bool(self.volume_zone or self.in_one_zone or self.spreads or self._avoided)

    def avoids(self, other: "Pod") -> bool:
        """Say whether this pod's anti-affinity matches the other."""
        return any(each.items() <= other.labels.items() for each in self._avoided)


def nodes_by_name(nodes: Objects) -> dict[str, Node]:
    return {
        each["metadata"]["name"]: Node(
            int(each["status"]["allocatable"][GPU]), each["metadata"]["labels"].get(_ZONE, "")
        )
        for each in nodes
    }


def queues_by_name(queues: Objects) -> dict[str, dict[str, Any]]:
    return {each["metadata"]["name"]: each["spec"] for each in queues}


def line_of(queue: str, queues: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    """Yield a Queue and its ancestors."""
    while queue:
        yield queue
        queue = queues[queue].get("parent", "")
