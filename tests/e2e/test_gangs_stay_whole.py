"""Gangs that lose a member, do not come up or split a ResourceQuota, under the real controllers."""

import time

from app.dialects.decoding.times import timestamp
from app.lab.fake_nodes.kubelets import ADMIT_SECONDS
from app.settings import Settings
from app.simulate.builders import node_manifest, queue_manifest
from tests.support.e2e.queues import (
    JOBS,
    QUEUE,
    a_job,
    add_queues,
    budget,
    events,
    install_queues,
    replicas,
    until_running,
)
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import register
from tests.support.workloads import an_object

SETTINGS = {"webhook": True}
PODS = "/api/v1/namespaces/default/pods"


def one_gpu_each(names):
    return [node_manifest(name, 1) for name in names]


def test_a_gang_that_does_not_come_up_starts_again_away_from_the_node_at_fault(install):
    install.start(*one_gpu_each("abc"), gangStartSeconds=2)
    # The budget keeps the gang until the test has played kubelet's part.
    install.create_temporary(keep := budget("job", 9))
    job = a_job("job", 2, gang=True)
    job["spec"]["template"]["metadata"]["annotations"][ADMIT_SECONDS] = "3600"
    install.create_temporary(job)
    wait_for(lambda: len(install.bound()) == 2, "the gang to be bound")
    (stuck, at_fault), (fine, _) = first = list(install.bound().items())

    creating = {"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}
    install.cluster.call("PATCH", f"{PODS}/{fine}/status", {"status": {"phase": "Running"}})
    pod = install.cluster.call(
        "PATCH", f"{PODS}/{stuck}/status", {"status": {"containerStatuses": [creating]}}
    )
    subject = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("namespace", "name", "uid")}}
    event = {"metadata": {"name": "mount"}, "involvedObject": subject, "reason": "FailedMount"}
    install.cluster.call(
        "POST",
        "/api/v1/namespaces/default/events",
        event | {"lastTimestamp": timestamp(time.time())},
    )
    wait_for(
        lambda: any("(FailedMount)" in each for each in events(install, "GangNotEvicted")),
        "its cause",
    )
    install.cluster.delete(keep)

    assert f"on node {at_fault} within 2 s (FailedMount)" in install.event(fine, "GangDidNotStart")

    def new_nodes():
        nodes = {node for name, node in install.bound().items() if name not in dict(first)}
        return len(nodes) == 2 and nodes

    assert wait_for(new_nodes, "the gang to be bound again") == set("abc") - {at_fault}
    assert "failed" not in install.cluster.call("GET", f"{JOBS}/job")["status"]


def test_a_drained_member_reclaims_a_node_and_the_rest_of_its_gang_runs_on(shared_install):
    install = shared_install
    install_queues(install.cluster)
    install.add_nodes(*one_gpu_each("abc"))
    add_queues(install, queue_manifest("prod", 2), queue_manifest("lab"))
    install.create_temporary(replicas("run", 2, queue="prod", kind="StatefulSet", gang=("run", 2)))
    until_running(install, run=2)
    install.create_temporary(a_job("borrower", 3, labels={QUEUE: "lab"}))
    until_running(install, run=2, borrower=1)
    before = install.cluster.pods()

    drained = before["run-1"]["spec"]["nodeName"]
    install.cluster.call("PATCH", f"/api/v1/nodes/{drained}", {"spec": {"unschedulable": True}})
    wait_for(lambda: "cordoned" in install.http.get("/explain/default/run-1").text, "the cordon")
    install.delete("run-1")

    assert drained not in {node for _, node in until_running(install, run=2)}
    assert install.cluster.pods()["run-0"]["metadata"]["uid"] == before["run-0"]["metadata"]["uid"]
    assert install.evicted() == 1


def test_of_two_gangs_that_split_a_resource_quota_the_first_runs(shared_install):
    install = shared_install
    install.add_nodes(node_manifest("a", 8))
    quota = an_object("v1", "ResourceQuota", "team", {"hard": {"requests.nvidia.com/gpu": "4"}})
    install.create_temporary(quota)
    path = "/api/v1/namespaces/default/resourcequotas/team"
    wait_for(lambda: install.cluster.call("GET", path)["status"].get("used"), "the quota's status")
    for number, name in enumerate(("first", "second"), start=1):
        job = a_job(name, 4, gang=True)
        job["spec"]["parallelism"] = 2
        install.create_temporary(job)
        wait_for(lambda number=number: len(install.cluster.pods()) == 2 * number, "two pods")
    register(install, Settings())

    for name in ("first", "second"):
        install.cluster.call("PATCH", f"{JOBS}/{name}", {"spec": {"parallelism": 4}})

    until_running(install, first=4)
    assert "ResourceQuota default/team has no room" in events(install, "GangYieldedQuota")[0]
    assert "failed" not in install.cluster.call("GET", f"{JOBS}/second")["status"]
    denied = install.cluster.call("GET", "/api/v1/events", fieldSelector="reason=FailedCreate")
    assert any("all of its pods first" in each["message"] for each in denied["items"])


def test_a_suspended_job_frees_its_room_and_a_crashed_one_keeps_it(shared_install):
    install = shared_install
    install.add_nodes(*one_gpu_each("ab"))
    job = a_job("job", 2, gang=True)
    job["spec"]["backoffLimit"] = 9
    install.create_temporary(job)
    until_running(install, job=2)
    crashed = list(install.bound())
    install.create_temporary(replicas("other", 1))

    for name in crashed:
        install.cluster.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Failed"}})

    wait_for(lambda: install.metric("berth_holds", state="standby") == 2, "its room to be kept")
    install.cluster.call("PATCH", f"{JOBS}/job", {"spec": {"suspend": True}})
    until_running(install, other=1)


def test_a_service_that_was_scaled_up_without_room_outlives_a_restart_of_berth(install):
    install.start(*one_gpu_each("abc"), gangGraceSeconds=1)
    path = "/apis/apps/v1/namespaces/default/statefulsets/service"

    def scale(size):
        annotations = {"berth.dev/gang-size": str(size)}
        patch = {"metadata": {"annotations": annotations}, "spec": {"replicas": size}}
        install.cluster.call("PATCH", path, patch)

    def records():
        pods = (pod for pod in install.cluster.pods().values() if "nodeName" in pod["spec"])
        return [pod["metadata"]["annotations"]["berth.dev/gang-minimum-met"] for pod in pods]

    service = replicas("service", 3, kind="StatefulSet")
    service["metadata"]["annotations"] = {"berth.dev/gang-size": "3"}
    install.create_temporary(service)
    until_running(install, service=3)
    assert records() == ["3"] * 3
    scale(2)
    until_running(install, service=2)
    wait_for(lambda: records() == ["2"] * 2, "the smaller minimum to be recorded")
    uids = {install.cluster.pods()[name]["metadata"]["uid"] for name in install.bound()}

    install.stop_berth(install.berth)
    scale(4)
    install.start_berth()

    # A gang that does lose a member goes after the same grace, so the service's is over by then.
    install.add_nodes(*(node_manifest(name, 0, cpu="2") for name in "xy"))
    other = replicas("other", 2, 0, kind="StatefulSet", cpu="2", nodeSelector={"pool": "cpu"})
    other["metadata"]["annotations"] = {"berth.dev/gang-size": "2"}
    for name in "xy":
        install.cluster.call(
            "PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": {"pool": "cpu"}}}
        )
    install.create_temporary(other)
    until_running(install, service=2, other=2)
    node = install.bound()["other-1"]
    install.cluster.call("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    install.delete("other-1")
    until_running(install, service=2)
    assert {install.cluster.pods()[f"service-{n}"]["metadata"]["uid"] for n in range(2)} == uids
