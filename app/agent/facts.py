"""What the agent learns from the driver, from kubelet and from the host."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.model.numa import TopologyManagerPolicy


class ReadError(Exception):
    """The error of a source that did not answer, or not in a way that can be read."""


@dataclass(slots=True)
class DriverGpu:
    """A GPU as the driver reports it."""

    uuid: str = ""
    """Empty for a GPU that the driver counts but cannot reach."""
    memory_mib: int = 0
    """What processes can have: the total, less what the driver reserves."""
    bus_id: str = ""
    fault: str = ""
    processes: dict[int, int] = field(default_factory=dict)
    """MiB in use, by the host's process ID."""
    zone: int | None = None
    mig: bool = False
    can_limit: bool = False
    """Whether the driver can limit how much of its memory a cgroup has."""
    percent_busy: int | None = None
    """The highest of its latest readings of use. None if there is none, as under MIG."""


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


class TopologyManager(NamedTuple):
    """The settings of kubelet's Topology Manager. Each is None if it is unknown."""

    policy: TopologyManagerPolicy | None = None
    per_pod: bool | None = None
    error: str = ""
    """Why one is unknown."""


@dataclass(slots=True)
class HostInfo:
    """A host's NUMA zones, how its kubelet is configured, and which boot this is."""

    cpus: dict[int, set[int]] = field(default_factory=dict)
    """By zone."""
    topology_manager: TopologyManager = field(default_factory=TopologyManager)
    boot_id: str = ""


class ContainerRuntime(NamedTuple):
    """How a node's containers get GPUs."""

    cdi_devices: Container[str] | None = None
    """The names in the device plugin's CDI spec, or None if it has written none."""
    limited_devices: Container[str] = ()
    """Those for which the toolkit's hook would ask the driver for a memory limit."""
    has_hami_core: bool = False
    nri: bool = False
    ignores_variable: bool = False
    """The agent's container asked for GPUs as a sharer's does, and got no device."""


LOST = "the driver cannot reach it"
REMAP_FAILED = "it has run out of spare memory rows"
NEEDS_RESET = "it needs a reset to retire faulty memory"
NEEDS_RECOVERY = "the driver says that it needs a reset or a reboot"
VARIABLE_IGNORED = (
    "NVIDIA_VISIBLE_DEVICES gives an unprivileged container no GPU; the runtime must be NVIDIA's,"
    " with accept-nvidia-visible-devices-envvar-when-unprivileged"
)
