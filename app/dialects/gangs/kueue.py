"""Kueue's pod groups, its Topology, and the annotations of its topology-aware scheduling."""

from app.dialects.gangs.catalog import Inquiry, Kind
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.layout import Layout, flat, named
from app.dialects.gangs.values import count, is_true, network_levels, text
from extender.model.gang import Locality

TOPOLOGY = Kind("kueue.x-k8s.io", "Topology")

POD_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
INDEX_LABEL = "kueue.x-k8s.io/pod-index-label"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
_TOTAL = "kueue.x-k8s.io/pod-group-total-count"
_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
_SLICE_REQUIRED = "kueue.x-k8s.io/podset-slice-required-topology"


def read_pod_group(inquiry: Inquiry, pod: Clues) -> Layout | None:
    name = pod.labels.get(GROUP_NAME) or pod.annotations.get(GROUP_NAME)
    if not name:
        return None
    layout = flat(count(pod.annotations.get(_TOTAL), f"annotation {_TOTAL}"))
    # Kueue groups the pods of a StatefulSet itself. If they come one by one, it says so.
    if is_true(pod.annotations.get("kueue.x-k8s.io/pod-group-fast-admission")):
        layout = flat(1)
    layout.role = pod.annotations.get("kueue.x-k8s.io/role-hash", "")
    return named("kueue", pod.namespace, name, layout)


def confines(pod: Clues) -> bool:
    return _REQUIRED in pod.annotations or _SLICE_REQUIRED in pod.annotations


def is_unconstrained(pod: Clues) -> bool:
    return is_true(pod.annotations.get("kueue.x-k8s.io/podset-unconstrained-topology"))


def pod_set_locality(inquiry: Inquiry, pod: Clues, role: str) -> Locality | None:
    """A role is a pod set. Those with the same group name share one domain."""
    group = pod.annotations.get("kueue.x-k8s.io/podset-group-name")
    scope = f"pod sets {group}" if group else f"pod set {role}"
    required, preferred = (pod.annotations.get(key, "").strip() for key in (_REQUIRED, _PREFERRED))
    return _locality(inquiry, scope, required, preferred)


def slice_locality(inquiry: Inquiry, pod: Clues) -> Locality | None:
    return _locality(inquiry, "slice", pod.annotations.get(_SLICE_REQUIRED, "").strip(), "")


def _locality(inquiry: Inquiry, scope: str, required: str, preferred: str) -> Locality | None:
    """Kueue finds the Topology through a flavour. Berth takes the first that has the levels."""
    if not (required or preferred):
        return None
    for topology in inquiry.every(TOPOLOGY):
        listed = network_levels(topology.body, "spec.levels", topology)
        levels = tuple(text(each, "nodeLabel") for each in listed)
        if {required, preferred} <= {"", *levels}:
            return Locality(scope, required, preferred, levels)
    return Locality(scope, required, preferred)
