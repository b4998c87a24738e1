"""A temporary folder that is laid out as kubelet's cgroups are."""

UNSET = {"cpu.weight": "1", "cpu.max": "max 100000", "memory.max": "max"}
SYSTEMD = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{unit}.slice"
CGROUPFS = "kubepods/besteffort/pod{uid}"


def add_cgroup(root, uid, layout=SYSTEMD):
    folder = root / layout.format(uid=uid, unit=uid.replace("-", "_"))
    folder.mkdir(parents=True)
    for name, text in (UNSET | {"memory.high": "max"}).items():
        (folder / name).write_text(f"{text}\n")
    use_memory(folder, 0)
    return folder


def use_memory(folder, anon, cache=0):
    stat = f"anon {anon}\nfile {cache}\ninactive_file {cache // 2}\nactive_file {cache // 2}\n"
    (folder / "memory.stat").write_text(stat)
    (folder / "memory.current").write_text(f"{anon + cache}\n")


def read_cgroup(folder):
    return tuple((folder / name).read_text().strip() for name in UNSET)
