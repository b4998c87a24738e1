"""Read a core/v1 ResourceQuota, and the scopes that a pod is in."""

import re
from collections.abc import Container

from app.dialects.core.requests import read_amounts
from app.dialects.decoding.objects import (
    PodAffinity,
    PodSpec,
    ResourceQuotaObject,
    ResourceQuotaSpec,
)
from app.dialects.decoding.values import entries, text
from extender.model.caches import bounded_cache
from extender.model.constraints import Requirement
from extender.model.resource_quota import QuotaItem, QuotaScopes, ResourceQuota
from extender.model.resources import CPU, MEMORY

_PREFIX = re.compile(r"^(requests\.|limits\.|count/)")


def read_resource_quota(source: ResourceQuotaObject) -> ResourceQuota:
    """Read what the API server enforces. A pod's request stands in for its limit."""
    metadata, hard, used, items = source.metadata, source.status.hard, source.status.used, []
    for key in sorted(hard.keys() & used.keys()):
        name = _PREFIX.sub("", key)
        taken = read_amounts({name: used[key]}, [])
        for resource, most in read_amounts({name: hard[key]}, []).items():
            figures = f"{used[key]} of {hard[key]} used"
            amount = taken.get(resource, 0)
            items.append(QuotaItem(key, resource, amount, most - amount, figures))
    namespace = metadata.namespace or "default"
    uid = metadata.uid or f"{namespace}/{metadata.name}"
    return ResourceQuota(uid, namespace, metadata.name, tuple(items), _scopes(source.spec))


def quota_scopes_of(spec: PodSpec, requested: Container[str]) -> QuotaScopes:
    affinity = spec.affinity
    affinities = (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ()
    return _scopes_of(
        spec.priority_class_name,
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating",
        "NotBestEffort" if CPU in requested or MEMORY in requested else "BestEffort",
        "CrossNamespacePodAffinity" if any(map(_crosses_namespaces, affinities)) else "",
    )


@bounded_cache(256)
def _scopes_of(priority_class: str, *names: str) -> QuotaScopes:
    scopes = tuple((name, "") for name in names if name)
    return (*scopes, ("PriorityClass", priority_class)) if priority_class else scopes


def _crosses_namespaces(affinity: PodAffinity | None) -> bool:
    if affinity is None:
        return False
    terms = (*affinity.required, *(each.pod_affinity_term for each in affinity.preferred))
    return any(each.namespaces or each.namespace_selector is not None for each in terms)


def _scopes(spec: ResourceQuotaSpec) -> tuple[Requirement, ...]:
    selected = (
        Requirement(
            text(e, "scopeName"), text(e, "operator"), frozenset(map(str, entries(e, "values")))
        )
        for e in entries(spec.scope_selector, "matchExpressions")
    )
    return (*(Requirement(name, "Exists") for name in spec.scopes), *selected)
