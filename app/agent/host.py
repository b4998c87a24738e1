"""Read the host's files: NUMA zones, kubelet's policy, and which pod a process is in."""

import re
from pathlib import Path

from app.agent.facts import HostInfo
from app.agent.kubelet_config import KubeletConfig

_POD_UID = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")


class HostFiles:
    """The host's /sys and /proc, and kubelet's configuration."""

    def __init__(self, root: Path, kubelet_config: KubeletConfig) -> None:
        self._root = root
        self._kubelet_config = kubelet_config

    def read_info(self) -> HostInfo:
        """Read kubelet's policy, and the zones that have CPUs: a GPU's own memory is left out."""
        lists = self._root.glob("sys/devices/system/node/node[0-9]*/cpulist")
        zones = {int(path.parent.name[4:]): _cpus(_read(path)) for path in lists}
        return HostInfo(
            {zone: cpus for zone, cpus in sorted(zones.items()) if cpus},
            self._kubelet_config.topology_manager(self._kubelet_command_lines()),
            _read(self._root / "proc/sys/kernel/random/boot_id").strip(),
        )

    def zone_of(self, bus_id: str) -> int | None:
        """Return a PCI device's zone. The driver gives its domain 8 digits, and the kernel 4."""
        device = self._root / "sys/bus/pci/devices" / bus_id.lower()[-12:]
        zone = _read(device / "numa_node").strip()
        return int(zone) if zone.isdecimal() else None

    def pod_of(self, pid: int) -> str:
        """Return the UID of a process's pod, or "". systemd writes the dashes as underscores."""
        match = _POD_UID.search(_read(self._root / f"proc/{pid}/cgroup"))
        return match[1].replace("_", "-") if match else ""

    def _kubelet_command_lines(self) -> list[str]:
        """Return the command line of each kubelet on the host. One in a pod is another node's."""
        lines = (
            _read(name.with_name("cmdline"))
            for name in self._root.glob("proc/[0-9]*/comm")
            if _read(name).strip() == "kubelet" and not self.pod_of(int(name.parent.name))
        )
        # A child that kubelet has just forked has its name and its command line.
        return list(set(filter(None, lines)))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _cpus(ranges: str) -> set[int]:
    pairs = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", ranges)
    return {cpu for first, last in pairs for cpu in range(int(first), int(last or first) + 1)}
