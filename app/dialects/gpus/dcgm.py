"""The queries on the metrics of NVIDIA's DCGM exporter: GPU health as a policy, and idle GPUs.

The exporter's release 4.9.0 renamed its series. A fleet may have both names, so both are read.
"""

from collections.abc import Iterable

from app.dialects.promql import NODE_LABELS, Query, ages_of, max_by_node
from app.settings.telemetry import GpuHealth, TelemetrySettings
from extender.model.telemetry import GPU_HEALTH, Operator, Strategy, TelemetryPolicy, Threshold

TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP_CELSIUS"
_TEMPERATURES = (TEMPERATURE, "DCGM_FI_DEV_GPU_TEMP")
_REMAP_FAILURES = ("DCGM_FI_DEV_ROW_REMAP_FAILED", "DCGM_FI_DEV_ROW_REMAP_FAILURE")
_LAST_XIDS = ("DCGM_FI_DEV_XID_ERROR", "DCGM_FI_DEV_XID_ERRORS")
"""The value is a GPU's latest code, and so is the label `err_code`."""
_XIDS_IN_WINDOW, _XIDS_IN_ALL = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_XID_ERRORS_TOTAL"
"""Counts by the label `xid`, which the exporter has only if it is told to."""
UTILISATION = "DCGM_FI_DEV_GPU_UTIL_RATIO"
_UTILISATIONS = (UTILISATION, "DCGM_FI_DEV_GPU_UTIL")
"""The first is from 0 to 1, and the second from 0 to 100. Both are only compared with 0."""
_ENGINE_ACTIVITIES = ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", "DCGM_FI_PROF_GR_ENGINE_ACTIVE")
_LEAST_ACTIVITY = 0.005
_XID_HISTORY = "1h"

_GPU_LABELS = ", ".join((*NODE_LABELS, "gpu", "UUID"))
_XID, _REMAP, _HEAT = "berth_gpu_xid", "berth_gpu_remap_failed", "berth_gpu_temperature"


def queries(health: GpuHealth) -> dict[str, Query]:
    """Return the query for each health metric.

    Each gives a series for every GPU that could block its node, and one for the node's other GPUs
    together. A GPU that has had no Xid, or cannot remap rows, may lack those series, and reads as
    0. Only temperature has its age queried: that doubles the cost to Prometheus, and a hardware
    fault does not heal with age.
    """
    heat, cool = _any_of(_TEMPERATURES), health.max_temperature - health.cooling_degrees
    zero = f"{max_by_node(heat)} * 0"
    return {
        _XID: _per_gpu(_harmful_xids(health.harmless_xids), zero),
        _REMAP: _per_gpu(f"{_any_of(_REMAP_FAILURES)} > 0", zero),
        _HEAT: _per_gpu(
            f"{heat} > {cool}",
            max_by_node(f"{heat} <= {cool}"),
            " or ".join(map(ages_of, _TEMPERATURES)),
        ),
    }


def idle_query(seconds: int, max_age_seconds: float) -> str:
    """Return the query for the GPUs whose use is 0 now, and was in each sample of so many seconds.

    Utilisation is that of a moment. The engine's activity is a mean, so it also sees short bursts.
    """
    idle = _any_of(
        f"({name} == 0 and time() - timestamp({name}) < {max_age_seconds:g})"
        for name in _UTILISATIONS
    )
    limits = dict.fromkeys(_UTILISATIONS, 0.0) | dict.fromkeys(_ENGINE_ACTIVITIES, _LEAST_ACTIVITY)
    busy = _any_of(
        f"{samples} > {most}"
        for name, most in limits.items()
        for samples in (name, f"max_over_time({name}[{seconds}s])")
    )
    pods = "namespace, pod, exported_namespace, exported_pod"
    return f"max by ({_GPU_LABELS}, {pods}) ({idle} unless on ({_GPU_LABELS}) {busy})"


def health_policy(settings: TelemetrySettings) -> TelemetryPolicy:
    health = settings.gpu_health
    hottest, seconds = health.max_temperature, health.clear_seconds
    cool = hottest - health.cooling_degrees
    rules = (
        Threshold(_XID, Operator.GREATER, clear_seconds=seconds, cause="it has reported Xid {}"),
        Threshold(_REMAP, Operator.GREATER, clear_seconds=seconds, cause="a row remap has failed"),
        Threshold(_HEAT, Operator.GREATER, hottest, cool, 0, seconds, cause="it is at {} °C"),
    )
    return TelemetryPolicy(
        GPU_HEALTH,
        blocking=Strategy(rules),
        unknown_blocks=health.on_unknown == "Block",
        max_age_seconds=settings.max_age_seconds,
    )


def _harmful_xids(harmless: Iterable[int]) -> str:
    """Return the query for each GPU's harmful codes, with those that a harmless one has followed.

    An earlier code counts only while the GPU still has some code, as a restart clears that.
    """
    ignored, last = ["0", *map(str, harmless)], _any_of(_LAST_XIDS)
    by_code, by_xid = (
        f'{{{label}=~"[0-9]+", {label}!~"{"|".join(ignored)}"}}' for label in ("err_code", "xid")
    )
    earlier = _any_of(
        f"max_over_time({selector}[{_XID_HISTORY}])"
        for selector in (*(name + by_code for name in _LAST_XIDS), _XIDS_IN_WINDOW + by_xid)
    )
    found = (
        " != ".join([last, *ignored]),
        f"{_any_of(name + by_xid for name in (_XIDS_IN_WINDOW, _XIDS_IN_ALL))} > 0",
        f"({earlier} > 0 and on ({_GPU_LABELS}) {last} > 0)",
    )
    return _any_of(found)


def _per_gpu(suspects: str, others: str, ages: str = "") -> Query:
    return Query(f"max by ({_GPU_LABELS}, xid) ({suspects}) or {others}", ages, per_gpu=True)


def _any_of(expressions: Iterable[str]) -> str:
    return f"({' or '.join(expressions)})"
