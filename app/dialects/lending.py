"""What lending is told by the settings, and what it writes on a Node."""

from collections.abc import Mapping

from app.dialects.names import LENDING
from app.settings import Settings
from app.settings.colocation import CpuLimits, NodePool
from extender.model.colocation import (
    BatchResources,
    ColocationConfig,
    LendingPool,
    LendingReason,
    LendingThresholds,
)
from extender.model.resources import BATCH_CPU, BATCH_MEMORY

_REASONS = {each.label: each for each in LendingReason}
_MEBIBYTE = 1 << 20


def colocation_config(settings: Settings) -> ColocationConfig | None:
    own = settings.colocation
    if not own.enabled:
        return None
    return ColocationConfig(
        pools=tuple(map(_pool, own.pools)),
        max_age_seconds=own.max_age_seconds,
        settle_seconds=own.average_seconds + settings.telemetry.settle_seconds,
        average_seconds=own.average_seconds,
        window_seconds=own.window_seconds,
        pressure_seconds=own.pressure_seconds,
        cooldown_seconds=own.cooldown_seconds,
    )


def read_lending_reason(annotations: Mapping[str, str]) -> LendingReason:
    """Any text there means that the figures are Berth's."""
    said = annotations.get(LENDING)
    return LendingReason.NONE if said is None else _REASONS.get(said) or LendingReason.UNMEASURED


def status_patch(batch_resources: BatchResources) -> dict[str, object]:
    """A write to a Node's status may change its annotations too."""
    resources: dict[str, str | None] = {BATCH_CPU: None, BATCH_MEMORY: None}
    if batch_resources.amounts:
        millicores, size = batch_resources.amounts
        resources = {BATCH_CPU: str(millicores), BATCH_MEMORY: f"{size // _MEBIBYTE}Mi"}
    return {
        "metadata": {
            "annotations": {
                LENDING: batch_resources.reason.label if batch_resources.reason else None
            }
        },
        "status": {"capacity": resources, "allocatable": resources},
    }


def _pool(pool: NodePool) -> LendingPool:
    limits = (_limits(pool.cpu), _limits(pool.memory))
    return LendingPool(pool.node_selector, limits, pool.risk if pool.forecast else None)


def _limits(given: CpuLimits) -> LendingThresholds:
    return LendingThresholds(
        given.lend_percent / 100, given.evict_percent / 100, given.hot_percent / 100
    )
