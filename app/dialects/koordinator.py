"""Koordinator's QoS classes and priority bands."""

from collections.abc import Mapping, Set

from app.dialects import names
from app.dialects.gangs.clues import owner_of
from app.dialects.gangs.values import hint
from app.dialects.objects import PodObject
from app.settings.colocation import ColocationSettings
from extender.model.colocation import Qos
from extender.model.resources import BATCH_CPU, BATCH_MEMORY

QOS = "koordinator.sh/qosClass"
BAND = "koordinator.sh/priority-class"
SENIORITY = "koordinator.sh/priority"
SCHEDULER = "koord-scheduler"
BEST_EFFORT = "BE"
PROD, MID, BATCH, FREE = "koord-prod", "koord-mid", "koord-batch", "koord-free"
BATCH_RESOURCES = frozenset({BATCH_CPU, BATCH_MEMORY})

_CRITICAL = ("LSE", "LSR", "LS")
_CLASSES = (*_CRITICAL, BEST_EFFORT, "SYSTEM")
_BANDS_BY_THOUSANDS = {9: PROD, 7: MID, 5: BATCH, 3: FREE}


def stated_band(labels: Mapping[str, str], priority: int | None) -> str:
    """Return "" if neither the label nor the priority names one."""
    if (said := labels.get(BAND, "")) in _BANDS_BY_THOUSANDS.values():
        return said
    return _BANDS_BY_THOUSANDS.get((priority or 0) // 1000, "")


def seniority_of(labels: Mapping[str, str]) -> int:
    return hint(labels.get(SENIORITY)) or 0


def read_qos(
    source: PodObject, requested: Set[str], settings: ColocationSettings, faults: list[str]
) -> Qos:
    """A pod that runs on lent capacity is batch work whatever its label, which can be edited."""
    metadata, spec = source.metadata, source.spec
    said, band = metadata.labels.get(QOS, ""), stated_band(metadata.labels, spec.priority)
    borrows = not BATCH_RESOURCES.isdisjoint(requested)
    allows = metadata.annotations.get(names.ALLOW_BATCH, "false").strip().lower()
    if not spec.node_name:
        faults += filter(None, [_contradiction(said, band, borrows=borrows)])
        if allows not in ("true", "false"):
            faults.append(f"annotation {names.ALLOW_BATCH} is {allows[:40]!r}; use true or false")
    if borrows or (said == BEST_EFFORT and band != PROD):
        return Qos(batch=True)
    critical = said in _CRITICAL or (not said and band == PROD)
    owner = owner_of(metadata) if critical else None
    return Qos(
        critical=critical and not (owner and owner.kind == "DaemonSet"),
        exclusive=said == "LSE",
        mingles=settings.share_gpus or allows == "true",
    )


def _contradiction(said: str, band: str, *, borrows: bool) -> str:
    if said and said not in _CLASSES:
        return f"label {QOS} is {said[:40]!r}; use one of {', '.join(_CLASSES)}"
    if borrows and said not in ("", BEST_EFFORT):
        return f"a pod that requests batch resources may be evicted, so its {QOS} must be BE"
    if band == PROD and (borrows or said == BEST_EFFORT):
        return f"batch work cannot be in the band {PROD}; use the priority class {BATCH}"
    return ""
