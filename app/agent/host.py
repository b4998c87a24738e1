"""Read the host's files: NUMA zones, kubelet's policy, and which pod a process is in."""

import re
from pathlib import Path

from app.agent.facts import HostInfo
from app.dialects.decoding.values import text
from app.dialects.gpus.agent_report import CDI_KIND
from app.errors import UserError
from app.files import read_documents
from extender.model.numa import TopologyManagerPolicy

_POD_UID = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_FLAG = re.compile(r"--(?:topology-manager-)?(policy|scope|config)[=\0]([^\0]+)")


class HostFiles:
    """The host's /sys, /proc and /var, and kubelet's configuration file."""

    def __init__(self, root: Path, kubelet_config: Path) -> None:
        self._root = root
        self._kubelet_config = kubelet_config

    def read_info(self) -> HostInfo:
        """Read kubelet's policy, and the zones that have CPUs: a GPU's own memory is left out."""
        lists = self._root.glob("sys/devices/system/node/node[0-9]*/cpulist")
        zones = {int(path.parent.name[4:]): _cpus(_read(path)) for path in lists}
        settings = self._kubelet_settings()
        policy = settings.get("policy")
        return HostInfo(
            {zone: cpus for zone, cpus in sorted(zones.items()) if cpus},
            TopologyManagerPolicy(policy)
            if policy and policy in list(TopologyManagerPolicy)
            else None,
            settings.get("scope") == "pod",
            settings.get("config", ""),
            any(self._root.glob(f"var/run/cdi/{CDI_KIND.replace('/', '-')}.*")),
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

    def _kubelet_settings(self) -> dict[str, str]:
        """Read kubelet's configuration file, and then its flags, which override that."""
        try:
            config = next(iter(read_documents(self._kubelet_config)), None)
        except UserError:
            config = None
        settings = {}
        if isinstance(config, dict):
            settings["policy"] = text(config, "topologyManagerPolicy") or TopologyManagerPolicy.NONE
            settings["scope"] = text(config, "topologyManagerScope")
        for name in self._root.glob("proc/[0-9]*/comm"):
            if _read(name).strip() == "kubelet" and not self.pod_of(int(name.parent.name)):
                settings.update(_FLAG.findall(_read(name.with_name("cmdline"))))
        return settings


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _cpus(ranges: str) -> set[int]:
    pairs = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", ranges)
    return {cpu for first, last in pairs for cpu in range(int(first), int(last or first) + 1)}
