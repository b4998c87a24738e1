"""Give a pod that does not exist yet the priority that the API server will give it."""

from collections.abc import Iterable

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodSpec, PriorityClassObject
from app.dialects.decoding.values import is_true
from app.dialects.workloads.catalog import Workload


def apply_priority_class(spec: PodSpec, classes: Iterable[Workload]) -> bool:
    """Apply the class that the pod names, or else the default one. Say whether there is one."""
    name = spec.priority_class_name
    chosen = (
        c for c in classes if (c.ref.name == name if name else is_true(c.body.get("default")))
    )
    if found := next(chosen, None):
        spec.priority = salvage({"value": found.body["value"]}, PriorityClassObject)[0].value
        spec.preemption_policy = found.body.get("policy") or spec.preemption_policy
    return found is not None
