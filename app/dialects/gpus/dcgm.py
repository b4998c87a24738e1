"""GPU health, as a policy on the metrics of NVIDIA's DCGM exporter."""

from app.dialects.promql import Query, ages_of, max_by_node
from app.settings.telemetry import GpuHealth, TelemetrySettings
from extender.model.telemetry import GPU_HEALTH, Operator, Strategy, TelemetryPolicy, Threshold

XID, REMAP_FAILURE, TEMPERATURE = (
    f"DCGM_FI_DEV_{name}" for name in ("XID_ERRORS", "ROW_REMAP_FAILURE", "GPU_TEMP")
)
_XID, _REMAP, _HEAT = "berth_gpu_xid", "berth_gpu_remap_failed", "berth_gpu_temperature"


def queries(health: GpuHealth) -> dict[str, Query]:
    """Return the query for each health metric.

    A GPU that has had no XID, or cannot remap rows, may lack those series, and reads as 0. The XID
    series is the latest code, not a count. Only temperature has its age queried: that doubles the
    cost to Prometheus, and a hardware fault does not heal with age.
    """
    harmful = " != ".join([XID, *map(str, health.harmless_xids)])
    heat = max_by_node(TEMPERATURE)
    return {
        _XID: Query(f"{max_by_node(harmful)} or {heat} * 0"),
        _REMAP: Query(f"{max_by_node(REMAP_FAILURE)} or {heat} * 0"),
        _HEAT: Query(heat, ages_of(TEMPERATURE)),
    }


def health_policy(settings: TelemetrySettings) -> TelemetryPolicy:
    health = settings.gpu_health
    hottest, seconds = health.max_temperature, health.clear_seconds
    rules = (
        Threshold(_XID, Operator.GREATER, clear_seconds=seconds),
        Threshold(_REMAP, Operator.GREATER, clear_seconds=seconds),
        Threshold(_HEAT, Operator.GREATER, hottest, hottest - health.cooling_degrees, 0, seconds),
    )
    return TelemetryPolicy(
        GPU_HEALTH,
        blocking=Strategy(rules),
        unknown_blocks=health.on_unknown == "Block",
        max_age_seconds=settings.max_age_seconds,
    )
