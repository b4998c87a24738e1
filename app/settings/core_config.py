import math

from app.settings import Settings
from app.settings.colocation import CpuLimits, NodePool
from app.settings.telemetry import TelemetrySettings
from extender.model.colocation import ColocationConfig, LendingPool, LendingThresholds
from extender.model.telemetry import GoldenSignalPart
from extender.state.config import Config, EvictionMode

RACK_LABELS = ("topology.kubernetes.io/rack", "topology.rook.io/rack")
"""Beside the levels of the network that gangs know."""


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


def _pool(pool: NodePool) -> LendingPool:
    limits = (_limits(pool.cpu), _limits(pool.memory))
    return LendingPool(pool.node_selector, limits, pool.risk if pool.forecast else None)


def _limits(given: CpuLimits) -> LendingThresholds:
    return LendingThresholds(
        given.lend_percent / 100, given.evict_percent / 100, given.hot_percent / 100
    )


def combined_signals_in(settings: TelemetrySettings) -> dict[str, list[GoldenSignalPart]]:
    return {
        name: [GoldenSignalPart(p.metricname, p.weight, p.range, p.invert) for p in each.combine]
        for name, each in settings.signals.items()
        if each.combine
    }


KNOWN_LEVELS = (
    "topology.kubernetes.io/zone",
    *(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)),
    *(f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")),
    *(f"fabric.topograph.run/tier-{tier}" for tier in (5, 4, 3, 2, 1, 0)),
    *(f"network.topology.nvidia.com/{level}" for level in ("core", "spine", "leaf", "accelerator")),
    *(f"accelerator.topograph.run/{level}" for level in ("domain", "sub-domain")),
    *(f"topology.k8s.aws/{level}" for level in ("capacity-block-id", "ultraserver-id")),
    "nvidia.com/gpu.clique",
)

# Shares of kube-scheduler's httpTimeout for /bind. The gate closes first, which leaves time for
# the writes; Berth answers before kube-scheduler would hang up.
PERMIT_SHARE, ANSWER_SHARE = 0.75, 0.9


def core_config(settings: Settings) -> Config:
    levels = (*KNOWN_LEVELS, *settings.topology_levels)
    rehearses = settings.shadow and settings.evictions == "enabled"
    return Config(
        scheduler_names=frozenset(settings.scheduler_names),
        shortlist=settings.shortlist,
        plan_ahead=settings.plan_ahead,
        hold_seconds=settings.hold_seconds,
        permit_timeout_seconds=settings.bind_timeout_seconds * PERMIT_SHARE,
        holder_pod_timeout_seconds=min(
            settings.bind_timeout_seconds * (ANSWER_SHARE - PERMIT_SHARE),
            Config.holder_pod_timeout_seconds,
        ),
        gang_grace_seconds=_or_never(settings.gang_grace_seconds),
        evictions=EvictionMode.DRY_RUN if rehearses else EvictionMode(settings.evictions),
        evictions_per_minute=settings.evictions_per_minute,
        consolidation=settings.consolidation,
        consolidation_cooldown_seconds=settings.consolidation_cooldown_seconds,
        starvation_seconds=_or_never(settings.starvation_seconds),
        usage_half_life_seconds=settings.usage_half_life_seconds,
        usage_strength=settings.usage_strength,
        topology_levels=levels,
        rack_labels=(*RACK_LABELS, *levels),
        colocation=colocation_config(settings),
        golden_signals=combined_signals_in(settings.telemetry),
        first_poll_seconds=settings.telemetry.timeout_seconds,
        settle_seconds=settings.telemetry.settle_seconds,
    )


def _or_never(seconds: float) -> float:
    return seconds if seconds >= 0 else math.inf
