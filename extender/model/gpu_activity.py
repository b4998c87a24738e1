"""Which GPUs of a node are idle, as its agent or DCGM last saw them. Times are Unix times."""

from typing import NamedTuple

from extender.model.gpus import GpuId


class IdleGpu(NamedTuple):
    """A GPU that has done no work in any reading since some time."""

    gpu: GpuId
    since: float
    pod: str = ""
    """The `namespace/name` that DCGM's series gives it, if any."""


class GpuActivity(NamedTuple):
    """One reading of a node. A GPU that it does not list is busy, and so are all once it is old."""

    idle: tuple[IdleGpu, ...] = ()
    read_at: float = 0
    max_age_seconds: float = 0

    def is_current(self, unix_time: float) -> bool:
        """A reading from the future is not, as it shows that two clocks disagree."""
        return abs(unix_time - self.read_at) <= self.max_age_seconds
