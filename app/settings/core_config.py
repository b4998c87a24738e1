"""Build the core's `Config` from the settings.

A field that has a setting's name is copied from it, so a plain new setting needs no line here.
Only what is converted, derived or fixed is listed.
"""

import math
from typing import Any

from pydantic import BaseModel

from app.settings import Settings
from app.settings.colocation import CpuLimits, NodePool
from app.settings.telemetry import TelemetrySettings
from extender.model.colocation import ColocationConfig, LendingPool, LendingThresholds
from extender.model.queue import JobOrder
from extender.model.telemetry import GoldenSignalPart
from extender.scheduler import Config, EvictionMode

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
"""Node labels by which clouds and NVIDIA's tools name domains of the network."""
RACK_LABELS = ("topology.kubernetes.io/rack", "topology.rook.io/rack")
"""Node labels that name a rack, beside the levels of the network."""

PERMIT_SHARE, ANSWER_SHARE = 0.75, 0.9
"""Shares of kube-scheduler's `httpTimeout` for `/bind`.

The wait for a gang ends at the first, which leaves time for the writes. Berth answers by the
second, before kube-scheduler would hang up.
"""
_MAX_HOLDER_POD_SECONDS = 15


def core_config(settings: Settings, *, has_forks: bool = False) -> Config:
    """`has_forks` says that the caller can run a search on a copy of the state."""
    levels = (*KNOWN_LEVELS, *settings.topology_levels)
    evictions = EvictionMode(settings.evictions)
    if settings.shadow and evictions is EvictionMode.ENABLED:
        evictions = EvictionMode.DRY_RUN
    write_seconds = settings.bind_timeout_seconds * (ANSWER_SHARE - PERMIT_SHARE)
    values: dict[str, Any] = _same_named(Config, settings) | {
        "scheduler_names": frozenset(settings.scheduler_names),
        "gang_grace_seconds": _or_never(settings.gang_grace_seconds),
        "gang_start_seconds": _or_never(settings.gang_start_seconds or -1),
        "starvation_seconds": _or_never(settings.starvation_seconds),
        "ungated_backlog": _or_never(settings.ungated_backlog),
        "evictions": evictions,
        "order": JobOrder(settings.order),
        "provisioning_class": "" if settings.shadow else settings.provisioning_class,
        "topology_levels": levels,
        "colocation": colocation_config(settings),
    }
    return Config(
        **values,
        permit_timeout_seconds=settings.bind_timeout_seconds * PERMIT_SHARE,
        holder_pod_timeout_seconds=min(write_seconds, _MAX_HOLDER_POD_SECONDS),
        rack_labels=(*RACK_LABELS, *levels),
        golden_signals=combined_signals_in(settings.telemetry),
        first_poll_seconds=settings.telemetry.timeout_seconds,
        settle_seconds=settings.telemetry.settle_seconds,
        scheduler_lag_seconds=2,
        backoff_seconds=2,
        max_backoff_seconds=120,
        verb_memory_seconds=120,
        search_effort_in_place=1000 if has_forks else math.inf,
        cycle_budget=64,
    )


def colocation_config(settings: Settings) -> ColocationConfig | None:
    own = settings.colocation
    if not own.enabled:
        return None
    values: dict[str, Any] = _same_named(ColocationConfig, own) | {
        "pools": tuple(map(_pool, own.pools))
    }
    settle_seconds = own.average_seconds + settings.telemetry.settle_seconds
    return ColocationConfig(
        **values, settle_seconds=settle_seconds, starved_share=own.starved_percent / 100
    )


def _pool(pool: NodePool) -> LendingPool:
    limits = (_limits(pool.cpu), _limits(pool.memory))
    return LendingPool(
        pool.node_selector, limits, pool.risk if pool.forecast else None, pool.use_unrequested
    )


def _limits(given: CpuLimits) -> LendingThresholds:
    percents = (given.lend_percent, given.evict_percent, given.hot_percent, given.max_percent)
    return LendingThresholds(*(each / 100 for each in percents))


def combined_signals_in(settings: TelemetrySettings) -> dict[str, list[GoldenSignalPart]]:
    return {
        name: [GoldenSignalPart(p.metricname, p.weight, p.range, p.invert) for p in each.combine]
        for name, each in settings.signals.items()
        if each.combine
    }


def _same_named(config: type[Any], settings: BaseModel) -> dict[str, Any]:
    """Return the settings that have the name of one of a record's fields."""
    return {name: value for name, value in settings if name in config.__annotations__}


def _or_never(amount: float) -> float:
    """Turn a negative amount, which the settings use for never, into infinity."""
    return amount if amount >= 0 else math.inf
