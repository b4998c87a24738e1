"""A temporary folder that is laid out as kubelet's cgroups are."""

import math
from collections import Counter

UNSET = {"cpu.weight": "1", "cpu.max": "max 100000", "memory.max": "max"}
SYSTEMD = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{unit}.slice"
CGROUPFS = "kubepods/besteffort/pod{uid}"


def add_root(root):
    (root / SYSTEMD).parent.mkdir(parents=True)
    (root / "cgroup.controllers").touch()
    (root / "cpu.stat").write_text("usage_usec 0\n")


def add_cgroup(root, uid, layout=SYSTEMD):
    folder = root / layout.format(uid=uid, unit=uid.replace("-", "_"))
    folder.mkdir(parents=True)
    for name, text in (UNSET | {"memory.high": "max", "cpu.stat": "usage_usec 0"}).items():
        (folder / name).write_text(f"{text}\n")
    use_memory(folder, 0)
    return folder


def use_memory(folder, anon, cache=0):
    stat = f"anon {anon}\nfile {cache}\ninactive_file {cache // 2}\nactive_file {cache // 2}\n"
    (folder / "memory.stat").write_text(stat)
    (folder / "memory.current").write_text(f"{anon + cache}\n")


def read_cgroup(folder):
    return tuple((folder / name).read_text().strip() for name in UNSET)


def quota_of(folder):
    """Return a cgroup's CPU quota in cores."""
    quota, period = (folder / "cpu.max").read_text().split() or ("max", 1)
    return math.inf if quota == "max" else int(quota) / int(period)


class SimulatedKernel:
    """The CPU counters of a tree, in which each pod uses what it wants, up to its quota."""

    def __init__(self, root):
        self.root, self.services = root, 0
        self.wants = {}
        """In cores, as `services` is, by a pod's cgroup."""
        self._seconds = Counter()

    def run_for(self, seconds):
        uses = {each: min(want, quota_of(each)) for each, want in self.wants.copy().items()}
        for folder, cores in (uses | {self.root: self.services + sum(uses.values())}).items():
            self._seconds[folder] += cores * seconds
            (folder / "draft").write_text(f"usage_usec {round(self._seconds[folder] * 1e6)}\n")
            (folder / "draft").replace(folder / "cpu.stat")
