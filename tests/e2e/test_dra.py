"""Dynamic Resource Allocation behind the real kube-scheduler, with what 1.36 has on by default."""

import pytest

from app.lab.fake_nodes.kubelets import ADMIT_SECONDS, RUN_SECONDS
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, queue_manifest
from tests.support import dra
from tests.support.dra import API, ATTRIBUTES, claiming, exactly, resource_slice, template
from tests.support.e2e.queues import QUEUE, events, install_queues, pod_in, until_status
from tests.support.e2e.waiting import wait_for
from tests.support.forks import ForkingLab

GATES = (
    "DRAConsumableCapacity",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
)
CLAIMS = f"/apis/{API}/namespaces/default/resourceclaims"


@pytest.fixture(scope="module")
def lab():
    with ForkingLab.running(feature_gates=GATES) as lab:
        install_queues(lab.cluster)
        lab.cluster.create_all(dra.stock_classes())
        lab.start_controller_manager()
        lab.start_kubelets()
        yield lab


@pytest.fixture
def cluster(shared_install):
    yield shared_install
    shared_install.cluster.remove_all_pods()
    wait_for(lambda: not any(allocations(shared_install).values()), "claims to be deallocated")


def add(install, *slices, **details):
    """Add slices and their nodes. The nodes come last, so that both schedulers have the slices."""
    install.create_temporary(*slices)
    nodes = dict.fromkeys(each["spec"]["nodeName"] for each in slices)
    install.add_nodes(*(node_manifest(name, 0, **details) for name in nodes))


def allocations(install):
    """Return each claim's allocation, by the name of the pod that owns it, or else by its own."""
    return {
        each["metadata"].get("ownerReferences", [each["metadata"]])[0]["name"]: each["status"].get(
            "allocation"
        )
        for each in install.cluster.call("GET", CLAIMS)["items"]
    }


def devices_of(install, name):
    return sorted(each["device"] for each in allocations(install)[name]["devices"]["results"])


def test_the_allocated_devices_are_the_linked_pair_that_berth_chose(cluster):
    config = [{"opaque": {"driver": dra.DRIVER, "parameters": {"sharing": "none"}}}]
    cluster.create_temporary(template("one", exactly()), template("two", exactly(2), config=config))
    add(cluster, resource_slice("a", 6), topology=bridged_pairs(6))
    cluster.create(claiming("single", template="one"))
    cluster.running("single")
    assert devices_of(cluster, "single") == ["gpu-0"]

    # kube-scheduler would give the first of these gpu-1 and gpu-2.
    cluster.create(
        *(claiming(name, template="two", nvlink="required", gang=("g", 2)) for name in "xy")
    )

    cluster.running("x", "y")
    pairs = {name: devices_of(cluster, name) for name in "xy"}
    assert sorted(pairs.values()) == [["gpu-2", "gpu-3"], ["gpu-4", "gpu-5"]]
    for name, pair in pairs.items():
        recorded = cluster.cluster.pods()[name]["metadata"]["annotations"]["berth.dev/gpus"]
        assert [f"gpu-{each}" for each in recorded.split(",")] == pair
    assert allocations(cluster)["x"]["devices"]["config"] == [config[0] | {"source": "FromClaim"}]


def test_a_choice_that_a_crashed_berth_left_is_undone(cluster):
    add(cluster, resource_slice("a", 2))
    cluster.create_temporary(dra.claim("left", exactly(2)), template("two", exactly(2)))
    cluster.stop_berth(cluster.berth)
    pod = cluster.cluster.create(claiming("stuck", claim="left", nodeSelector={"no": "node"}))
    status = dra.allocated("gpu-0", "gpu-1")
    status["reservedFor"] = [{"resource": "pods", "name": "stuck", "uid": pod["metadata"]["uid"]}]
    cluster.cluster.call("PATCH", f"{CLAIMS}/left/status", {"status": status})

    cluster.restart_berth()
    cluster.create(claiming("next", template="two"))

    cluster.running("next")
    assert allocations(cluster)["left"] is None


def test_plain_requests_and_claims_are_planned_queued_and_reclaimed_alike(cluster):
    cluster.create_temporary(
        queue_manifest("x"), queue_manifest("y", 4), template("two", exactly(2))
    )
    add(cluster, resource_slice("a", 2))
    cluster.create(
        pod_in("x", "plain", 2, gang=("g", 2)),
        claiming("claimed", template="two", gang=("g", 2), labels={QUEUE: "x"}),
    )
    cluster.until_explained("plain", "does not fit as a whole")
    assert not cluster.bound()

    add(cluster, resource_slice("b", 2))
    assert {node for node, _ in cluster.running("plain", "claimed")} == {"a", "b"}
    until_status(cluster, "x", allocated="4")
    cluster.create(pod_in("y", "owed", 2), claiming("too", template="two", labels={QUEUE: "y"}))

    cluster.running("owed", "too")
    assert devices_of(cluster, "owed") == ["gpu-0", "gpu-1"]
    assert len(events(cluster, "Reclaimed")) == 2


def test_a_reclaim_goes_where_the_selector_matches(cluster):
    large = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"
    recent = f"{ATTRIBUTES}.cudaComputeCapability.isGreaterThan(semver('7.5.0'))"
    cluster.create_temporary(
        queue_manifest("x"),
        queue_manifest("y", 1),
        template("large", exactly(where=f"{large} && {recent}")),
    )
    add(cluster, resource_slice("a", 1, product="A100", memory="40Gi"))
    cluster.create(pod_in("x", "borrower"))
    cluster.running("borrower")
    add(cluster, resource_slice("b", 1))

    cluster.create(claiming("owed", template="large", labels={QUEUE: "y"}))

    assert cluster.running("owed")[0][0] == "a"


def test_shares_partitions_taints_and_channels_count_as_kube_scheduler_counts_them(cluster):
    tolerant = [{"key": "repair", "operator": "Exists"}]
    requests = {
        "share": exactly(memory="8Gi", where=f"{ATTRIBUTES}.productName == 'shared'"),
        "half": dra.of_profile("3g.20gb"),
        "tolerant": exactly(tolerations=tolerant, where=f"{ATTRIBUTES}.uuid == 'GPU-c-0'"),
        "channel": exactly(1, dra.CHANNEL),
    }
    cluster.create_temporary(
        queue_manifest("q"),
        dra.taint_rule(pool="c"),
        *(template(name, request) for name, request in requests.items()),
    )
    shared = dra.slice_of("b", [dra.shareable(node="b", product="shared")])
    channels = map(dra.channel_slice, "ab")
    add(cluster, dra.partitionable_slice("a"), shared, resource_slice("c", 1), *channels)
    numbers = {"share": 2, "half": 2, "tolerant": 1, "channel": 2}
    pods = [
        claiming(f"{name}-{n}", template=name, gang=("g", 7), labels={QUEUE: "q"})
        for name, number in numbers.items()
        for n in range(number)
    ]

    cluster.create(*pods)

    nodes = [node for node, _ in cluster.running(*(each["metadata"]["name"] for each in pods))]
    assert (nodes[:5], set(nodes[5:])) == ([*"bbaac"], {"a", "b"})
    until_status(cluster, "q", allocated="2.856")
    for more in (pod_manifest("p"), *(claiming("p", template=name) for name in requests)):
        nodes = cluster.http.post("/explain", json=more).json()
        assert sum(nodes["refusals"].values()) == 3, nodes


def test_a_plain_pods_claim_is_freed_when_it_ends_and_missed_when_it_is_gone(cluster):
    add(cluster, resource_slice("a", 1))
    cluster.create(pod_manifest("short", annotations={RUN_SECONDS: "0"}, restartPolicy="Never"))
    wait_for(lambda: cluster.cluster.pods()["short"]["status"]["phase"] == "Succeeded", "its end")
    cluster.create(pod_manifest("next"))
    cluster.running("next")

    name = cluster.cluster.pods()["next"]["status"]["extendedResourceClaimStatus"]
    path = f"{CLAIMS}/{name['resourceClaimName']}"
    cluster.cluster.call("PATCH", path, {"metadata": {"finalizers": None}})
    cluster.cluster.call("DELETE", path)

    assert "is gone" in cluster.event("next", "ClaimLost")


def test_a_device_that_is_allocated_again_after_the_binding_is_named(cluster):
    add(cluster, resource_slice("a", 1))
    cluster.create_temporary(template("one", exactly()), dra.claim("other", exactly()))
    cluster.create(claiming("p", template="one", annotations={ADMIT_SECONDS: "600"}))
    wait_for(lambda: cluster.cluster.pods()["p"]["spec"].get("nodeName"), "its Binding")

    status = dra.allocated(*devices_of(cluster, "p"))
    cluster.cluster.call("PATCH", f"{CLAIMS}/other/status", {"status": status})

    assert "not evicted, but another scheduler" in cluster.event("p", "DeviceConflict")
    cluster.cluster.call("PATCH", f"{CLAIMS}/other/status", {"status": {"allocation": None}})
