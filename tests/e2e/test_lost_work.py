"""No eviction fails a Job, behind the real Job controller."""

import time

import pytest

from app.dialects.decoding.times import timestamp
from app.lab.fake_nodes.kubelets import STOP_SECONDS
from app.settings import Settings
from app.simulate.builders import node_manifest, queue_manifest
from tests.support.e2e.queues import (
    JOBS,
    QUEUE,
    a_job,
    events,
    install_queues,
    pod_in,
    replicas,
    until_running,
)
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import register

SETTINGS = {"webhook": True}
URGENT = {"priorityClassName": "urgent"}
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def until_waiting(install, name, count):
    def waiting():
        pods = [
            p for p in install.cluster.pods().values() if p["metadata"]["labels"]["app"] == name
        ]
        found = [pod for pod in pods if "nodeName" not in pod["spec"]]
        placed = all(
            "berth.dev/queued-at" in pod["metadata"].get("annotations", ()) for pod in found
        )
        return len(found) == count and placed

    wait_for(waiting, f"{count} pods of {name} to wait at their old place")


def assert_unharmed(install, name):
    status = install.cluster.call("GET", f"{JOBS}/{name}")["status"]
    assert not {"failed", "conditions"} & status.keys()
    assert not status["uncountedTerminatedPods"]


@pytest.mark.parametrize("spec", [{}, {"podFailurePolicy": IGNORE}], ids=["plain", "with a policy"])
def test_a_preempted_gang_waits_again_ahead_of_a_later_job(shared_install, spec):
    shared_install.add_nodes(node_manifest("a", 4))
    shared_install.create_temporary(a_job("train", 4, gang=True, **spec))
    until_running(shared_install, train=4)
    created = max(
        pod["metadata"]["creationTimestamp"] for pod in shared_install.cluster.pods().values()
    )
    wait_for(lambda: timestamp(time.time()) > created, "the next second, so that no age ties")
    shared_install.create(pod_in("", "urgent", 4, **URGENT))
    shared_install.create(pod_in("", "later", 4))

    until_waiting(shared_install, "train", 4)

    shared_install.running("urgent")
    shared_install.delete("urgent")
    until_running(shared_install, train=4)
    assert_unharmed(shared_install, "train")


def test_a_reclaim_takes_one_pod_of_a_sweep_and_the_others_run_on(shared_install):
    install_queues(shared_install.cluster)
    shared_install.create_temporary(queue_manifest("x"), queue_manifest("y", 1))
    shared_install.add_nodes(node_manifest("a", 3))
    wait_for(lambda: shared_install.metric("berth_queue_ready") == 2, "the Queues")
    shared_install.create_temporary(a_job("sweep", 3, labels={QUEUE: "x"}))
    until_running(shared_install, sweep=3)
    before = shared_install.bound().keys()

    shared_install.create(pod_in("y", "owed"))

    until_waiting(shared_install, "sweep", 1)
    until_running(shared_install, sweep=2, owed=1)
    assert len(before & shared_install.bound().keys()) == 2
    assert_unharmed(shared_install, "sweep")


@pytest.mark.parametrize("asked", [{"gpus": 1}, {"gpus": 0, "cpu": "2"}], ids=["GPU", "CPU"])
def test_a_victim_that_kube_scheduler_deletes_fails_no_job_and_is_counted(shared_install, asked):
    shared_install.add_nodes(node_manifest("a", 1, cpu="2"))
    shared_install.create_temporary(a_job("train", 1))
    until_running(shared_install, train=1)
    names = {"berth_evictions_total": {}, "berth_writes_total": {"kind": "eviction"}}
    before = [shared_install.metric(name, **labels) for name, labels in names.items()]

    shared_install.create(pod_in("", "urgent", **asked, **URGENT))

    until_waiting(shared_install, "train", 1)
    until_running(shared_install, urgent=1)
    assert_unharmed(shared_install, "train")
    counted, evicted_by_berth = (
        shared_install.metric(name, **labels) for name, labels in names.items()
    )
    assert counted == before[0] + 1
    assert asked["gpus"] or evicted_by_berth == before[1]


def test_a_victim_of_the_default_scheduler_fails_no_job(shared_install):
    shared_install.add_nodes(node_manifest("a", 1))
    register(shared_install, Settings())
    shared_install.cleanup.callback(shared_install.lab.start_scheduler().kill)
    shared_install.create_temporary(a_job("train", 1))
    until_running(shared_install, train=1)

    shared_install.create(pod_in("", "urgent", schedulerName="default-scheduler", **URGENT))

    until_waiting(shared_install, "train", 1)
    replacement = shared_install.cluster.pods().keys() - shared_install.bound().keys() - {"urgent"}
    until_running(shared_install, urgent=1)
    assert len(replacement & shared_install.cluster.pods().keys()) == 1
    assert_unharmed(shared_install, "train")


def test_a_policy_that_fails_on_any_exit_code_does_not_see_an_evicted_pods(shared_install):
    shared_install.add_nodes(node_manifest("a", 1))
    rule = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    job = a_job("train", 1, podFailurePolicy={"rules": [rule]})
    job["spec"]["template"]["metadata"]["annotations"][STOP_SECONDS] = "30"
    job["spec"]["template"]["metadata"]["finalizers"] = ["example.com/stay"]
    shared_install.create_temporary(job)
    until_running(shared_install, train=1)
    [victim] = shared_install.bound()
    shared_install.cleanup.callback(remove_finalizers, shared_install)
    shared_install.create(pod_in("", "urgent", **URGENT))
    wait_for(
        lambda: "deletionTimestamp" in shared_install.cluster.pods()[victim]["metadata"],
        "the eviction",
    )

    ended = {"name": "main", "state": {"terminated": {"exitCode": 143}}}
    shared_install.patch(
        f"{victim}/status", {"status": {"phase": "Failed", "containerStatuses": [ended]}}
    )

    until_waiting(shared_install, "train", 1)
    until_running(shared_install, urgent=1)
    shared_install.delete("urgent")
    until_running(shared_install, train=1)
    assert "ownerReferences" not in shared_install.cluster.pods()[victim]["metadata"]
    assert_unharmed(shared_install, "train")


def remove_finalizers(install):
    install.cluster.http.delete(f"{JOBS}/train", params={"propagationPolicy": "Background"})
    for name in install.cluster.pods():
        install.patch(name, {"metadata": {"finalizers": None}})


def test_a_rollout_of_higher_priority_keeps_its_serving_replicas(shared_install):
    shared_install.add_nodes(node_manifest("a", 4))
    shared_install.create_temporary(replicas("web", 4))
    until_running(shared_install, web=4)
    serving, evicted = shared_install.bound().keys(), shared_install.metric("berth_evictions_total")

    never_ready = {"annotations": {"lab.berth.dev/admit-seconds": "600"}}
    patch = {"spec": {"template": {"metadata": never_ready, "spec": URGENT}}}
    shared_install.cluster.call("PATCH", "/apis/apps/v1/namespaces/default/deployments/web", patch)

    assert (
        "maxUnavailable"
        in wait_for(lambda: events(shared_install, "EvictionBlocked"), "a refusal")[0]
    )
    wait_for(
        lambda: shared_install.bound().keys() - serving,
        "a new pod in the room that the rollout frees",
    )
    assert until_running(shared_install, web=3)
    assert shared_install.metric("berth_evictions_total") == evicted


def test_a_spare_replica_moves_and_a_job_stays(shared_install):
    shared_install.add_nodes(node_manifest("a", 2))
    shared_install.create_temporary(a_job("train", 1), replicas("web", 1))
    until_running(shared_install, train=1, web=1)
    shared_install.add_nodes(node_manifest("b", 3))
    shared_install.cluster.call(
        "PATCH", "/apis/apps/v1/namespaces/default/deployments/web", {"spec": {"replicas": 2}}
    )
    until_running(shared_install, train=1, web=2)
    shared_install.add_nodes(node_manifest("c", 2))

    shared_install.create(pod_in("", "large", 3))

    placed = until_running(shared_install, train=1, web=2, large=1)
    assert placed == [("large", "b"), ("train", "a"), ("web", "a"), ("web", "c")]
