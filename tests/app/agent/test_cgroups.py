import logging

import pytest

from app.agent.cgroups import Cgroups, PodWithContainerIds
from app.dialects.decoding.lenient import convert
from app.errors import UserError
from extender.model.resources import BATCH_CPU, BATCH_MEMORY
from tests.support.cgroups import (
    CGROUPFS,
    SYSTEMD,
    UNSET,
    add_cgroup,
    add_root,
    read_cgroup,
    use_memory,
)

UID = "0f8e1b2c-3d4e-4f50-a617-28394a5b6c7d"
GIB, UNTOUCHED = str(1 << 30), tuple(UNSET.values())


def limited(cpu="2k", memory="1Gi", **container):
    return {"resources": {"limits": {BATCH_CPU: cpu, BATCH_MEMORY: memory}}, **container}


def a_source(*containers, init=(), uid=UID, **status):
    spec = {"containers": list(containers), "initContainers": list(init)}
    manifest = {"metadata": {"name": "p", "uid": uid}, "spec": spec, "status": status}
    return convert(manifest, PodWithContainerIds)


@pytest.fixture
def cgroups(tmp_path):
    add_root(tmp_path)
    return Cgroups(tmp_path)


ASKING = {"resources": {"requests": {BATCH_CPU: "1000", BATCH_MEMORY: "1Gi"}}}
PODS = {
    "one container": (a_source(limited()), ("79", "200000 100000", GIB)),
    "two add up": (
        a_source(limited("500", "512Mi"), limited("500", "512Mi")),
        ("39", "100000 100000", GIB),
    ),
    "a larger init container": (
        a_source(limited("1000"), init=[limited()]),
        ("79", "200000 100000", GIB),
    ),
    "a sidecar": (
        a_source(limited("1k", "512Mi"), init=[limited("1k", "512Mi", restartPolicy="Always")]),
        ("79", "200000 100000", GIB),
    ),
    "requests alone set the weight": (a_source(ASKING), ("39", *UNTOUCHED[1:])),
    "one container without limits lifts them": (a_source(limited(), {}), ("79", *UNTOUCHED[1:])),
    "the kernel's least quota": (a_source(limited("1")), ("1", "1000 100000", GIB)),
    "a limit that would kill it": (
        a_source(limited(memory="512m")),
        ("79", "200000 100000", "max"),
    ),
    "its greatest weight": (a_source(limited("900k")), ("10000", "90000000 100000", GIB)),
    "no batch pod": (a_source({"resources": {"limits": {"cpu": "2"}}}), UNTOUCHED),
}


@pytest.mark.parametrize(("pod", "texts"), PODS.values(), ids=PODS.keys())
@pytest.mark.parametrize("layout", [SYSTEMD, CGROUPFS], ids=["systemd", "cgroupfs"])
def test_what_a_pods_cgroup_gets(cgroups, tmp_path, layout, pod, texts):
    folder = add_cgroup(tmp_path, UID, layout)

    cgroups.put(pod, "")
    cgroups.enforce()

    assert read_cgroup(folder) == texts


RUNTIMES = [
    (SYSTEMD, "cri-containerd-{uid}.scope"),
    (SYSTEMD, "crio-{uid}.scope"),
    (SYSTEMD, "crio-{uid}.scope/container"),
    (SYSTEMD, "docker-{uid}.scope"),
    (CGROUPFS, "{uid}"),
    (CGROUPFS, "crio-{uid}"),
]


@pytest.mark.parametrize(("layout", "name"), RUNTIMES)
def test_each_container_gets_its_own_limits(cgroups, tmp_path, layout, name):
    folder, ids = add_cgroup(tmp_path, UID, layout), [each * 64 for each in "abc"]
    main, sidecar, sandbox = (add_cgroup(folder, each, name) for each in ids)
    monitor = add_cgroup(folder, ids[0], "crio-conmon-{uid}.scope")
    source = a_source(
        limited(name="main"),
        limited(name="waiting"),
        init=[limited("500", "512Mi", name="sidecar", restartPolicy="Always")],
        containerStatuses=[
            {"name": "main", "containerID": f"cri-o://{ids[0]}"},
            {"name": "waiting"},
        ],
        initContainerStatuses=[{"name": "sidecar", "containerID": f"containerd://{ids[1]}"}],
    )

    cgroups.put(source, "")
    cgroups.enforce()

    assert read_cgroup(main) == ("79", "200000 100000", GIB)
    assert read_cgroup(sidecar) == ("20", "50000 100000", str(1 << 29))
    assert read_cgroup(folder)[1:] == ("450000 100000", str(5 << 29))
    assert read_cgroup(sandbox) == read_cgroup(monitor) == UNTOUCHED


def test_a_pod_that_outgrew_its_limit_is_throttled_until_it_fits(cgroups, tmp_path, caplog):
    def limits_at(anon, cache=0):
        use_memory(folder, anon, cache)
        cgroups.enforce()
        return [(folder / name).read_text().strip() for name in ("memory.high", "memory.max")]

    folder = add_cgroup(tmp_path, UID)
    cgroups.put(a_source(limited()), "")

    assert limits_at(2 << 30) == limits_at(3 << 29) == [GIB, "max"]
    assert ["is throttled" in each.cause for each in caplog.records] == [True]
    assert limits_at(1 << 29, cache=4 << 30) == ["max", GIB]
    assert limits_at((1 << 30) + 4096) == ["max", GIB], "a limit that is in place stays"


def test_it_waits_for_the_cgroup_writes_once_and_undoes_a_reset(cgroups, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    cgroups.put(a_source(limited(memory="1000001k")), "")
    before = set(tmp_path.rglob("*"))
    cgroups.enforce()
    assert set(tmp_path.rglob("*")) == before

    folder = add_cgroup(tmp_path, UID)
    for _ in range(3):
        cgroups.enforce()
    (folder / "cpu.weight").write_text("1\n")
    cgroups.enforce()

    assert (caplog.messages, read_cgroup(folder)[0]) == (["limited"] * 3, "79")


def test_a_file_that_cannot_be_set_is_reported_once_and_stops_no_other(cgroups, tmp_path, caplog):
    folder = add_cgroup(tmp_path, UID)
    (folder / "cpu.weight").unlink()

    cgroups.put(a_source(limited()), "")
    cgroups.enforce()
    cgroups.enforce()

    assert caplog.messages == ["cannot limit"]
    assert ((folder / "memory.max").read_text(), (folder / "cpu.weight").exists()) == (GIB, False)


def test_a_running_pod_without_a_cgroup_is_reported(cgroups, caplog):
    source = a_source(limited())
    source.status.phase = "Running"

    cgroups.put(source, "")
    cgroups.enforce()

    assert "no cgroup among the BestEffort" in caplog.records[0].cause


def test_it_leaves_alone_what_kubelet_manages_and_pods_that_are_gone(cgroups, tmp_path):
    other = UID.replace("0", "1")
    burstable = add_cgroup(tmp_path, UID, "kubepods/burstable/pod{uid}")
    gone, odd = add_cgroup(tmp_path, other), add_cgroup(tmp_path, "x", CGROUPFS)

    for uid in (UID, other, "x"):
        cgroups.put(a_source(limited(), uid=uid), "")
    cgroups.listed({UID, "x"}, 0)
    cgroups.enforce()

    assert set(map(read_cgroup, (burstable, gone, odd))) == {UNTOUCHED}


def test_cgroup_v1_is_refused(tmp_path):
    with pytest.raises(UserError, match="is not a cgroup v2 tree"):
        Cgroups(tmp_path)
