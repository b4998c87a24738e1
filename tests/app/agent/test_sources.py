"""The agent's sources, read as far as the `Node` that Berth makes of its annotations."""

import asyncio
import json
from dataclasses import replace

import pytest

from app.agent import smi
from app.agent.daemon import NodeSources
from app.agent.facts import LOST, NEEDS_RECOVERY, NEEDS_RESET, REMAP_FAILED, VARIABLE_IGNORED
from app.agent.host import HostFiles
from app.agent.kubelet_config import KubeletConfig
from app.agent.runtime import RuntimeFiles
from app.dialects.gpus.topo_matrix import parse_matrix
from app.simulate.builders import topo_matrix
from extender.model.node import ObservedDevices
from tests.support.builders import a_node
from tests.support.commands import ROOT, berth
from tests.support.gpu_node import POD_UID, device, memory, pod, uuid_of

CAPTURES = sorted((ROOT.parent / "shared/data/topo").glob("*.txt"))
CDI_SPEC = "var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json"


def sources_of(node, *, nri=False):
    host = HostFiles(node.root, KubeletConfig(node.root, node.root / "kubelet.yaml"))
    return NodeSources(node.socket, host, RuntimeFiles(node.root, node.root / "vgpu", nri))


def write_cdi_spec(node, names=None, hooked=()):
    hook = {"hookName": "createRuntime", "args": ["nvidia-cdi-hook", "apply-cuda-memory-limits"]}
    devices = [
        {"name": name, "containerEdits": {"hooks": [hook]} if index in hooked else {}}
        for index, name in enumerate(names or map(uuid_of, range(node.count)))
    ]
    return node.write(CDI_SPEC, json.dumps({"cdiVersion": "0.5.0", "devices": devices}))


def seen(node, sources=None, gpus=None, **details):
    sources = sources or sources_of(node)
    sources.ask_driver(thorough=True)
    asyncio.run(sources.ask_kubelet())
    annotations = sources.annotations(with_errors=True)
    return a_node(gpus=gpus or node.count, annotations=annotations, **details)


def test_gpus_links_and_who_has_which(gpu_node):
    gpu_node.pods = [
        pod("team/pair", gpu_node.gpu(3), gpu_node.gpu(2), gpu_node.gpu(3)),
        pod("team/web"),
    ]

    node = seen(gpu_node)

    assert [gpu.uuid for gpu in node.gpu_devices] == list(map(uuid_of, range(4)))
    assert (node.kind.memory_mib, node.can_share, node.error) == (24576, True, "")
    assert node.gpu_links.pair_scores[2][3] > 1000
    assert node.observed == {"team/pair": ObservedDevices(0b1100, ((0, 2),))}


@pytest.mark.parametrize("capture", CAPTURES or [None], ids=lambda path: path and path.stem)
def test_a_recorded_matrix_arrives_with_every_link_and_nic(gpu_node, capture):
    if capture is None:
        pytest.skip("../shared/data/topo is absent")
    expected = parse_matrix(capture.read_text())
    gpu_node.count = gpus = expected.gpus
    gpu_node.devices = list(map(gpu_node.gpu, range(gpus)))
    gpu_node.write("topo", capture.read_text())
    gpu_node.write("gpu", "".join(f"{n}, {uuid_of(n)}, 0, 81559, No\n" for n in range(gpus)))

    assert seen(gpu_node).gpu_links == expected
    assert bool(expected.near_nics[1]) or "10nic" not in capture.name


def test_zones_with_what_kubelet_pins(gpu_node):
    gpu_node.write("kubelet.yaml", "topologyManagerPolicy: restricted\ntopologyManagerScope: pod\n")
    gpu_node.cpus, gpu_node.blocks = range(1, 16), [memory(1 << 36, 0), memory(1 << 35, 1)]
    gpu_node.devices.append(device("vf0", 1, "example.com/nic"))
    gpu_node.pods = [pod("a/b", gpu_node.gpu(2), cpus=[4, 12], blocks=[memory(1 << 30, 1)])]

    node = seen(gpu_node)

    assert (node.zones.policy, node.zones.per_pod, node.zones.gpu_masks) == (
        "restricted",
        True,
        (3, 12),
    )
    assert node.zones.resources == ("cpu", "example.com/nic", "memory", "gpu")
    assert node.zones.allocatable == ((7000, 8000), (0, 1), (1 << 36, 1 << 35), (2, 2))
    assert node.observed["a/b"].pinned == ((0, 2000), (0, 0), (0, 1 << 30), (0, 1))


def test_kubelets_flag_gives_the_policy_and_sysfs_stands_in_for_the_plugin(gpu_node):
    gpu_node.write(
        "proc/7/cmdline", "kubelet\0--config=/c\0--topology-manager-policy\0single-numa-node\0"
    )
    gpu_node.devices = [device(uuid_of(index)) for index in range(4)]
    for index in range(4):
        gpu_node.write(
            f"sys/bus/pci/devices/0000:{index + 16:02x}:00.0/numa_node", f"{index % 2}\n"
        )

    zones = seen(gpu_node).zones

    assert (zones.policy, zones.resources, zones.gpu_masks) == ("single-numa-node", (), (5, 10))


def test_health_as_kubelet_and_the_driver_see_it(gpu_node):
    del gpu_node.devices[0]
    gpu_node.write(
        "remapped-rows", f"{uuid_of(1)}, 1, 0\n{uuid_of(2)}, No, Yes\n{uuid_of(3)}, 0, 0\n"
    )

    node = seen(gpu_node)

    assert [gpu[1:3] for gpu in node.gpu_devices] == [
        (False, ""),
        (True, NEEDS_RESET),
        (True, REMAP_FAILED),
        (True, ""),
    ]
    assert node.gpus == 3


@pytest.mark.parametrize("known_before", [True, False])
@pytest.mark.parametrize("lost", [1, 3])
def test_a_gpu_that_falls_off_the_bus_keeps_its_place(gpu_node, known_before, lost):
    sources = sources_of(gpu_node)
    if known_before:
        seen(gpu_node, sources)
    gpu_node.rows[lost] = "Unable to determine the device handle for GPU0000:11:00.0: Unknown Error"
    gpu_node.write("gpu", "\n".join(gpu_node.rows))

    gpus = seen(gpu_node, sources).gpu_devices

    assert [(gpu.uuid, gpu.error) for gpu in gpus] == [
        (uuid_of(n), LOST * (n == lost)) for n in range(4)
    ]


def test_memory_is_reported_only_on_gpus_with_a_holder_pod(gpu_node):
    gpu_node.write("compute-apps", f"{uuid_of(0)}, 4242, 20700\n{uuid_of(0)}, 1, 900\n")
    assert seen(gpu_node).memory_used_mib == {}

    gpu_node.pods = [pod("berth/berth-holder-1", gpu_node.gpu(0))]

    assert seen(gpu_node).memory_used_mib == {POD_UID: 20480}


def test_replicas_are_not_taken_for_gpus(gpu_node):
    gpu_node.devices = [device(f"{uuid_of(n // 2)}::{n % 2}", n // 4) for n in range(8)]
    gpu_node.pods = [pod("a/b", gpu_node.devices[5])]

    node = seen(gpu_node, gpus=8, labels={"nvidia.com/gpu.replicas": "2"})

    assert (node.gpus, node.gpu_devices, node.gpu_links, node.error) == (8, (), None, "")
    assert node.observed == {"a/b": ObservedDevices(0, ((0, 1),))}


def test_a_missing_driver_is_an_error_only_where_kubelet_offers_gpus(gpu_node):
    (gpu_node.root / "bin/nvidia-smi").write_text("#!/bin/sh\necho NVIDIA-SMI has failed; exit 9")
    assert "nvidia-smi: NVIDIA-SMI has failed" in seen(gpu_node).error

    gpu_node.devices = []

    assert seen(gpu_node).error == ""


def test_once_prints_what_it_finds_and_names_a_socket_that_is_dead(gpu_node):
    gpu_node.stop()

    result = berth("agent", "--once", *gpu_node.options)

    assert len(json.loads(result.stdout)["berth.dev/devices"]["gpus"]) == 4
    assert result.returncode == 1
    assert f"berth: kubelet does not answer at {gpu_node.socket}" in result.stderr


def test_the_first_report_that_offers_a_gpu_names_it_as_the_plugins_cdi_spec_does(gpu_node):
    sources, devices, gpu_node.devices = sources_of(gpu_node), gpu_node.devices, []
    assert not seen(gpu_node, sources).can_share

    write_cdi_spec(gpu_node)
    gpu_node.devices = devices
    asyncio.run(sources.ask_kubelet())

    node = a_node(gpus=4, annotations=sources.annotations(with_errors=True))
    assert (node.can_share, node.device_prefix) == (True, "k8s.device-plugin.nvidia.com/gpu=")


NAMING = {
    "no CDI": (lambda _: None, False, ""),
    "NRI": (write_cdi_spec, True, ""),
    "NRI without CDI": (lambda _: None, True, "NRI needs"),
    "named by index": (lambda node: write_cdi_spec(node, "0123"), False, "deviceIDStrategy"),
    "a damaged spec": (lambda node: node.write(CDI_SPEC, "{"), False, "does not name every GPU"),
}


@pytest.mark.parametrize(("prepare", "nri", "cause"), NAMING.values(), ids=NAMING.keys())
def test_a_node_shares_only_if_a_gpus_name_would_work(gpu_node, prepare, nri, cause):
    prepare(gpu_node)
    sources = sources_of(gpu_node, nri=nri)

    node = seen(gpu_node, sources)

    assert (node.can_share, node.uses_nri, node.gpus) == (not cause, nri, 4)
    assert cause in node.cannot_share
    assert node.cannot_share == sources.errors["sharing"]


RUNTIMES = {
    "the variable is ignored": ("all", "", False, True),
    "the device came, but the driver fails": ("all", "nvidiactl", False, False),
    "not asked for": ("", "", False, False),
    "NRI, which goes by annotation": ("all", "", True, False),
}


@pytest.mark.parametrize(("asked", "got", "nri", "named"), RUNTIMES.values(), ids=RUNTIMES.keys())
def test_a_runtime_that_gives_the_agent_no_gpu_is_named(
    gpu_node, monkeypatch, asked, got, nri, named
):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", asked)
    gpu_node.write(f"dev/{got or 'null'}", "")
    gpu_node.write("bin/nvidia-smi", "#!/bin/sh\nexit 9")

    node = seen(gpu_node, sources_of(gpu_node, nri=nri))

    assert (node.gpus, node.can_share, node.cannot_share) == (4, False, VARIABLE_IGNORED * named)
    assert (VARIABLE_IGNORED in node.error) == named


@pytest.mark.parametrize("fault", [LOST, NEEDS_RECOVERY, NEEDS_RESET, REMAP_FAILED])
def test_a_faulty_gpu_does_not_decide_how_the_others_are_shared(gpu_node, monkeypatch, fault):
    *healthy, last = smi.read_gpus()
    gpus = [*(replace(gpu, can_limit=True) for gpu in healthy), replace(last, fault=fault)]
    monkeypatch.setattr("app.agent.nvml.read_gpus", lambda: gpus)
    write_cdi_spec(gpu_node, [gpu.uuid for gpu in healthy], hooked=range(3))
    gpu_node.write("sys/fs/cgroup/cgroup.controllers", "cpu memory")

    node = seen(gpu_node)

    assert (node.can_share, node.memory_limiter, node.unhealthy_gpus) == (True, "driver", 0b1000)


LIMITERS = {
    "all that the hook needs": ({}, "driver"),
    "and HAMi-core too": ({"hami_core": True}, "driver"),
    "an old plugin": ({"hooked": ()}, ""),
    "one GPU without the hook": ({"hooked": (0, 1, 2)}, ""),
    "cgroup v1": ({"cgroup_v2": False}, ""),
    "an old driver": ({"can_limit": False}, ""),
    "MIG": ({"mig": True}, ""),
    "HAMi-core on an old driver": ({"can_limit": False, "hami_core": True}, "hami-core"),
}


@pytest.mark.parametrize(("unlike", "expected"), LIMITERS.values(), ids=LIMITERS.keys())
def test_what_limits_a_shares_memory(gpu_node, monkeypatch, unlike, expected):
    has = {"hooked": range(4), "cgroup_v2": True, "can_limit": True, "mig": False} | unlike
    gpus = [replace(gpu, can_limit=has["can_limit"], mig=has["mig"]) for gpu in smi.read_gpus()]
    monkeypatch.setattr("app.agent.nvml.read_gpus", lambda: gpus)
    write_cdi_spec(gpu_node, hooked=has["hooked"])
    if has["cgroup_v2"]:
        gpu_node.write("sys/fs/cgroup/cgroup.controllers", "cpu memory")
    for name in ("libvgpu.so", "ld.so.preload") if has.get("hami_core") else ("libvgpu.so",):
        gpu_node.write(f"vgpu/{name}", "x")

    assert seen(gpu_node).memory_limiter == expected


def test_a_gpu_that_is_offered_as_slices_or_replicas_is_healthy(gpu_node):
    gpu_node.write("gpu", "\n".join([*gpu_node.rows, f"{uuid_of(1)}, 0, Enabled"]))
    gpu_node.devices[1:] = [
        device("MIG-5d1c", 0, "nvidia.com/mig-1g.6gb"),
        device(f"{uuid_of(2)}::0", 1, "nvidia.com/gpu.shared"),
    ]

    node = seen(gpu_node)

    assert (node.offered_gpus, node.unhealthy_gpus) == (0b0001, 0b1000)


def test_the_pcie_paths_that_nvlinks_hide_are_published(gpu_node):
    gpu_node.write("paths", topo_matrix(4, lambda *pair: "PIX" if {*pair} == {0, 1} else None))

    scores = seen(gpu_node).gpu_links.pair_scores

    assert (scores[0][1], scores[2][3]) == (1250, 1220)


def test_an_unknown_policy_is_logged_with_what_kubelet_reads(gpu_node, caplog):
    assert seen(gpu_node).error == ""
    assert caplog.records[0].cause.endswith("give it /kubelet.yaml as --kubelet-config")

    gpu_node.write("kubelet.yaml", "kind: KubeletConfiguration")
    gpu_node.write("proc/7/cmdline", "kubelet\0--config=/kubelet.yaml\0--config-dir=/c.d\0")

    assert seen(gpu_node).error == ""
    assert caplog.records[1].cause.endswith("policy: give it /c.d as --kubelet-config-dir")


@pytest.mark.parametrize("as_variables", [False, True])
def test_the_flags_reach_the_report(gpu_node, monkeypatch, as_variables):
    gpu_node.write("proc/7/cmdline", "kubelet\0--config-dir=/d\0")
    gpu_node.write("proc/sys/kernel/random/boot_id", "a-boot\n")
    drop_ins = gpu_node.write("d/a.conf", "topologyManagerPolicy: restricted").parent
    gpu_node.write("vgpu/libvgpu.so", "x")
    gpu_node.write("vgpu/ld.so.preload", "x")

    flags = ["--nri", f"--kubelet-config-dir={drop_ins}", *gpu_node.options]
    if as_variables:
        for name, _, value in (flag[2:].partition("=") for flag in flags):
            monkeypatch.setenv(f"BERTH_{name.upper().replace('-', '_')}", value or "true")
        flags = [f"--host-root={gpu_node.root}"]

    result = berth("agent", "--once", *flags)

    report = json.loads(result.stdout)["berth.dev/devices"]
    assert (report["numa"]["policy"], report["bootID"]) == ("restricted", "a-boot")
    assert (report["nri"], report["memoryLimiter"]) == (True, "hami-core")
