"""Wiring: what the webhook gives a sharer, what is read of it, and what its container then sees."""

import pytest

from app.admission.wiring import hide_gpus_from_debuggers, nri_warnings, wire_sharer
from app.dialects import names
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.holder_pods import binding_annotations
from app.dialects.gpus.wiring import (
    VISIBLE_DEVICES,
    enforcement_of,
    env_from_annotation,
    gpu_env_for,
)
from app.simulate.builders import pod_manifest
from extender.model.gpus import GpuShare
from extender.model.sharing import as_wired_on
from extender.state.actions import Binding, GpuShareAssignment
from tests.support.builders import node_with_agent, read_pod, share

REQUEST, LIMIT = "NVIDIA_GPU_MEMORY_REQUEST", "NVIDIA_GPU_MEMORY_LIMIT"
HAMI = "CUDA_DEVICE_MEMORY_LIMIT"
DEVICES = env_from_annotation(VISIBLE_DEVICES, names.VISIBLE)
HOOK, OTHER_HOOK = (gpu_env_for(GpuShare())[-2:] for _ in range(2))
NO_GPU, ALL_GPUS = ({"name": VISIBLE_DEVICES, "value": each} for each in ("void", "all"))

OLD = node_with_agent("old", node={"labels": {"pool": "old"}})
NEW = node_with_agent("new", memoryLimiter="driver", node={"labels": {"pool": "new"}})
WITH_HAMI = node_with_agent("hami", memoryLimiter="hami-core")
WITH_NRI = node_with_agent("nri", nri=True)


def sharer(annotations=(), **details):
    manifest = pod_manifest(
        "p", 0, annotations=share(0.25) | dict(annotations), wired=False, **details
    )
    manifest["metadata"]["uid"] = "p"
    return manifest


def admitted(manifest, *nodes):
    wire_sharer(manifest, read_pod(manifest).shape, nodes, "nvidia")
    return manifest


def bound(manifest, node):
    """Return the Binding's annotations, and the first container's variables from kubelet."""
    shares = (GpuShareAssignment(0, "h", "GPU-0", "GPU-0", 24576, True),)
    binding = Binding(as_wired_on(read_pod(manifest), node), node.name, 1, shares=shares)
    records = binding_annotations(binding, "kube-system")
    paths = {f"metadata.annotations['{key}']": value for key, value in records.items()}
    env = manifest["spec"]["containers"][0]["env"]
    fields = {each["name"]: each["valueFrom"].get("fieldRef") for each in env}
    return records, {name: paths.get(ref["fieldPath"], "") for name, ref in fields.items() if ref}


def isolated(manifest, container=0):
    """Add the mounts that kai-resource-isolator does."""
    paths = ("/usr/local/vgpu", "/etc/ld.so.preload")
    mounts = [{"name": "kai-resource-isolator-vgpu", "mountPath": each} for each in paths]
    manifest["spec"]["containers"][container]["volumeMounts"] = mounts
    return manifest


def with_env(*envs):
    return sharer(containers=[{"name": f"c{n}", "env": env} for n, env in enumerate(envs)])


WIRINGS = {
    "nothing": (with_env([]), "will not find its GPU"),
    "only the portion": (
        with_env([env_from_annotation("GPU_PORTION", names.PORTION)]),
        "will not find its GPU",
    ),
    "only the limit": (with_env(HOOK), "will not find its GPU"),
    "overridden": (with_env([DEVICES, ALL_GPUS]), "will not find its GPU"),
    "by hand": (with_env([DEVICES]), ""),
    "by hand, behind a sidecar": (with_env([], [DEVICES]), ""),
    "by hand, with the limit": (with_env([DEVICES, *HOOK]), ""),
}


@pytest.mark.parametrize(("manifest", "words"), WIRINGS.values(), ids=WIRINGS.keys())
def test_what_counts_as_wired(manifest, words):
    error = read_pod(manifest).gpu_env_error

    assert words in error
    assert bool(error) == bool(words)


def from_config_map(variable, name, key):
    return {"name": variable, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}}


UNLIMITED = {
    "half of the limit": [[DEVICES, HOOK[1]]],
    "two ConfigMaps": [[DEVICES, HOOK[0], OTHER_HOOK[1]]],
    "not Berth's ConfigMap": [[DEVICES, *(from_config_map(k, "own", k) for k in (REQUEST, LIMIT))]],
    "another key": [
        [DEVICES, *(from_config_map(k, "berth-gpu-limit-", "x") for k in (REQUEST, LIMIT))]
    ],
    "overridden": [[DEVICES, *HOOK, {"name": LIMIT, "value": "99999"}]],
    "the limit in one of two": [[DEVICES, *HOOK], [DEVICES]],
    "the limit twice": [[DEVICES, *HOOK], [DEVICES, *HOOK]],
}


@pytest.mark.parametrize("envs", UNLIMITED.values(), ids=UNLIMITED.keys())
def test_a_limit_that_would_not_hold_is_not_given(envs):
    pod = read_pod(with_env(*envs))

    assert (pod.gpu_env_error, pod.limit_config_map, pod.shape.can_be_limited) == ("", "", False)


def test_a_copy_gets_a_config_map_of_its_own_and_has_the_same_shape():
    manifest = admitted(sharer())
    first, second = read_pod(manifest), read_pod(admitted(manifest))

    assert first.limit_config_map != second.limit_config_map
    assert first.shape == second.shape


@pytest.mark.parametrize("nodes_at_creation", [[], [OLD, NEW]])
@pytest.mark.parametrize(
    ("node", "enforcement"),
    [
        (NEW, "driver"),
        (WITH_HAMI, "hami-core"),
        (OLD, "advisory"),
        (node_with_agent(memory_mib=0, memoryLimiter="driver"), "advisory"),
    ],
)
def test_what_the_container_sees_and_the_binding_records(nodes_at_creation, node, enforcement):
    manifest = admitted(isolated(sharer()), *nodes_at_creation)

    records, env = bound(manifest, node)

    assert env == {VISIBLE_DEVICES: "GPU-0", "GPU_PORTION": "0.25", HAMI: "6144m"}
    assert records[names.ENFORCEMENT] == enforcement
    assert all(key.startswith(names.PREFIX) for key in records)
    assert enforcement_of(read_pod(sharer(records, nodeName=node.name))) == enforcement


@pytest.mark.parametrize("node", [NEW, WITH_HAMI])
def test_a_pod_without_a_limiters_variables_is_not_called_limited(node):
    assert bound(isolated(with_env([DEVICES])), node)[0][names.ENFORCEMENT] == "advisory"


@pytest.mark.parametrize("manifest", [sharer(), isolated(with_env([], []), container=1)])
def test_hami_core_is_claimed_only_for_a_container_that_preloads_it(manifest):
    assert bound(admitted(manifest), WITH_HAMI)[0][names.ENFORCEMENT] == "advisory"


def test_under_nri_the_binding_names_the_device_and_the_pod_names_no_runtime_class():
    manifest = admitted(sharer(), WITH_NRI)

    records, _ = bound(manifest, WITH_NRI)

    assert records["nvidia.cdi.k8s.io/container.main"] == "k8s.device-plugin.nvidia.com/gpu=GPU-0"
    assert "runtimeClassName" not in manifest["spec"]


@pytest.mark.parametrize(
    ("chars", "node", "count"), [(54, WITH_NRI, 1), (53, WITH_NRI, 0), (54, OLD, 0)]
)
def test_a_name_that_is_too_long_for_nri_is_said_at_admission(chars, node, count):
    source = convert(sharer(containers=[{"name": "x" * chars}]), PodObject)

    assert len(list(nri_warnings(source, [node]))) == count


def test_the_variables_go_to_the_named_container_and_twice_is_as_once():
    setup = {"name": "setup", "env": [ALL_GPUS, {"name": "KEPT", "value": "1"}]}
    manifest = sharer({"gpu-fraction-container-name": "setup"}, initContainers=[setup])
    assert "container setup will not find its GPU" in read_pod(manifest).gpu_env_error

    spec = admitted(admitted(manifest, OLD), OLD)["spec"]

    assert not read_pod(manifest).gpu_env_error
    assert [each["name"] for each in setup["env"]] == [
        VISIBLE_DEVICES,
        "GPU_PORTION",
        HAMI,
        REQUEST,
        LIMIT,
        "KEPT",
    ]
    assert spec["containers"][0]["env"] == [NO_GPU]
    assert spec["runtimeClassName"] == "nvidia"


def test_a_second_container_that_was_wired_by_hand_keeps_its_gpu_and_nothing_is_enforced():
    pod = read_pod(admitted(with_env([], [DEVICES]), NEW))

    assert (pod.wired_containers, pod.gpu_env_error) == (("c0", "c1"), "")
    assert not pod.shape.can_be_limited


def test_only_a_sharers_new_debuggers_are_changed():
    def debuggers(annotations):
        old = {"spec": {"ephemeralContainers": [{"name": "old"}]}}
        both = [{"name": "old"}, {"name": "new", "env": [ALL_GPUS]}]
        hide_gpus_from_debuggers(sharer(annotations, ephemeralContainers=both), old)
        return [each.get("env") for each in both]

    assert debuggers({names.HOLDER_PODS: "kube-system/h"}) == [None, [NO_GPU]]
    assert debuggers({names.HOLDER_PODS: ""}) == [None, [ALL_GPUS]]
