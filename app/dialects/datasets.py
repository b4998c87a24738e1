"""Read which datasets pods need and nodes store, from Berth's keys and Fluid's labels."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from app.dialects.decoding.objects import Metadata
from app.dialects.names import DATA
from extender.model.colocation import PodDataset
from extender.model.constraints import NodeConstraints

MAX_DATASETS = 16

_FLUID_CACHE = "fluid.io/s-"
_NAME = re.compile(r"""[^\s,"'[\]{}]{1,253}""")


def datasets_of(
    metadata: Metadata, constraints: NodeConstraints, errors: list[str]
) -> tuple[PodDataset, ...]:
    """Return the datasets that a pod names.

    A partition is named `dataset/partition`. A node that stores a dataset stores all its
    partitions.
    """
    if DATA not in metadata.annotations and DATA not in metadata.labels:
        return ()
    names = _names(metadata)
    if not 0 < len(names) <= MAX_DATASETS or not all(map(_NAME.fullmatch, names)):
        expected = (
            f"1 to {MAX_DATASETS} names such as imagenet or logs/2026-12, with commas between"
        )
        errors.append(f"{DATA} is {_text_in(metadata).strip(',')[:40]!r}; use {expected}")
        return ()
    affinity_keys = set(_keys_in(constraints))
    return tuple(
        PodDataset(name, tuple(_keys_of(name, metadata.namespace, affinity_keys))) for name in names
    )


def datasets_on_node(metadata: Metadata) -> tuple[str, ...]:
    """Return the names of a node's datasets, and its Fluid cache labels.

    A space goes before each label, so that it cannot equal a dataset's name.
    """
    caches = (f" {key}" for key in sorted(metadata.labels) if key.startswith(_FLUID_CACHE))
    return (*_names(metadata), *caches)


def _names(metadata: Metadata) -> list[str]:
    return sorted({each.strip().rstrip("/") for each in _text_in(metadata).split(",")} - {""})


def _text_in(metadata: Metadata) -> str:
    return f"{metadata.annotations.get(DATA, '')},{metadata.labels.get(DATA, '')}"


def _keys_of(name: str, namespace: str, affinity_keys: set[str]) -> Iterator[str]:
    """Yield the entries of `datasets_on_node` of which any one provides this dataset.

    Fluid's cache is left out if the pod's own affinity, which Fluid writes, already names it.
    """
    parts = name.split("/")
    yield from accumulate(parts, lambda whole, part: f"{whole}/{part}")
    if (label := f"{_FLUID_CACHE}{namespace or 'default'}-{parts[0]}") not in affinity_keys:
        yield f" {label}"


def _keys_in(constraints: NodeConstraints) -> Iterable[str]:
    terms = (*(constraints.required or ()), *(term for _, term in constraints.preferred))
    return [*dict(constraints.selector), *(each.key for t in terms for each in t.requirements)]
