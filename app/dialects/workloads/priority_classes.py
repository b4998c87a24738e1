"""Read PriorityClasses, and apply one to a pod that does not exist yet as the API server will."""

from collections.abc import Iterable

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodSpec, PriorityClassObject
from app.dialects.decoding.values import is_true
from app.dialects.workloads.catalog import GroupKind, OwnerLookup, Workload

PRIORITY_CLASS = GroupKind("scheduling.k8s.io", "PriorityClass")
HIGHEST_USER_PRIORITY = 1_000_000_000
"""Only Kubernetes' own classes, `system-cluster-critical` and `system-node-critical`, are above."""


def class_values(lookup: OwnerLookup) -> dict[str, int]:
    """Return the value of each class by its name, but for Kubernetes' own."""
    values = {each.ref.name: each.cached(_value_of) for each in lookup.all_of(PRIORITY_CLASS)}
    return {k: v for k, v in values.items() if v is not None and v <= HIGHEST_USER_PRIORITY}


def apply_priority_class(spec: PodSpec, classes: Iterable[Workload]) -> bool:
    """Apply the class that the pod names, or else the default one. Say whether there is one."""
    name = spec.priority_class_name
    chosen = (
        c for c in classes if (c.ref.name == name if name else is_true(c.body.get("default")))
    )
    if found := next(chosen, None):
        spec.priority = _value_of(found)
        spec.preemption_policy = found.body.get("policy") or spec.preemption_policy
    return found is not None


def _value_of(priority_class: Workload) -> int | None:
    return salvage({"value": priority_class.body["value"]}, PriorityClassObject)[0].value
