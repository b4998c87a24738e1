"""Find likely mistakes in labels and annotations: what Berth would ignore, or read otherwise.

These are warnings and stop no pod. What cannot be read at all is an error, which its reader
reports.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from app.dialects import names
from app.dialects.core.preemption import KAI_QUEUE
from app.dialects.decoding.objects import Metadata
from app.dialects.gpus import fractions
from extender.model.caches import bounded_cache
from extender.model.pod import DEFAULT_SCHEDULER
from extender.model.text import closest_name

_OWNERS_KEYS = frozenset(
    {
        *(names.QUEUE, names.PREEMPTIBLE, KAI_QUEUE, names.MOVABLE, names.GANG_SIZE),
        *(names.TOPOLOGY_REQUIRED, names.TOPOLOGY_PREFERRED, names.RUNTIME),
        *(names.PAUSED, names.PRIORITY_CLASS),
    }
)
"""The keys that are read on a workload too. The others are read only on a pod."""
_LABELS = frozenset(
    {names.QUEUE, names.PREEMPTIBLE, names.PRIORITY_CLASS, KAI_QUEUE, names.TAS_POLICY}
)
"""The keys that are labels. The others are annotations, but `berth.dev/data` may be either."""
_KEYS = frozenset(
    {
        *(*_OWNERS_KEYS, *_LABELS, *fractions.KEYS, fractions.MPS),
        *(names.GANG, names.NVLINK, names.NUMA, names.PLACEMENT, names.DATA, names.ALLOW_BATCH),
    }
)
_BY_LAST_PART = {key.removeprefix(names.PREFIX): key for key in sorted(_KEYS - {KAI_QUEUE})}
_WRITTEN_BY_BERTH = frozenset(
    {
        *names.BINDING_ANNOTATIONS,
        names.QUEUED_AT,
        names.REPLACES_IDLE,
        names.USER,
        names.GANG_MINIMUM,
        names.DETACHED,
        names.WAKE,
        names.HOLDER_POD,
        names.THROTTLES,
    }
)
_MAY_BE_MEANT = re.compile(
    r"[berth]{4,6}[./]|gpu[-_.]?(fr|mem)|(mps|telemetry.policy|kai\.scheduler/queue)$",
    re.IGNORECASE,
)
"""Keys that may be meant for Berth. Every key of every pod in the cluster is tried against it."""

_MAX_KEYS, _MAX_KEY_CHARS = 16, 317
_LEAST_LIKELY_MIB = 256


class PodTemplate(NamedTuple):
    """The metadata and scheduler name of a pod, or of a pod template."""

    metadata: Metadata
    scheduler: str


class _Entry(NamedTuple):
    """A label or an annotation."""

    field: str
    key: str
    value: str


def may_be_meant(key: str) -> bool:
    return bool(_MAY_BE_MEANT.match(key)) and key not in _WRITTEN_BY_BERTH


def mistakes_in_pod(pod: PodTemplate, scheduler_names: Sequence[str]) -> list[str]:
    entries = _entries(pod.metadata)
    if pod.scheduler not in scheduler_names:
        entries = [each for each in entries if _is_for_berth(each, [pod])]
    if not entries:
        return []
    found = [_misuse(each, pod.metadata) or _odd_value(each, pod.metadata) for each in entries]
    return [*filter(None, (*found, _not_scheduled(entries[0], pod.scheduler, scheduler_names)))]


def mistakes_in_owner(
    metadata: Metadata, templates: Sequence[PodTemplate], scheduler_names: Sequence[str]
) -> Iterator[str]:
    """Yield a warning for each likely mistake on a workload.

    `templates` are those whose pods get none of the owner's labels and annotations.
    """
    entries = _entries(metadata)
    if not any(each.scheduler in scheduler_names for each in templates):
        entries = [each for each in entries if _is_for_berth(each, templates)]
    for entry in entries:
        meant = _meant_by(entry.key)
        if meant == entry.key and any(_has(each.metadata, meant) for each in templates):
            continue
        if templates and meant and meant not in _OWNERS_KEYS:
            yield f"{_ignored(entry, meant)} on the pod template"
        elif found := _misuse(entry, metadata) or _odd_flag(
            entry, names.PREEMPTIBLE, names.MOVABLE, names.PAUSED
        ):
            yield found
    for each in templates if entries else ():
        if found := _not_scheduled(entries[0], each.scheduler, scheduler_names):
            yield f"{found} in the pod template"


def _entries(metadata: Metadata) -> list[_Entry]:
    fields = (("label", metadata.labels), ("annotation", metadata.annotations))
    return [
        _Entry(field, key[:_MAX_KEY_CHARS], values[key])
        for field, values in fields
        for key in islice(filter(may_be_meant, filter(_MAY_BE_MEANT.match, values)), _MAX_KEYS)
    ]


def _is_for_berth(entry: _Entry, pods: Sequence[PodTemplate]) -> bool:
    """Say whether a key on another scheduler's pods is still meant for Berth. Most are not."""
    if entry.key.startswith("berth."):
        return True
    is_share = entry.field == "annotation" and _meant_by(entry.key) in fractions.KEYS
    is_unnamed = any(each.scheduler == DEFAULT_SCHEDULER for each in pods)
    return is_unnamed and (is_share or entry.key == KAI_QUEUE)


def _field_of(key: str) -> str:
    return "label" if key in _LABELS else "annotation"


def _has(metadata: Metadata, key: str) -> bool:
    if key == names.DATA:
        return key in metadata.labels or key in metadata.annotations
    return key in (metadata.labels if key in _LABELS else metadata.annotations)


@bounded_cache(1024)
def _meant_by(key: str) -> str | None:
    """Return the known key that is most like this one, if any is.

    The prefix is left out of the comparison, as it would make all of Berth's keys alike.
    """
    if key in _KEYS:
        return key
    last = key.rpartition("/")[2].lower().replace("_", "-")
    known = closest_name(last, _BY_LAST_PART)
    if known is None and last and key.startswith(names.PREFIX):
        alike = (each for each in _BY_LAST_PART if last.startswith(each) or each.startswith(last))
        known = max(alike, key=len, default=None)
    return known and _BY_LAST_PART[known]


def _misuse(entry: _Entry, metadata: Metadata) -> str:
    """Return a warning if a key is misspelt, or a label and an annotation are mixed up."""
    meant, is_berths = _meant_by(entry.key), entry.key.startswith(names.PREFIX)
    if meant is None:
        return (
            f"{entry.field} {entry.key} is ignored, as Berth has no such key" if is_berths else ""
        )
    if _has(metadata, meant) and (entry.key == meant or not is_berths):
        return ""
    return _ignored(entry, meant)


def _ignored(entry: _Entry, meant: str) -> str:
    return f"{entry.field} {entry.key} is ignored; use the {_field_of(meant)} {meant}"


def _odd_flag(entry: _Entry, *keys: str) -> str:
    if entry.key not in keys or entry.value.strip().lower() in ("true", "false"):
        return ""
    said = f"{entry.field} {entry.key} is {entry.value[:40]!r}"
    return f"{said}, which is read as false; use true or false"


def _odd_value(entry: _Entry, pod: Metadata) -> str:
    value = entry.value.strip()
    if entry.field != "annotation":
        return ""
    is_small = re.fullmatch(r"[0-9]{1,3}", value) and 0 < int(value) < _LEAST_LIKELY_MIB
    if entry.key == fractions.MEMORY and is_small:
        return f"annotation {entry.key} is {value}, which is {value} MiB; for GiB write {value}Gi"
    if entry.key == fractions.MPS and not fractions.asks_for_share(pod.annotations):
        return f"annotation {entry.key} does nothing without a share"
    return _odd_flag(entry, names.MOVABLE, names.PAUSED, fractions.MPS)


def _not_scheduled(entry: _Entry, scheduler: str, scheduler_names: Sequence[str]) -> str:
    """Return a warning if the pod was probably meant for Berth but names another scheduler.

    A pod may name some other scheduler on purpose, and still be charged to a Queue.
    """
    if scheduler in scheduler_names:
        return ""
    is_unnamed = scheduler == DEFAULT_SCHEDULER
    if meant := scheduler_names[0] if is_unnamed else _scheduler_meant(scheduler, *scheduler_names):
        cause = f"it has {entry.key}, but goes to {scheduler} and not to Berth"
        return f"{cause}; set schedulerName: {meant}"
    return ""


@bounded_cache(64)
def _scheduler_meant(scheduler: str, *scheduler_names: str) -> str | None:
    """Return the name of Berth's that this one may be a typo of.

    `default-scheduler` is left out, since every `...-scheduler` is like it.
    """
    return closest_name(scheduler, set(scheduler_names) - {DEFAULT_SCHEDULER})
