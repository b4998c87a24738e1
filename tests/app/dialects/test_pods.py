import pytest

from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.quantity import MAX_AMOUNT, parse_quantity
from app.simulate.builders import pod_manifest
from extender.model.gang import GroupSpec, Membership
from extender.model.pod import Strictness
from tests.support.builders import a_pod, read_pod

QUANTITIES = {
    "2": 2000,
    "500m": 500,
    ".5": 500,
    "1.": 1000,
    "+1": 1000,
    "100u": 1,
    "1k": 1_000_000,
    "1Ki": 1_024_000,
    "1.5Mi": 1_572_864_000,
    "12e3": 12_000_000,
    "1E": MAX_AMOUNT,
    0.1: 100,
}


@pytest.mark.parametrize(("quantity", "milli"), QUANTITIES.items())
def test_quantities_round_up_as_in_kubernetes(quantity, milli):
    assert parse_quantity(quantity, milli=True) == milli


@pytest.mark.parametrize("text", ["", "NaN", "1GB", "1K", "-1", "1 Gi", "1e999999999", "0x10"])
def test_other_text_is_no_quantity(text):
    with pytest.raises(ValueError, match=r"quantity|negative"):
        parse_quantity(text)


def box(amount, resource="cpu", **more):
    return {"name": "box", "resources": {"requests": {resource: amount}}, **more}


def sidecar(amount, resource="cpu"):
    return box(amount, resource, restartPolicy="Always")


SPECS = {
    "containers add up": ({"containers": [box("1"), box("500m")]}, 1500),
    "a larger init container wins": (
        {"initContainers": [box("3")], "containers": [box("1")]},
        3000,
    ),
    "init containers do not add up": ({"initContainers": [box("2"), box("3")]}, 3000),
    "a sidecar adds": ({"initContainers": [sidecar("2")], "containers": [box("1")]}, 3000),
    "a sidecar adds to later init containers": ({"initContainers": [sidecar("1"), box("4")]}, 5000),
    "but not to earlier ones": ({"initContainers": [box("4"), sidecar("1")]}, 4000),
    "overhead comes on top": ({"initContainers": [box("2")], "overhead": {"cpu": "250m"}}, 2250),
    "a limit stands in for a request": (
        {"containers": [{"resources": {"limits": {"cpu": 2}}}]},
        2000,
    ),
    "pod-level requests replace the sum": (
        {"containers": [box("1")], "resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": 1}},
        5000,
    ),
}


@pytest.mark.parametrize(("spec", "millicores"), SPECS.values(), ids=SPECS.keys())
def test_requests_follow_kubernetes_arithmetic(spec, millicores):
    assert dict(read_pod({"spec": spec}).shape.requests) == {"cpu": millicores, "pods": 1}


@pytest.mark.parametrize(
    ("asked", "reason", "millicores"), [("1", "", 2000), ("3", "", 3000), ("9", "Infeasible", 2000)]
)
def test_a_resize_counts_the_larger_size_unless_it_is_infeasible(asked, reason, millicores):
    status = {
        "containerStatuses": [box("2")],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }

    pod = read_pod({"spec": {"containers": [box(asked)]}, "status": status})

    assert dict(pod.shape.requests)["cpu"] == millicores


POD_LEVEL_RESIZES = {
    "shrinking": ("1", "2", "1", "", 2000),
    "allocated, and not yet applied": ("1", "1", "4", "", 4000),
    "growing": ("3", "2", "2", "Deferred", 3000),
    "infeasible": ("9", "2", "2", "Infeasible", 2000),
}


@pytest.mark.parametrize(
    ("asked", "applied", "allocated", "reason", "millicores"),
    POD_LEVEL_RESIZES.values(),
    ids=POD_LEVEL_RESIZES.keys(),
)
def test_a_pod_level_resize_counts_likewise(asked, applied, allocated, reason, millicores):
    spec = {"containers": [box(7, "memory")], "resources": {"requests": {"cpu": asked}}}
    status = {
        "resources": {"requests": {"cpu": applied, "memory": 9}},
        "allocatedResources": {"cpu": allocated},
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }

    pod = read_pod({"spec": spec, "status": status})

    assert dict(pod.shape.requests) == {"cpu": millicores, "memory": 7, "pods": 1}


def test_kubelet_picks_gpus_container_by_container_and_reuses_an_init_containers():
    gpu = "nvidia.com/gpu"
    spec = {"initContainers": [box(2, gpu)], "containers": [box(1, gpu), box(2, gpu), box(2, gpu)]}

    shape = read_pod({"spec": spec}).shape

    assert (shape.gpus_per_container, dict(shape.requests)["gpu"]) == ((2, 1, 2), 5)


def test_the_marker_resource_asks_for_berth_and_is_not_counted():
    pod = read_pod({"spec": {"containers": [box(1, "berth.dev/scheduling")]}})

    assert (pod.managed, pod.shape.requests) == (True, (("pods", 1),))


def test_annotations_forgive_case_and_spaces():
    annotations = {"berth.dev/gang": "job", "berth.dev/gang-size": " 4 "}

    pod = a_pod(nvlink=" Required", annotations=annotations)

    assert (pod.shape.nvlink, pod.gang) == (
        Strictness.REQUIRED,
        Membership("default/job", (GroupSpec("default/job", 4),)),
    )


ERRORS = {
    "nvlink": ({"nvlink": "yes"}, "berth.dev/nvlink is 'yes'; use one of required, preferred"),
    "placement": ({"annotations": {"berth.dev/placement": "x"}}, "use one of pack, spread"),
    "no size": ({"annotations": {"berth.dev/gang": "job"}}, "needs berth.dev/gang-size"),
    "no name": ({"annotations": {"berth.dev/gang-size": "2"}}, "must give the gang's name"),
    "zero": ({"gang": ("job", 0)}, "gang-size is '0'; use a whole number from 1 to 8192"),
    "fraction": ({"gang": ("job", 1.5)}, "gang-size is '1.5'"),
    "huge": ({"gang": ("job", 10**30)}, "use a whole number"),
    "quantity": ({"memory": "lots"}, "resource memory: 'lots' is not a quantity"),
    "half a GPU": ({"gpus": 0.5}, "not a whole number of GPUs"),
}


@pytest.mark.parametrize(("details", "cause"), ERRORS.values(), ids=ERRORS.keys())
def test_an_error_names_its_cause(details, cause):
    assert cause in a_pod(**details).error


def test_a_uid_cannot_pass_for_a_gangs_key():
    manifest = pod_manifest("pod")
    manifest["metadata"]["uid"] = "default/job"

    assert "metadata.uid" in read_pod(manifest).error


def test_a_gang_member_knows_its_controller_and_when_it_finished():
    manifest = pod_manifest("pod", gang=("job", 2))
    manifest["metadata"]["ownerReferences"] = [{"uid": "other"}, {"uid": "job", "controller": True}]
    ends = ["2026-01-01T12:05:00Z", "2026-01-01T12:00:00Z", None]
    statuses = [{"state": {"terminated": {"finishedAt": end}}} for end in ends]
    manifest["status"] = {"phase": "Succeeded", "containerStatuses": statuses}

    pod = read_pod(manifest)

    assert (pod.controller, pod.finished) == ("job", 1_767_269_100)


def test_a_field_of_the_wrong_type_costs_only_that_field():
    manifest = pod_manifest("pod", 4, nodeName="node", tolerations="all", labels={"a": ["b"]})

    pod = PodReader().read(*salvage(manifest, PodObject))

    assert (pod.node, pod.shape.gpus) == ("node", 4)
    assert "Expected" in pod.error
