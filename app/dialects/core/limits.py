"""Limits on the parts of a pod that are checked against every node."""

from collections.abc import Iterator

from app.dialects.decoding.objects import LabelSelector, PodSpec
from extender.model.constraints import NodeConstraints
from extender.model.pod import PodShape

MAX_CONTAINERS = 256
MAX_RESOURCES = 32
MAX_HOST_PORTS = 1024
MAX_EXPRESSIONS = 256
MAX_CLAIMS = 256

_UNSATISFIABLE = NodeConstraints(required=())


def exceeded_limits(spec: PodSpec, shape: PodShape) -> Iterator[str]:
    """Yield a message for each limit that a pod exceeds."""
    containers = len(spec.containers or ()) + len(spec.init_containers)
    # Every pod also requests one of its node's `pods`.
    resources = len(shape.requests) - 1
    if containers > MAX_CONTAINERS:
        yield _message(containers, "containers", MAX_CONTAINERS)
    if resources > MAX_RESOURCES:
        yield _message(resources, "different resources", MAX_RESOURCES)
    if len(shape.ports) > MAX_HOST_PORTS:
        yield _message(len(shape.ports), "host ports", MAX_HOST_PORTS)
    if (
        claims := sum(bool(v.persistent_volume_claim or v.ephemeral) for v in spec.volumes)
    ) > MAX_CLAIMS:
        yield _message(claims, "PersistentVolumeClaims", MAX_CLAIMS)
    if shape.constraints is _UNSATISFIABLE:
        what = "entries in nodeSelector, affinity, spread and tolerations"
        yield _message(_expressions(spec), what, MAX_EXPRESSIONS)


def constraints_within_limit(spec: PodSpec, constraints: NodeConstraints) -> NodeConstraints:
    """Return the constraints or, past the limit, ones that no node meets.

    Such a pod is then neither placed nor moved.
    """
    return _UNSATISFIABLE if has_too_many_terms(spec) else constraints


def has_too_many_terms(spec: PodSpec) -> bool:
    return _expressions(spec) > MAX_EXPRESSIONS


def _message(number: int, what: str, limit: int) -> str:
    return f"the pod has {number} {what}; the limit is {limit}"


def _expressions(spec: PodSpec) -> int:
    """Count the pod's constraints. A list of values counts once, and so does an empty term."""
    number = len(spec.node_selector) + len(spec.tolerations)
    number += sum(_size(each.label_selector) for each in spec.topology_spread_constraints)
    if spec.affinity is None:
        return number
    if nodes := spec.affinity.node_affinity:
        terms = [each.preference for each in nodes.preferred]
        if nodes.required:
            terms += nodes.required.node_selector_terms or ()
        number += sum(len(term.match_expressions) + len(term.match_fields) or 1 for term in terms)
    for pods in filter(None, (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)):
        for each in (*pods.required, *(one.pod_affinity_term for one in pods.preferred)):
            number += _size(each.label_selector) + _size(each.namespace_selector) - 1
    return number


def _size(selector: LabelSelector | None) -> int:
    return (len(selector.match_labels) + len(selector.match_expressions) if selector else 0) or 1
