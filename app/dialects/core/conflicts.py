"""Read what ties a pod to other pods: host ports, anti-affinity and external constraints."""

from app.dialects.decoding.interning import intern
from app.dialects.decoding.objects import LabelSelector, PodAffinityTerm, PodSpec
from extender.model.conflicts import ANY_ADDRESS, AntiAffinityTerm, HostPort
from extender.model.constraints import Requirement


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    """Return the host ports that the running pod uses: those of its containers and sidecars."""
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    ports = {
        HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
        for container in (*sidecars, *(spec.containers or ()))
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    }
    return tuple(sorted(ports))


def anti_affinity_terms(spec: PodSpec, namespace: str) -> tuple[AntiAffinityTerm, ...]:
    """Return the pod's required anti-affinity terms.

    The API server has already folded `matchLabelKeys` into each selector.
    """
    affinity = spec.affinity.pod_anti_affinity if spec.affinity else None
    return tuple(
        intern(
            AntiAffinityTerm(
                term.topology_key, requirements(term.label_selector), _scope(term, namespace)
            )
        )
        for term in (affinity.required if affinity else ())
        if term.label_selector is not None
    )


def requirements(selector: LabelSelector) -> tuple[Requirement, ...]:
    exact = (Requirement(k, "In", frozenset({v})) for k, v in selector.match_labels.items())
    rest = (Requirement(e.key, e.operator, frozenset(e.values)) for e in selector.match_expressions)
    return (*exact, *rest)


def _scope(term: PodAffinityTerm, own: str) -> tuple[str, ...] | None:
    """Return the namespaces that a term covers, or None for all.

    A selector of namespaces is not evaluated. Its effect shows in the nodes that kube-scheduler
    offers.
    """
    if term.namespace_selector is None:
        return term.namespaces or (own,)
    return term.namespaces if requirements(term.namespace_selector) else None


def has_external_constraints(spec: PodSpec) -> bool:
    """Say whether the pod has constraints that only kube-scheduler evaluates."""
    kinds = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return (
        bool(spec.resource_claims)
        or any(each.persistent_volume_claim for each in spec.volumes)
        or any(kind and kind.required for kind in kinds)
        or any(c.when_unsatisfiable != "ScheduleAnyway" for c in spec.topology_spread_constraints)
    )
