"""The largest requests with which a job would fit as the cluster is."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from extender.diagnosis.findings import Change
from extender.diagnosis.funnel import Funnel, column_of
from extender.diagnosis.suppositions import Supposition
from extender.diagnosis.words import amount_of, figure, gpus_of, is_in_bytes
from extender.eviction.jobs import Job
from extender.model.gpus import MILLION
from extender.model.numa import Step
from extender.model.pod import Demand, Pod
from extender.model.resources import BATCH_CPU, BATCH_RESOURCES, CPU, GPU, MILLI, PODS, amounts
from extender.placement.planner import Planner
from extender.placement.shortfall import Shortfall

_MODEST = 0.75
_OF_A_NODE = 0.9
"""Of its CPU or memory, one pod cannot have all: DaemonSets take some."""
_FINEST = 256
"""A request is cut in steps of at least one part in so many, which bounds the search."""


class Trim(NamedTuple):
    supposition: Supposition
    modest: bool
    """It keeps its GPUs, and most of the rest."""


def trims(planner: Planner, job: Job, shortfall: Shortfall) -> Iterator[Trim]:
    """Each is for the members of the shape that is short, and has yet to be tried."""
    shape, demand = shortfall.shape, shortfall.shape.demand
    rows = planner.eligible_rows(shape)
    level = planner.domains_at(job.scope, job.scope.required)[rows] if job.scope else None

    def fits(smaller: Demand) -> bool:
        places = planner.room(shape._replace(demand=smaller), rows)
        room = places.sum() if level is None else np.bincount(level, places, 2)[1:].max()
        return bool(room >= job.count(shape))

    if share := demand.share:
        key, size = (
            ("mebibytes", share.mebibytes) if share.mebibytes else ("millionths", share.millionths)
        )
        cut = partial(_with_share, demand, key)
        if less := _largest(size, 256 if share.mebibytes else MILLION // 100, cut, fits):
            value = f"{less}Mi" if share.mebibytes else f"{less / MILLION:g}"
            words = f"ask for {gpus_of(cut(less))}"
            yield _trim(Change("smaller_share", words, value=value), demand, cut(less), False)
    for resource, size in (each for each in demand.requests if each[0] != PODS):
        cut = partial(_with_request, demand, resource)
        if less := _largest(size, _unit(resource, size), cut, fits):
            modest = cut(less).milli == demand.milli and less >= size * _MODEST
            change = _request_less(resource, size, less, job.count(shape))
            yield _trim(change, demand, cut(less), modest)


def to_size(job: Job, funnel: Funnel) -> Iterator[Supposition]:
    """Cut each request that no node could meet even when empty. Room is then still to be made."""
    table, demand = funnel.table, funnel.demand
    for resource, size in demand.requests:
        most = int(column_of(table, table.capacity, resource, funnel.rows).max(initial=0))
        if most >= size or resource in (PODS, *BATCH_RESOURCES) or (resource == GPU and not most):
            continue
        if resource == CPU or is_in_bytes(resource):
            most = int(most * _OF_A_NODE) // (unit := _unit(resource, most)) * unit
        change = _request_less(resource, size, most, job.count(funnel.shape))
        yield Supposition(change, edit=partial(_capped, resource, most))


def _capped(resource: str, most: int, pod: Pod) -> Pod:
    fits = dict(pod.demand.requests).get(resource, 0) <= most
    return pod if fits else replace(pod, demand=_with_request(pod.demand, resource, most))


def _request_less(resource: str, size: int, less: int, pods: int) -> Change:
    words = f"request {amount_of(resource, less)} in place of {figure(resource, size)}"
    words = words + " for each pod" * (pods > 1) if less else f"do without {resource}"
    return Change("request_less", words, (resource,), f"{less}m" if resource == CPU else str(less))


def _trim(change: Change, old: Demand, new: Demand, modest: bool) -> Trim:
    def edit(pod: Pod) -> Pod:
        return replace(pod, demand=new) if pod.demand == old else pod

    return Trim(Supposition(change, edit=edit), modest)


def _largest(
    size: int, unit: int, cut: Callable[[int], Demand], fits: Callable[[Demand], bool]
) -> int:
    while size > unit * _FINEST:
        unit *= 2
    less = range(unit, size, unit)
    if not less or not fits(cut(less[0])):
        return 0
    return less[bisect_left(less, True, 1, key=lambda amount: not fits(cut(amount))) - 1]


def _unit(resource: str, size: int) -> int:
    if resource in (CPU, BATCH_CPU):
        return MILLI if size > 4 * MILLI else MILLI // 10
    return (1 << 30 if size > 4 << 30 else 64 << 20) if is_in_bytes(resource) else 1


def _with_share(demand: Demand, key: str, amount: int) -> Demand:
    return replace(demand, share=demand.share and replace(demand.share, **{key: amount}))


def _with_request(demand: Demand, resource: str, amount: int) -> Demand:
    steps = (
        Step(
            amounts({k: min(v, amount) if k == resource else v for k, v in each.requests}),
            each.stays,
        )
        for each in demand.steps
    )
    return replace(
        demand,
        requests=amounts(dict(demand.requests) | {resource: amount}),
        gpu_steps=(amount,) if resource == GPU else demand.gpu_steps,
        devices=tuple(
            d._replace(number=amount) if d.resource == resource else d
            for d in demand.devices
            if amount or d.resource != resource
        ),
        steps=tuple(steps),
    )
