"""Smaller requests with which a job would fit."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from extender.diagnosis.funnel import Funnel, column_of
from extender.diagnosis.messages.words import amount_of, figure, gpus_of, is_in_bytes
from extender.diagnosis.result import Change
from extender.diagnosis.suggestions.what_if import WhatIf
from extender.model.gpus import MILLION
from extender.model.numa import ContainerRequest
from extender.model.pod import Pod, PodShape
from extender.model.resources import BATCH_CPU, BATCH_RESOURCES, CPU, GPU, MILLI, PODS, amounts
from extender.placement.planner import Planner
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import Preemptor

_MODEST = 0.75
"""A cut is modest if it leaves this fraction of the request."""
_LEAST_KEPT = 0.5
"""A job that is cut to less than this fraction of itself is no longer the same job."""
_USABLE_FRACTION = 0.9
"""The most of a node's CPU or memory that one pod can have, as DaemonSets take some."""
_MAX_STEPS = 256
"""A request is cut in at most so many steps, which bounds the search."""


class ReducedRequest(NamedTuple):
    """A cut in one resource, or in a GPU share."""

    what_if: WhatIf
    modest: bool
    """The pod keeps all of its GPUs, and most of the resource that is cut."""


def is_worth_suggesting(less: int, size: int) -> bool:
    """Say whether a cut of a request, or of a gang's size, leaves enough of it."""
    return less >= size * _LEAST_KEPT


def reduced_requests(
    planner: Planner, job: Preemptor, shortfall: Shortfall
) -> Iterator[ReducedRequest]:
    """Yield, for each resource, the largest request with which there would be room now.

    Only members of the shape that is short are cut, and the caller has yet to try the whole job.
    """
    placement_key, shape = shortfall.key, shortfall.key.shape
    rows = planner.eligible_rows(placement_key)
    topology = job.topology_request
    level = planner.domains_at(topology, topology.required)[rows] if topology else None

    def fits(smaller: PodShape) -> bool:
        places = planner.room(placement_key._replace(shape=smaller), rows).places
        room = places.sum() if level is None else np.bincount(level, places, 2)[1:].max()
        return bool(room >= job.count(placement_key))

    if share := shape.share:
        key, size = (
            ("mebibytes", share.mebibytes) if share.mebibytes else ("millionths", share.millionths)
        )
        cut = partial(_with_share, shape, key)
        if less := _largest(size, 256 if share.mebibytes else MILLION // 100, cut, fits):
            value = f"{less}Mi" if share.mebibytes else f"{less / MILLION:g}"
            words = f"ask for {gpus_of(cut(less))}"
            change = Change("smaller_share", words, value=value)
            yield _reduced(change, shape, cut(less), modest=False)
    for resource, size in (each for each in shape.requests if each[0] != PODS):
        cut = partial(_with_request, shape, resource)
        if less := _largest(size, _step_size(resource, size), cut, fits):
            modest = cut(less).milli == shape.milli and less >= size * _MODEST
            change = _request_less(resource, size, less, job.count(placement_key))
            yield _reduced(change, shape, cut(less), modest=modest)


def capped_to_largest_node(job: Preemptor, funnel: Funnel) -> Iterator[WhatIf]:
    """Yield a cut of each request that no empty node could meet. There may still be no room.

    Such a cut may be of any depth, as the job could never start without it.
    """
    table, shape = funnel.table, funnel.shape
    for resource, size in shape.requests:
        most = int(column_of(table, table.capacity, resource, funnel.rows).max(initial=0))
        if most >= size or resource in (PODS, *BATCH_RESOURCES) or (resource == GPU and not most):
            continue
        if resource == CPU or is_in_bytes(resource):
            most = int(most * _USABLE_FRACTION) // (unit := _step_size(resource, most)) * unit
        change = _request_less(resource, size, most, job.count(funnel.key))
        yield WhatIf(change, edit=partial(_capped, resource, most))


def _capped(resource: str, most: int, pod: Pod) -> Pod:
    fits = dict(pod.shape.requests).get(resource, 0) <= most
    return pod if fits else replace(pod, shape=_with_request(pod.shape, resource, most))


def _request_less(resource: str, size: int, less: int, pods: int) -> Change:
    words = f"request {amount_of(resource, less)} in place of {figure(resource, size)}"
    if not less:
        words = f"do without {resource}"
    elif pods > 1:
        words += " for each pod"
    return Change("request_less", words, (resource,), f"{less}m" if resource == CPU else str(less))


def _reduced(change: Change, old: PodShape, new: PodShape, *, modest: bool) -> ReducedRequest:
    def edit(pod: Pod) -> Pod:
        return replace(pod, shape=new) if pod.shape == old else pod

    return ReducedRequest(WhatIf(change, edit=edit), modest)


def _largest(
    size: int, unit: int, cut: Callable[[int], PodShape], fits: Callable[[PodShape], bool]
) -> int:
    """Return the largest whole number of steps below `size` that fits, as an amount.

    The result is 0 if none that is worth suggesting fits.
    """
    while size > unit * _MAX_STEPS:
        unit *= 2
    less = [each for each in range(unit, size, unit) if is_worth_suggesting(each, size)]
    if not less or not fits(cut(less[0])):
        return 0
    return less[bisect_left(less, True, 1, key=lambda amount: not fits(cut(amount))) - 1]


def _step_size(resource: str, size: int) -> int:
    if resource in (CPU, BATCH_CPU):
        return MILLI if size > 4 * MILLI else MILLI // 10
    return (1 << 30 if size > 4 << 30 else 64 << 20) if is_in_bytes(resource) else 1


def _with_share(shape: PodShape, key: str, amount: int) -> PodShape:
    return replace(shape, share=shape.share and replace(shape.share, **{key: amount}))


def _with_request(shape: PodShape, resource: str, amount: int) -> PodShape:
    containers = (
        ContainerRequest(
            amounts({k: min(v, amount) if k == resource else v for k, v in each.requests}),
            each.keeps_running,
        )
        for each in shape.containers
    )
    return replace(
        shape,
        requests=amounts(dict(shape.requests) | {resource: amount}),
        gpus_per_container=(amount,) if resource == GPU else shape.gpus_per_container,
        counted_gpus=tuple(
            d._replace(number=amount) if d.resource == resource else d
            for d in shape.counted_gpus
            if amount or d.resource != resource
        ),
        containers=tuple(containers),
    )
