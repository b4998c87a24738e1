"""Warnings about a Queue that is valid, but would probably not do what its author meant."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from extender.model.gpus import GpuKind
from extender.model.queue import MODEL_PREFIX, Queue
from extender.model.resources import MEMORY
from extender.model.text import closest_name

_LEAST_LIKELY_BYTES = 1_000_000
_NAMESPACE = re.compile(r"[a-z0-9*-]{1,63}")
_MAX_MISTAKES = _MODELS_SHOWN = 4


def mistakes_in_queue(
    queue: Queue, kinds: Iterable[GpuKind] | None, others: Collection[str]
) -> list[str]:
    """Return a message for each likely mistake, up to a few.

    `kinds` are the cluster's kinds of GPU, or None while those are not known. `others` are the
    names of all queues.
    """
    models = None if kinds is None else {each.model for each in kinds if each.model}
    return [*_in_parent(queue, others), *islice(_in_spec(queue, models), _MAX_MISTAKES)]


def _in_parent(queue: Queue, others: Collection[str]) -> Iterator[str]:
    """Check `spec.parent`. A missing parent that is like no other name may just come later."""
    if not queue.parent:
        return
    if queue.parent == queue.name:
        yield "spec.parent is the Queue itself; leave it out for a top-level Queue"
    elif queue.parent not in others and (
        meant := closest_name(queue.parent, {*others} - {queue.name})
    ):
        yield f"spec.parent is {queue.parent}, which does not exist; did you mean {meant}?"


def _in_spec(queue: Queue, models: Collection[str] | None) -> Iterator[str]:
    fields = {"quota": queue.quota, "limit": queue.limit, "limitPerUser": queue.limit_per_user}
    for field, amounts in fields.items():
        if 0 < (size := amounts.get(MEMORY, 0)) < _LEAST_LIKELY_BYTES:
            if size == 1:
                yield f"spec.{field} of memory is 1 byte; write Mi, as m is a thousandth"
            else:
                yield f"spec.{field} of memory is {size} bytes; add a unit, as in {size}Gi"
        named = (key.removeprefix(MODEL_PREFIX) for key in amounts if key.startswith(MODEL_PREFIX))
        for model in named:
            if models is not None and model not in models:
                cause = f"spec.{field} names the GPU model {model[:63]}, which no node has"
                yield f"{cause}; {_models_like(model, models)}"
    for entry in sorted(queue.namespaces.entries) if queue.namespaces else ():
        if not _NAMESPACE.fullmatch(entry):
            cause = f"spec.namespaces has {entry[:63]!r}, which matches no namespace"
            yield f"{cause}; list each name apart, in lower case, with * for any characters"


def _models_like(model: str, models: Collection[str]) -> str:
    alike = sorted(each for each in models if model.lower() in each.lower())
    if meant := alike or [*filter(None, [closest_name(model, models)])]:
        return f"use {' or '.join(meant[:_MODELS_SHOWN])}"
    return "a model is the value of a node's label nvidia.com/gpu.product"
