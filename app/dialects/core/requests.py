"""Add up what a pod requests, as kube-scheduler and kubelet do."""

from collections.abc import Iterable
from typing import NamedTuple

from app.dialects.decoding.interning import Memo
from app.dialects.decoding.objects import (
    Container,
    ContainerStatus,
    PodObject,
    PodObjectStatus,
    PodSpec,
    Quantities,
    ResourceRequirements,
)
from app.dialects.decoding.quantity import MAX_AMOUNT, parse_quantity
from app.dialects.names import GPU_RESOURCE, UNCOUNTED_RESOURCES
from app.errors import UserError
from extender.model.numa import ContainerRequest
from extender.model.resources import CPU, GPU, MEMORY, MILLI, PODS, amounts

Totals = dict[str, int]


class PodRequests(NamedTuple):
    """A pod's total requests, and the order in which its containers take devices."""

    totals: Totals
    gpu_steps: tuple[int, ...]
    """How many new GPUs each container takes in turn."""
    steps: tuple[ContainerRequest, ...]


_REQUESTS: Memo[tuple[PodRequests, list[str]]] = Memo()


def uncounted_resources(ignored: Iterable[str]) -> list[str]:
    """Return what neither Berth nor kube-scheduler counts, given `ignoredResources`."""
    uncounted = list(dict.fromkeys((*UNCOUNTED_RESOURCES, *ignored)))
    for name in (GPU_RESOURCE, CPU, MEMORY, PODS):
        if name in uncounted:
            raise UserError(f"ignoredResources has {name}; nodes would be overbooked")
    return uncounted


def read_amounts(quantities: Quantities, errors: list[str]) -> Totals:
    """Convert the quantities that are valid, and add a line to `errors` for each of the rest."""
    totals = {}
    for name, quantity in quantities.items():
        try:
            if name in ("", GPU):
                raise ValueError(f"no such resource; GPUs are {GPU_RESOURCE}")
            if name != GPU_RESOURCE:
                totals[name] = parse_quantity(quantity, milli=name == CPU)
                continue
            totals[GPU] = parse_quantity(quantity)
            if totals[GPU] * 1000 != parse_quantity(quantity, milli=True):
                raise ValueError(f"{quantity!r} is not a whole number of GPUs")
        except ValueError as error:
            errors.append(f"resource {name}: {error}")
    return totals


def pod_requests(pod: PodObject, errors: list[str]) -> PodRequests:
    spec, status = pod.spec, pod.status
    statuses = status.container_statuses + status.init_container_statuses
    infeasible = any(
        each.type == "PodResizePending" and each.reason == "Infeasible"
        for each in status.conditions
    )
    parts = (
        [(each.name, each.resources) for each in spec.containers or ()],
        [(each.name, each.resources, each.restart_policy) for each in spec.init_containers],
        [(each.name, each.resources, each.allocated_resources) for each in statuses],
        (spec.resources, spec.overhead, infeasible),
        spec.resources and (status.resources, status.allocated_resources),
    )
    requests, found = _REQUESTS.get(parts, lambda: _requests(pod, statuses, infeasible))
    errors += found
    return PodRequests(dict(requests.totals), requests.gpu_steps, requests.steps)


def _requests(
    pod: PodObject, seen: Iterable[ContainerStatus], infeasible: bool
) -> tuple[PodRequests, list[str]]:
    """Return a pod's requests, and the errors in them.

    Containers and sidecars run together. An init container runs beside only the sidecars declared
    before it, and later containers reuse its GPUs.
    """
    spec, statuses, errors = pod.spec, {each.name: each for each in seen}, list[str]()
    running: Totals = {}
    peak: Totals = {}
    steps: list[int] = []
    pinnable, guaranteed = [], _is_guaranteed(spec)
    for container, stays in _in_starting_order(pod):
        resized = statuses.get(container.name) if stays else None
        own = _container_requests(container, resized, infeasible, errors)
        if own_pinnable := {k: v for k, v in own.items() if _may_be_pinned(k, v, guaranteed)}:
            pinnable.append(ContainerRequest(amounts(own_pinnable), stays))
        gpus = peak.get(GPU, 0)
        _start(own, running, peak, stays=stays)
        if more := peak.get(GPU, 0) - gpus:
            steps.append(more)
    if spec.resources:
        asked = _pod_level(spec.resources, peak, errors)
        effective = _during_resize(asked, pod.status, infeasible, errors)
        peak |= {name: effective[name] for name in asked}
    totals = _sum(peak, read_amounts(spec.overhead, errors)) | {PODS: 1}
    if (more := totals.get(GPU, 0) - sum(steps)) > 0:
        steps.append(more)
    return PodRequests(totals, tuple(steps), tuple(pinnable)), errors


def pod_limits(pod: PodObject) -> Totals:
    """Return the limits of the resources that every container has one for."""
    running: Totals = {}
    peak: Totals = {}
    limited = []
    for container, stays in _in_starting_order(pod):
        own = read_amounts(container.resources.limits, []) if container.resources else {}
        limited.append({name for name, amount in own.items() if amount})
        _start(own, running, peak, stays=stays)
    return {name: amount for name, amount in peak.items() if all(name in each for each in limited)}


def _start(own: Totals, running: Totals, peak: Totals, *, stays: bool) -> None:
    """Add one container to the totals, in place."""
    for name, amount in own.items():
        together = min(running.get(name, 0) + amount, MAX_AMOUNT)
        peak[name] = max(peak.get(name, 0), together)
        if stays:
            running[name] = together


def _is_guaranteed(spec: PodSpec) -> bool:
    """Say whether kubelet may pin the pod's CPU and memory.

    That takes the Guaranteed QoS class, and no pod-level resources.
    """
    for container in (*spec.init_containers, *(spec.containers or ())):
        resources = container.resources
        if resources is None or not resources.limits.keys() >= {CPU, MEMORY}:
            return False
        limits, asked = (read_amounts(each, []) for each in (resources.limits, resources.requests))
        if any(asked.get(name, limits.get(name)) != limits.get(name) for name in (CPU, MEMORY)):
            return False
    return not (spec.resources and (spec.resources.requests or spec.resources.limits))


def _may_be_pinned(name: str, amount: int, guaranteed: bool) -> bool:
    if name == GPU or "/" in name:
        return amount > 0 and name not in UNCOUNTED_RESOURCES
    if name == CPU:
        return guaranteed and amount % MILLI == 0
    return guaranteed and (name == MEMORY or name.startswith("hugepages-"))


def _in_starting_order(pod: PodObject) -> Iterable[tuple[Container, bool]]:
    for container in pod.spec.init_containers:
        yield container, container.restart_policy == "Always"
    for container in pod.spec.containers or ():
        yield container, True


def _container_requests(
    container: Container, status: ContainerStatus | None, infeasible: bool, errors: list[str]
) -> Totals:
    """Return one container's requests. A limit with no request is the request."""
    resources = container.resources
    asked = read_amounts(resources.limits | resources.requests, errors) if resources else {}
    return _during_resize(asked, status, infeasible, errors)


def _during_resize(
    asked: Totals,
    status: ContainerStatus | PodObjectStatus | None,
    infeasible: bool,
    errors: list[str],
) -> Totals:
    """Return the larger of what is asked for and what is granted, or the latter if that stays."""
    if status is None or status.resources is None:
        return asked
    granted = _max(
        read_amounts(status.resources.requests, errors),
        read_amounts(status.allocated_resources, errors),
    )
    return asked | granted if infeasible else _max(asked, granted)


def _pod_level(resources: ResourceRequirements, containers: Totals, errors: list[str]) -> Totals:
    """Return the pod-level requests, which replace the containers' total where that is allowed."""
    defaulted = {name: limit for name, limit in resources.limits.items() if name not in containers}
    return {
        name: amount
        for name, amount in read_amounts(defaulted | resources.requests, errors).items()
        if name in (CPU, MEMORY) or name.startswith("hugepages-")
    }


def _sum(first: Totals, second: Totals) -> Totals:
    return first | {
        name: min(first.get(name, 0) + amount, MAX_AMOUNT) for name, amount in second.items()
    }


def _max(first: Totals, second: Totals) -> Totals:
    return first | {name: amount for name, amount in second.items() if amount > first.get(name, -1)}
