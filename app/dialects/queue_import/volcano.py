"""Make a Queue of each of Volcano's, with the same name."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from app.dialects.decoding.values import Json, text
from app.dialects.queue_import.drafts import EVERY_NAMESPACE, Amounts, Draft
from app.dialects.queue_import.sources import Fields, Quantity, Source, by_name, read_source
from app.dialects.queue_import.tree import parents_first
from app.dialects.queues import resource_name
from extender.model.resources import GPU

GROUP, KIND = "scheduling.volcano.sh", "Queue"

_ROOT = "root"
_DEFAULT_PRIORITY, _MAX_PRIORITY = 100, (1 << 31) - 1
"""Of Berth's Queue. Volcano's default is 0."""
_HIERARCHY = "volcano.sh/hierarchy"


class _Guarantee(Fields):
    resource: dict[str, Quantity] = field(default_factory=dict)


class _Spec(Fields):
    parent: str = ""
    weight: Annotated[int, Meta(ge=0)] = 1
    priority: Annotated[int, Meta(ge=0, le=_MAX_PRIORITY)] = 0
    deserved: dict[str, Quantity] = field(default_factory=dict)
    guarantee: _Guarantee | None = None
    capability: dict[str, Quantity] = field(default_factory=dict)
    reclaimable: bool = True
    dequeue_strategy: Literal["traverse", "fifo"] = "traverse"
    affinity: dict[str, Any] = field(default_factory=dict)
    extend_clusters: tuple[Any, ...] = ()
    type: str = ""


def import_volcano(items: list[Json]) -> tuple[list[Draft], list[Source[Any]]]:
    """Return the Queues for Volcano's, and those with their notes."""
    sources = by_name([read_source(KIND, each, _Spec) for each in items])
    drafts = {name: _draft(each) for name, each in sources.items()}
    if (root := drafts.get(_ROOT)) and not (root.limit or root.namespaces == ()):
        root.source.note("", "is left out, as it limits nothing: its children are top-level")
        del drafts[_ROOT]
    elif root and root.limit:
        root.source.note("spec.capability", "limits all Queues, and will not grow with the cluster")
    for name, draft in drafts.items():
        if draft.parent in ("", _ROOT):
            draft.parent = _ROOT if _ROOT in drafts and name != _ROOT else ""
        elif draft.source.checked_name("spec.parent", draft.parent) not in drafts:
            message = f"is {draft.parent}, which was not given; jobs wait until that Queue exists"
            draft.source.note("spec.parent", message)
        if not draft.parent and draft.namespaces is None:
            draft.namespaces = EVERY_NAMESPACE
    order = parents_first(KIND, {name: each.parent for name, each in drafts.items()})
    ordered = [drafts[name] for name in order if name in drafts]
    _cover_children(ordered)
    return ordered, [*sources.values()]


def _draft(source: Source[_Spec]) -> Draft:
    spec = source.spec
    deserved = _amounts(source, "spec.deserved", spec.deserved)
    kept = _amounts(source, "spec.guarantee", spec.guarantee.resource if spec.guarantee else {})
    capability = _amounts(source, "spec.capability", spec.capability)
    # To Volcano, a capability of no CPU or no memory is none at all.
    limit = {key: each for key, each in capability.items() if each or key == GPU}
    draft = Draft(source, source.name, spec.parent, dict(Counter(deserved) | Counter(kept)), limit)
    draft.weight = spec.weight or 1
    if spec.priority:
        draft.priority = min(_DEFAULT_PRIORITY + spec.priority, _MAX_PRIORITY)
        source.note(
            "spec.priority",
            f"becomes {draft.priority}, as Berth's default is {_DEFAULT_PRIORITY}; the Queue gets"
            " all that it wants beyond the quotas before one of lower priority gets any",
        )
    if any(kept.values()):
        message = "becomes quota, which Berth lends while it is idle, and takes back by eviction"
        source.note("spec.guarantee", message)
    if deserved and draft.weight != 1:
        source.note("spec.weight", "counts beside deserved: it divides what the quotas leave")
    if (state := text(source.status, "state")) in ("Closed", "Closing"):
        draft.namespaces = ()
        source.note("status.state", f"is {state}, so the Queue admits no namespace")
    _note_the_rest(source)
    return draft


def _amounts(source: Source[_Spec], path: str, given: Mapping[str, Quantity]) -> Amounts:
    keys = {name: source.resource(path, name) for name in given}
    return {key: source.amount(path, name, given[name]) for name, key in keys.items() if key}


def _cover_children(drafts: list[Draft]) -> None:
    """Raise each parent's quota to its children's, or theirs would not be guaranteed."""
    below: dict[str, Counter[str]] = {}
    for draft in reversed(drafts):
        children = below.get(draft.name, Counter())
        if short := sorted(map(resource_name, children - Counter(draft.quota))):
            draft.quota = dict(children | Counter(draft.quota))
            message = f"is raised to the sum of its children's quotas of {', '.join(short)}"
            draft.source.note("spec.deserved", message)
        if draft.name not in below and not draft.quota.get(GPU):
            draft.source.note(
                "spec.deserved",
                "has no GPUs, so the Queue only borrows them: a GPU pod that is not preemptible"
                " waits until it has a quota",
            )
        below.setdefault(draft.parent, Counter()).update(draft.quota)


def _note_the_rest(source: Source[_Spec]) -> None:
    spec = source.spec
    for path, is_set, message in (
        ("reclaimable", not spec.reclaimable, "is false, but Berth takes back what is borrowed"),
        (
            "dequeueStrategy",
            spec.dequeue_strategy == "fifo",
            "is fifo, but a job that does not fit blocks no other",
        ),
        ("affinity", spec.affinity, "is left out: its jobs may use any node that they select"),
        ("extendClusters", spec.extend_clusters, "is left out: Berth schedules one cluster"),
        ("type", spec.type, "has no counterpart"),
    ):
        if is_set:
            source.note(f"spec.{path}", message)
    if _HIERARCHY in source.annotations:
        message = f"has {_HIERARCHY}, which is left out: give the Queue a parent and a weight"
        source.note("metadata.annotations", message)
