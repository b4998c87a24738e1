"""How many of a workload's pods must stay ready while it rolls out."""

from typing import Any

from app.dialects.gangs.catalog import Kind, Workload
from app.dialects.gangs.values import dig, hint

DEPLOYMENT = Kind("apps", "Deployment")

_STRATEGIES: dict[Kind, tuple[str, str | int]] = {
    DEPLOYMENT: ("strategy.rollingUpdate", "25%"),
    Kind("apps", "StatefulSet"): ("updateStrategy.rollingUpdate", 1),
    Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): (
        "rolloutStrategy.rollingUpdateConfiguration",
        1,
    ),
}
"""Where each kind has its `maxUnavailable`, and the default."""


def rolls_out(workload: Workload) -> bool:
    return workload.ref.kind in _STRATEGIES


def min_ready_pods(workload: Workload) -> int:
    """Return the replicas less `maxUnavailable`. A LeaderWorkerSet counts both in groups."""
    path, default = _STRATEGIES[workload.ref.kind]
    spec = workload.body["spec"]
    replicas, stated = hint(spec.get("replicas", 1)) or 0, dig(spec, f"{path}.maxUnavailable")
    unavailable = _of(replicas, default if stated is None else stated)
    if not unavailable and dig(spec, f"{path}.maxSurge") in (0, "0", "0%"):
        # As in the Deployment controller: such a rollout could not begin otherwise.
        unavailable = 1
    return max(replicas - unavailable, 0) * (hint(dig(spec, "leaderWorkerTemplate.size")) or 1)


def _of(replicas: int, amount: Any) -> int:
    """Resolve a number or a percentage, rounding down."""
    if str(amount).endswith("%"):
        return replicas * (hint(str(amount)[:-1]) or 0) // 100
    return hint(amount) or 0
