"""Read Kueue's pod groups, its Topology, and the annotations of its topology-aware scheduling."""

from app.dialects.decoding.values import is_true, text
from app.dialects.workloads.catalog import GroupKind, OwnerLookup
from app.dialects.workloads.membership import (
    GivesWay,
    MembershipSpec,
    flat_gang,
    network_levels,
    pod_count,
    with_name,
)
from app.dialects.workloads.pod_facts import PodFacts
from extender.model.gang import TopologyRequest

TOPOLOGY = GroupKind("kueue.x-k8s.io", "Topology")

POD_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
INDEX_LABEL = "kueue.x-k8s.io/pod-index-label"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
_TOTAL = "kueue.x-k8s.io/pod-group-total-count"
_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
_SLICE_REQUIRED = "kueue.x-k8s.io/podset-slice-required-topology"


def read_pod_group(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    name = pod.labels.get(GROUP_NAME) or pod.annotations.get(GROUP_NAME)
    if not name:
        return None
    gang_spec = flat_gang(pod_count(pod.annotations.get(_TOTAL), f"annotation {_TOTAL}"))
    # Kueue groups the pods of a StatefulSet itself. If they come one by one, it says so.
    if is_true(pod.annotations.get("kueue.x-k8s.io/pod-group-fast-admission")):
        gang_spec = flat_gang(1)
    gang_spec.role = pod.annotations.get("kueue.x-k8s.io/role-hash", "")
    gang_spec.gives_way = GivesWay.TO_STAGES
    return with_name("kueue", pod.namespace, name, gang_spec)


def requires_topology(pod: PodFacts) -> bool:
    return _REQUIRED in pod.annotations or _SLICE_REQUIRED in pod.annotations


def is_unconstrained(pod: PodFacts) -> bool:
    return is_true(pod.annotations.get("kueue.x-k8s.io/podset-unconstrained-topology"))


def pod_set_topology(lookup: OwnerLookup, pod: PodFacts, role: str) -> TopologyRequest | None:
    """Read the topology request of the pod's role. Pod sets with one group name share a domain."""
    group = pod.annotations.get("kueue.x-k8s.io/podset-group-name")
    scope = f"pod sets {group}" if group else f"pod set {role}"
    required, preferred = (pod.annotations.get(key, "").strip() for key in (_REQUIRED, _PREFERRED))
    return _topology_request(lookup, scope, required, preferred)


def slice_topology(lookup: OwnerLookup, pod: PodFacts) -> TopologyRequest | None:
    return _topology_request(lookup, "slice", pod.annotations.get(_SLICE_REQUIRED, "").strip(), "")


def _topology_request(
    lookup: OwnerLookup, scope: str, required: str, preferred: str
) -> TopologyRequest | None:
    """Build a request with the levels of the first Topology that has both of these.

    Kueue finds the Topology through a ResourceFlavor, which Berth does not read.
    """
    if not (required or preferred):
        return None
    for topology in lookup.all_of(TOPOLOGY):
        listed = network_levels(topology.body, "spec.levels", topology)
        levels = tuple(text(each, "nodeLabel") for each in listed)
        if {required, preferred} <= {"", *levels}:
            return TopologyRequest(scope, required, preferred, levels)
    return TopologyRequest(scope, required, preferred)
