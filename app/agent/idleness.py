"""Since when each GPU has been idle, going by the driver's readings of its use."""

from collections.abc import Iterable

from app.agent.facts import DriverGpu
from app.dialects.gpus.agent_report import NodeReport

LEAST_READINGS, READINGS_PER_REPORT = 6, 12
"""A GPU is reported after so many idle readings, and the report is then renewed this often."""


class IdleClocks:
    """For each idle GPU by UUID: the Unix time of its first idle reading, and their number."""

    def __init__(self) -> None:
        self._idle: dict[str, tuple[int, int]] = {}
        self._reads_use = False
        self._readings = self._read_at = 0

    def note(self, gpus: Iterable[DriverGpu], unix_time: float) -> None:
        """Take in a reading. A GPU whose use is not known, or that is left out, is busy."""
        read = [gpu for gpu in gpus if gpu.percent_busy is not None]
        now, before = int(unix_time), self._idle
        clocks = (
            (gpu.uuid, *before.get(gpu.uuid, (now, 0))) for gpu in read if not gpu.percent_busy
        )
        self._idle = {uuid: (since, number + 1) for uuid, since, number in clocks}
        self._reads_use |= bool(read)
        is_news = any(number == LEAST_READINGS for _, number in self._idle.values())
        if is_news or self._readings % READINGS_PER_REPORT == 0:
            self._read_at = now
        self._readings += 1

    def add_to(self, report: NodeReport) -> None:
        """Mark the idle GPUs that a pod has. The others would only make the report change."""
        allocated = {index for pod in report.pods.values() for index in pod.gpus}
        report.reads_use = self._reads_use
        for gpu in (report.gpus[index] for index in allocated):
            since, readings = self._idle.get(gpu.uuid, (0, 0))
            if readings >= LEAST_READINGS:
                gpu.idle_since, report.read_at = since, self._read_at
