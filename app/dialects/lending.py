"""What lending is told by the settings, and what it writes on a Node."""

from collections.abc import Mapping

from app.dialects.names import LENDING
from app.settings import Settings
from app.settings.colocation import CpuLimits, NodePool
from extender.model.colocation import Footing, Limits, Loan, Pool, Terms
from extender.model.resources import BATCH_CPU, BATCH_MEMORY

_FOOTINGS = {each.label: each for each in Footing}
_MEBIBYTE = 1 << 20


def terms_in(settings: Settings) -> Terms | None:
    own = settings.colocation
    if not own.enabled:
        return None
    return Terms(
        pools=tuple(map(_pool, own.pools)),
        max_age_seconds=own.max_age_seconds,
        settle_seconds=own.average_seconds + settings.telemetry.settle_seconds,
        average_seconds=own.average_seconds,
        window_seconds=own.window_seconds,
        pressure_seconds=own.pressure_seconds,
        cooldown_seconds=own.cooldown_seconds,
    )


def footing_in(annotations: Mapping[str, str]) -> Footing:
    """Any text there means that the figures are Berth's."""
    said = annotations.get(LENDING)
    return Footing.NONE if said is None else _FOOTINGS.get(said) or Footing.UNMEASURED


def status_patch(loan: Loan) -> dict[str, object]:
    """A write to a Node's status may change its annotations too."""
    resources: dict[str, str | None] = {BATCH_CPU: None, BATCH_MEMORY: None}
    if loan.amounts:
        millicores, size = loan.amounts
        resources = {BATCH_CPU: str(millicores), BATCH_MEMORY: f"{size // _MEBIBYTE}Mi"}
    return {
        "metadata": {"annotations": {LENDING: loan.footing.label if loan.footing else None}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def _pool(pool: NodePool) -> Pool:
    limits = (_limits(pool.cpu), _limits(pool.memory))
    return Pool(pool.node_selector, limits, pool.risk if pool.forecast else None)


def _limits(given: CpuLimits) -> Limits:
    return Limits(given.lend_percent / 100, given.evict_percent / 100, given.hot_percent / 100)
