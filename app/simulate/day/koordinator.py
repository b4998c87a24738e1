"""A model of Koordinator at its defaults: gangs, a fixed margin, and batch pods that it throttles.

Its elastic quotas, GPU sharing and device topology are left out.
"""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from app.settings import Settings
from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.machines import LENT, Ints
from app.simulate.day.models import DefaultSchedulerModel, Rows
from app.simulate.day.script import STEP_SECONDS, Floats
from extender.index.node_load import expected_use
from extender.model.pod import Pod

_RECLAIM, _USAGE_THRESHOLDS, _ESTIMATES = np.array([(0.6, 0.65), (0.65, 0.95), (0.85, 0.7)])
"""For CPU and memory."""
_SUPPRESS, _EVICT_MEMORY, _EVICT_DOWN_TO = 0.65, 0.7, 0.68
_AVERAGE_SECONDS = _UPDATE_SECONDS = 300
_UPDATE_CHANGE = 0.1


class KoordinatorModel(DefaultSchedulerModel):
    def __init__(self, cluster: SimulatedCluster, settings: Settings) -> None:
        super().__init__(cluster)
        pools = [pool.node_selector.items() for pool in settings.colocation.pools]
        nodes = self.machines.nodes
        self._lenders = np.array([any(pool <= n.labels.items() for pool in pools) for n in nodes])
        self._past: deque[Floats] = deque(maxlen=_AVERAGE_SECONDS // STEP_SECONDS)
        self._estimate = np.zeros_like(cluster.usage.size)

    def put(self, pod: Pod) -> None:
        super().put(pod)
        if pod.node and not pod.terminating:
            self._estimate[self.machines.rows[pod.node]] += expected_use(pod.shape) * _ESTIMATES

    def measure(self) -> None:
        """Lend, throttle and evict by the new readings. The first minute has none."""
        usage, now = self.cluster.usage, self.cluster.now
        if not now:
            return
        self._past.append(usage.services(now))
        lent = (usage.size * _RECLAIM - np.mean(self._past, axis=0)).clip(0).astype(np.int64)
        published = self.machines.capacity[:, LENT]
        moved = (abs(lent - published) > published * _UPDATE_CHANGE).any(axis=1)
        for row in np.flatnonzero(self._lenders & (moved | (now % _UPDATE_SECONDS == 0))).tolist():
            self.machines.lend(row, lent[row].tolist())
        self.cluster.throttle(usage.size[:, 0] * _SUPPRESS)
        self._estimate, self.changed = usage.total(now), True
        for row in np.flatnonzero(
            self._estimate[:, 1] >= usage.size[:, 1] * _EVICT_MEMORY
        ).tolist():
            self._free_memory(row, self._estimate[row, 1] - usage.size[row, 1] * _EVICT_DOWN_TO)

    def turns(self) -> Iterable[Sequence[Pod]]:
        return self.gangs()

    def filter(self, pod: Pod, rows: Rows) -> Rows:
        """Drop the lending nodes that are over the usage thresholds. Other nodes may be full."""
        cool = (self._shares(pod, rows) <= _USAGE_THRESHOLDS).all(axis=1)
        return rows.compress(cool | ~self._lenders[rows] | pod.shape.has_gpus)

    def score(self, pod: Pod, rows: Rows, free: Ints) -> Ints:
        spare = (100 * (1 - self._shares(pod, rows))).clip(0).mean(axis=1)
        return np.asarray(super().score(pod, rows, free) + spare, np.int64)

    def _shares(self, pod: Pod, rows: Rows) -> Floats:
        estimate = self._estimate[rows] + expected_use(pod.shape) * _ESTIMATES
        return np.asarray(estimate / self.cluster.usage.size[rows])

    def _free_memory(self, row: int, excess: float) -> None:
        batch = [pod for pod in self.machines.pods[row].values() if pod.shape.qos.batch]
        for pod in sorted(batch, key=lambda pod: (pod.priority, -expected_use(pod.shape)[1])):
            if excess > 0:
                excess -= self.cluster.usage.of_job(pod)[1]
                self.cluster.evict(pod.uid)
