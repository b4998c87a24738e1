"""A temporary folder that is laid out as kubelet's cgroups are."""

UNSET = {"cpu.weight": "1", "cpu.max": "max 100000", "memory.max": "max"}
SYSTEMD = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{unit}.slice"
CGROUPFS = "kubepods/besteffort/pod{uid}"


def add_cgroup(root, uid, layout=SYSTEMD):
    folder = root / layout.format(uid=uid, unit=uid.replace("-", "_"))
    folder.mkdir(parents=True)
    for name, text in UNSET.items():
        (folder / name).write_text(f"{text}\n")
    return folder


def read_cgroup(folder):
    return tuple((folder / name).read_text().strip() for name in UNSET)
