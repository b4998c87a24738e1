"""Koordinator's QoS classes and priority bands."""

from collections.abc import Iterator, Mapping

from app.dialects import names
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.values import optional_int
from app.dialects.workloads.pod_facts import owner_of
from app.settings.colocation import ColocationSettings
from extender.model.colocation import Qos
from extender.model.resources import BATCH_CPU, BATCH_MEMORY

QOS = "koordinator.sh/qosClass"
PRIORITY_BAND = "koordinator.sh/priority-class"
SUB_PRIORITY = "koordinator.sh/priority"
SCHEDULER = "koord-scheduler"
BEST_EFFORT = "BE"
PROD, MID, BATCH, FREE = "koord-prod", "koord-mid", "koord-batch", "koord-free"
BATCH_RESOURCES = frozenset({BATCH_CPU, BATCH_MEMORY})
UNLENT_RESOURCES = frozenset(
    f"{band}-{name}"
    for band in ("kubernetes.io/mid", "koordinator.sh/batch")
    for name in ("cpu", "memory")
)
LEAST_MILLICORES, LEAST_BYTES = 10, 1 << 20
"""The smallest plausible batch requests. A pod that asks for less has the wrong unit."""

_CRITICAL = ("LSE", "LSR", "LS")
_CLASSES = (*_CRITICAL, BEST_EFFORT, "SYSTEM")
_BANDS_BY_THOUSANDS = {9: PROD, 7: MID, 5: BATCH, 3: FREE}


def stated_band(labels: Mapping[str, str], priority: int | None) -> str:
    """Return the priority band that the label or else the priority names, or ""."""
    if (said := labels.get(PRIORITY_BAND, "")) in _BANDS_BY_THOUSANDS.values():
        return said
    return _BANDS_BY_THOUSANDS.get((priority or 0) // 1000, "")


def sub_priority_of(labels: Mapping[str, str]) -> int:
    return optional_int(labels.get(SUB_PRIORITY)) or 0


def is_batch(source: PodObject, requested: Mapping[str, int]) -> bool:
    """Say whether a pod is batch work.

    A pod that requests batch resources is, whatever its label, which can be edited. A priority
    value that merely falls in a band is not enough, as the operator's own classes may do so.
    """
    labels, spec = source.metadata.labels, source.spec
    if any(map(requested.get, BATCH_RESOURCES)):
        return True
    if said := labels.get(QOS):
        return said == BEST_EFFORT and stated_band(labels, spec.priority) != PROD
    return labels.get(PRIORITY_BAND, spec.priority_class_name) in (BATCH, FREE)


def read_qos(
    source: PodObject, requested: Mapping[str, int], settings: ColocationSettings, errors: list[str]
) -> Qos:
    metadata, spec = source.metadata, source.spec
    said, band = metadata.labels.get(QOS, ""), stated_band(metadata.labels, spec.priority)
    allows = metadata.annotations.get(names.ALLOW_BATCH, "false").strip().lower()
    if not spec.node_name:
        errors += _qos_errors(said, band, requested)
        if allows not in ("true", "false"):
            errors.append(f"annotation {names.ALLOW_BATCH} is {allows[:40]!r}; use true or false")
    if is_batch(source, requested):
        return Qos(batch=True)
    critical = said in _CRITICAL or (not said and band == PROD)
    owner = owner_of(metadata) if critical else None
    return Qos(
        critical=critical and not (owner and owner.kind == "DaemonSet"),
        exclusive=said == "LSE",
        shares_with_batch=settings.share_gpus or allows == "true",
    )


def _qos_errors(said: str, band: str, requested: Mapping[str, int]) -> Iterator[str]:
    millicores, size = requested.get(BATCH_CPU, 0), requested.get(BATCH_MEMORY, 0)
    if said and said not in _CLASSES:
        yield f"label {QOS} is {said[:40]!r}; use one of {', '.join(_CLASSES)}"
    elif (millicores or size) and said not in ("", BEST_EFFORT):
        yield f"a pod that requests batch resources may be evicted, so its {QOS} must be BE"
    elif band == PROD and (millicores or size or said == BEST_EFFORT):
        yield f"batch work cannot be in the band {PROD}; use the priority class {BATCH}"
    if 0 < millicores < LEAST_MILLICORES:
        yield f"{BATCH_CPU} comes to {millicores} millicore(s); write 1000, with no m, for a core"
    if 0 < size < LEAST_BYTES:
        yield f"{BATCH_MEMORY} comes to {size} byte(s); write a size such as 512Mi"
