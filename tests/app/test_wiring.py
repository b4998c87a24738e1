"""Wiring: what the webhook gives a sharer, what is read of it, and what its container then sees."""

import pytest

from app.admission.wiring import hide_gpus_from_debuggers, wire_sharer
from app.dialects import names
from app.dialects.gpus.holder_pods import binding_annotations
from app.dialects.gpus.wiring import VISIBLE_DEVICES, env_from_annotation
from app.simulate.builders import pod_manifest
from extender.model.sharing import as_wired_on
from extender.state.actions import Binding, GpuShareAssignment
from tests.support.builders import node_with_agent, read_pod, share

REQUEST, LIMIT = "NVIDIA_GPU_MEMORY_REQUEST", "NVIDIA_GPU_MEMORY_LIMIT"
HAMI = "CUDA_DEVICE_MEMORY_LIMIT"
DEVICES = env_from_annotation(VISIBLE_DEVICES, names.VISIBLE)
HOOK = [env_from_annotation(name, names.MEMORY_LIMIT) for name in (REQUEST, LIMIT)]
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
    return records, {e["name"]: paths.get(e["valueFrom"]["fieldRef"]["fieldPath"], "") for e in env}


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
    "half of the limit": (with_env([DEVICES, HOOK[1]]), "only a part of the memory limit"),
    "the limit in one of two": (with_env([DEVICES, *HOOK], [DEVICES]), "only a part"),
    "the limit twice": (with_env([DEVICES, *HOOK], [DEVICES, *HOOK]), "only a part"),
    "by hand": (with_env([DEVICES]), ""),
    "by hand, behind a sidecar": (with_env([], [DEVICES]), ""),
    "by hand, with the limit": (with_env([DEVICES, *HOOK]), ""),
}


@pytest.mark.parametrize(("manifest", "words"), WIRINGS.values(), ids=WIRINGS.keys())
def test_what_counts_as_wired(manifest, words):
    error = read_pod(manifest).gpu_env_error

    assert words in error
    assert bool(error) == bool(words)


TAINTED = node_with_agent("tainted", node={"taints": [{"key": "x", "effect": "NoSchedule"}]})
LIMITS = {
    "every node can": ([NEW], {}, True),
    "none can": ([OLD, WITH_HAMI], {}, False),
    "no node yet": ([], {}, False),
    "only some can": ([NEW, OLD], {}, False),
    "it selects those": ([NEW, OLD], {"nodeSelector": {"pool": "new"}}, True),
    "it does not tolerate the others": ([NEW, TAINTED], {}, True),
    "the size is unknown": ([node_with_agent(memory_mib=0, memoryLimiter="driver")], {}, False),
}


@pytest.mark.parametrize(("nodes", "spec", "expected"), LIMITS.values(), ids=LIMITS.keys())
def test_the_hooks_variables_are_set_only_if_no_node_would_fail_them(nodes, spec, expected):
    pod = read_pod(admitted(sharer(**spec), *nodes))

    assert (pod.shape.has_enforced_limit, pod.gpu_env_error) == (expected, "")


@pytest.mark.parametrize(
    ("node", "enforcement", "limits"),
    [
        (NEW, "driver", {REQUEST: "6144", LIMIT: "6144"}),
        (WITH_HAMI, "hami-core", {}),
        (OLD, "advisory", {}),
    ],
)
def test_what_the_container_sees_and_the_binding_records(node, enforcement, limits):
    manifest = admitted(sharer(), node)

    records, env = bound(manifest, node)

    assert env == {VISIBLE_DEVICES: "GPU-0", "GPU_PORTION": "0.25", HAMI: "6144m"} | limits
    assert records[names.ENFORCEMENT] == enforcement
    assert all(key.startswith(names.PREFIX) for key in records)
    running = read_pod(sharer(records, nodeName=node.name))
    assert running.shape.has_enforced_limit == bool(limits)


@pytest.mark.parametrize("node", [NEW, WITH_HAMI])
def test_a_pod_without_a_limiters_variables_is_not_called_limited(node):
    assert bound(with_env([DEVICES]), node)[0][names.ENFORCEMENT] == "advisory"


def test_under_nri_the_binding_names_the_device_and_the_pod_names_no_runtime_class():
    manifest = admitted(sharer(), WITH_NRI)

    records, _ = bound(manifest, WITH_NRI)

    assert records["nvidia.cdi.k8s.io/container.main"] == "k8s.device-plugin.nvidia.com/gpu=GPU-0"
    assert "runtimeClassName" not in manifest["spec"]


def test_the_variables_go_to_the_named_container_and_twice_is_as_once():
    setup = {"name": "setup", "env": [ALL_GPUS, {"name": "KEPT", "value": "1"}]}
    manifest = sharer({"gpu-fraction-container-name": "setup"}, initContainers=[setup])
    assert "container setup will not find its GPU" in read_pod(manifest).gpu_env_error

    spec = admitted(admitted(manifest, OLD), OLD)["spec"]

    assert not read_pod(manifest).gpu_env_error
    assert [each["name"] for each in setup["env"]] == [VISIBLE_DEVICES, "GPU_PORTION", HAMI, "KEPT"]
    assert spec["containers"][0]["env"] == [NO_GPU]
    assert spec["runtimeClassName"] == "nvidia"


def test_a_second_container_that_was_wired_by_hand_keeps_its_gpu_and_nothing_is_enforced():
    pod = read_pod(admitted(with_env([], [DEVICES]), NEW))

    assert (pod.wired_containers, pod.gpu_env_error) == (("c0", "c1"), "")
    assert not pod.shape.has_enforced_limit


def test_only_a_sharers_new_debuggers_are_changed():
    def debuggers(annotations):
        old = {"spec": {"ephemeralContainers": [{"name": "old"}]}}
        both = [{"name": "old"}, {"name": "new", "env": [ALL_GPUS]}]
        hide_gpus_from_debuggers(sharer(annotations, ephemeralContainers=both), old)
        return [each.get("env") for each in both]

    assert debuggers({names.HOLDER_PODS: "kube-system/h"}) == [None, [NO_GPU]]
    assert debuggers({names.HOLDER_PODS: ""}) == [None, [ALL_GPUS]]
