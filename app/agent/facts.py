"""What the agent learns from the driver, from kubelet and from the host."""

from dataclasses import dataclass, field

from extender.model.numa import TopologyManagerPolicy


class ReadError(Exception):
    """The error of a source that did not answer, or not in a way that can be read."""


@dataclass(slots=True)
class DriverGpu:
    """A GPU as the driver reports it."""

    uuid: str = ""
    """Empty for a GPU that the driver counts but cannot reach."""
    memory_mib: int = 0
    bus_id: str = ""
    fault: str = ""
    processes: dict[int, int] = field(default_factory=dict)
    """MiB in use, by the host's process ID."""
    zone: int | None = None


@dataclass(slots=True)
class AssignedResources:
    """The devices, CPUs and memory of one pod, or all that kubelet can assign.

    Zones have the host's numbers.
    """

    devices: dict[str, dict[str, tuple[int, ...]]] = field(default_factory=dict)
    """By resource, then by ID: the device's zones."""
    cpus: set[int] = field(default_factory=set)
    memory: list[tuple[str, int, tuple[int, ...]]] = field(default_factory=list)
    """Blocks of a kind, a size in bytes, and their zones."""


@dataclass(slots=True)
class PodResources:
    """The answer of kubelet's PodResources API."""

    offered: AssignedResources = field(default_factory=AssignedResources)
    """Only healthy devices, in use or not."""
    pods: dict[str, AssignedResources] = field(default_factory=dict)
    """By `namespace/name`."""


@dataclass(slots=True)
class HostInfo:
    """A host's NUMA zones, and how its kubelet is configured."""

    cpus: dict[int, set[int]] = field(default_factory=dict)
    """By zone."""
    policy: TopologyManagerPolicy | None = None
    per_pod: bool = False
    kubelet_config: str = ""
    """The file that kubelet's command line names."""
    cdi: bool = False


LOST = "the driver cannot reach it"
REMAP_FAILED = "it has run out of spare memory rows"
NEEDS_RESET = "it needs a reset to retire faulty memory"
