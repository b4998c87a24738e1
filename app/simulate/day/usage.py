"""What the pods on each node use of its CPU and memory, as opposed to what they request."""

import numpy as np

from app.simulate.day.script import STEADY, Floats, Script, load_step
from extender.index.node_load import expected_use
from extender.model.pod import Pod

_SYSTEM_SHARE = 0.02
_SERVICE_MEMORY_USE = 0.6


class SimulatedUsage:
    """The use of every node, as rows of millicores and bytes."""

    def __init__(self, script: Script) -> None:
        self.size = np.array([node.size for node in script.nodes], np.float64).clip(1)
        self.borrowed = np.zeros_like(self.size)
        """What batch pods would use if nothing held them back."""
        self.throttle = np.ones(len(self.size))
        """The share of that CPU which they get."""
        self._load_curves = np.array(script.load_curves).T
        self._cpu = np.zeros((len(self.size), len(script.load_curves)))
        """Requested, by load curve."""
        self._memory = np.zeros(len(self.size))

    def of_job(self, pod: Pod) -> Floats:
        return np.asarray(expected_use(pod.shape) * self._load_curves[0, STEADY])

    def throttled(self, pod: Pod, row: int) -> Floats:
        """Return what a batch pod uses on its node."""
        return np.asarray(self.of_job(pod) * (self.throttle[row], 1))

    def count(self, pod: Pod, row: int, load_curve: int, sign: int) -> None:
        if pod.shape.qos.batch:
            self.borrowed[row] += sign * self.of_job(pod)
            return
        cpu, memory = sign * expected_use(pod.shape)
        self._cpu[row, load_curve] += cpu
        self._memory[row] += memory * (
            _SERVICE_MEMORY_USE if load_curve else self._load_curves[0, STEADY]
        )

    def services(self, now: float) -> Floats:
        """Return the use of all but batch pods. The past is as if today's pods had been there."""
        own = np.column_stack([self._cpu @ self._load_curves[load_step(now)], self._memory])
        return np.asarray((own + self.size * _SYSTEM_SHARE).clip(max=self.size))

    def total(self, now: float) -> Floats:
        total = self.services(now) + self.borrowed
        total[:, 0] -= self.borrowed[:, 0] * (1 - self.throttle)
        return np.asarray(total.clip(max=self.size))
