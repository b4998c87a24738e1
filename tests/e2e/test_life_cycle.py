"""Gangs that break, and owners that Berth cannot see."""

import re

import pytest

from app.lab.builders import node_manifest, pod_manifest
from app.lab.processes import wait_for
from app.lab.proxy import Proxy
from tests.commands import scheduler_config
from tests.e2e.operators import Operators, crd_for, install, manifests
from tests.e2e.teams import replicas, until_running
from tests.e2e.test_gangs import gang, refuse_bindings_of
from tests.workloads import an_object

ONE_GPU_EACH = [node_manifest("a", 1), node_manifest("b", 1)]


def test_a_bare_member_left_by_a_failed_binding_goes_once_another_pod_needs_its_room(rig):
    rig.start(*ONE_GPU_EACH, gangGraceSeconds=1)
    refuse_bindings_of(rig, "job-1", dry_runs_too=False)

    rig.create(*gang("job", 2, 1))

    assert "has run below its minimum for over 1 s" in rig.event("job-0", "GangNotEvicted")
    rig.delete("job-1", gracePeriodSeconds=0)
    rig.create(pod_manifest("x"))
    rig.running("x", "job-0")
    rig.create(pod_manifest("y"))
    assert "it will not come back" in rig.event("job-0", "GangBelowMinimum")
    assert {node for node, _ in rig.running("x", "y")} == {"a", "b"}


def test_a_gang_that_lost_a_node_is_evicted_once_its_budget_allows(rig):
    rig.start(*ONE_GPU_EACH, gangGraceSeconds=0)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "job"}}}
    budget = an_object("policy/v1", "PodDisruptionBudget", "job", spec)
    rig.create_for_now(budget)
    rig.create_for_now(replicas("job", 2, kind="StatefulSet", gang=("job", 2)))
    until_running(rig, job=2)
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/job"
    rig.cluster.call("PATCH", path, {"spec": {"minAvailable": 2}})

    rig.cluster.call("DELETE", f"/api/v1/nodes/{rig.bound()['job-1']}")
    rig.delete("job-1", gracePeriodSeconds=0)

    assert "disruption budget" in rig.event("job-0", "FailedEviction")
    rig.cluster.delete(budget)
    wait_for(lambda: not rig.bound(), "the gang to be evicted")


def test_the_example_job_is_not_failed_by_its_eviction(rig):
    rig.start(*ONE_GPU_EACH, node_manifest("c", 1), gangGraceSeconds=0)
    [job] = manifests("examples/workloads/job")
    job["spec"]["backoffLimit"] = 0
    rig.create_for_now(job)
    wait_for(lambda: len(rig.bound()) == 3, "the gang")
    first = sorted(bound := rig.bound(), key=bound.get)
    rig.running(*first)

    rig.cluster.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    drain = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first[0]}}
    rig.cluster.call("POST", f"/api/v1/namespaces/default/pods/{first[0]}/eviction", drain)
    rig.event(first[1], "GangBelowMinimum")

    # The Job's finalizer keeps each pod until its end has been judged.
    wait_for(lambda: not rig.cluster.pods().keys() & first, "the pods to be gone")
    status = rig.cluster.call("GET", "/apis/batch/v1/namespaces/default/jobs/job")["status"]
    assert not {"failed", "conditions"} & status.keys()
    assert not status["uncountedTerminatedPods"]


def test_a_restarted_berth_counts_the_running_members_of_a_workload(rig):
    rig.start(node_manifest("a", 2))
    Operators(rig).submit(*manifests("examples/workloads/statefulset"))
    wait_for(lambda: len(rig.bound()) == 2, "the gang")

    rig.berth.kill()
    rig.start_berth()
    rig.add_nodes(node_manifest("b", 1))

    wait_for(lambda: len(rig.bound()) == 3, "the third replica to start alone")


def test_owners_that_are_late_forbidden_or_not_served(rig):
    proxy = rig.behind_proxy()
    rig.start(node_manifest("a", 8))
    proxy.statuses = {"/apis/batch/v1/jobs": 403, "/apis/ray.io": 404, "/pytorchjobs": 500}
    stray = pod_manifest("stray")
    owner = {"apiVersion": "ray.io/v0", "kind": "RayJob", "name": "x", "uid": "1"}
    stray["metadata"]["ownerReferences"] = [owner]

    rig.create(stray)
    Operators(rig).submit(
        *manifests("examples/workloads/pytorchjob"), *manifests("examples/workloads/job")
    )

    assert "the cluster does not serve RayJob.ray.io" in rig.event("stray", "OwnerUnreadable")
    wait_for(lambda: len(rig.bound()) == 4, "the pods whose owners cannot be read")
    assert "may not list and watch Job.batch" in rig.event(min(rig.bound()), "OwnerUnreadable")
    rig.refused("pytorch-master-0", "PyTorchJob pytorch has not been seen yet")
    rig.readiness(True)
    proxy.statuses = {}
    rig.running("pytorch-master-0", "pytorch-worker-0", "pytorch-worker-1")


def test_an_alias_takes_the_pods_of_another_scheduler(rig):
    rig.start(*ONE_GPU_EACH, config=scheduler_config("--url", rig.url, "--alias=kai-scheduler"))
    [job] = manifests("examples/workloads/job")
    job["spec"]["template"]["spec"]["schedulerName"] = "kai-scheduler"

    Operators(rig).submit(job)
    name = wait_for(lambda: min(rig.cluster.pods(), default=None), "a pod")
    rig.explains(name, "room for 2 of the 3")
    rig.add_nodes(node_manifest("c", 1))

    wait_for(lambda: len(rig.bound()) == 3, "the gang")


def as_a_newer_kubernetes(data):
    """The lab's API server lacks these APIs. A CRD and the pod's subdomain stand in for them."""
    data = data.replace(b"/apis/scheduling.k8s.io", b"/apis/stand-in.example")
    group = rb'"schedulingGroup":{"podGroupName":"\1"}'
    workload = rb'"workloadRef":{"name":"\1","podGroup":"all"}'
    data = re.sub(rb'"subdomain":"group-(\w+)"', group, data)
    return re.sub(rb'"subdomain":"workload-(\w+)"', workload, data)


@pytest.mark.parametrize("link", ["group", "workload"])
def test_kubernetes_own_pod_groups(rig, link):
    group, job = manifests("examples/conventions/kubernetes")
    if link == "workload":
        groups = [{"name": "all", "policy": group["spec"]["schedulingPolicy"]}]
        group = an_object("scheduling.k8s.io/v1alpha1", "Workload", "native", {"podGroups": groups})
    group["apiVersion"] = group["apiVersion"].replace("scheduling.k8s.io", "stand-in.example")
    install(rig.cluster, crd_for(group))
    spec = job["spec"]["template"]["spec"]
    spec["subdomain"] = f"{link}-{spec.pop('schedulingGroup')['podGroupName']}"
    verbs = Proxy(rig.http)
    rig.cleanup.callback(verbs.close)
    verbs.token, verbs.rewrite = None, as_a_newer_kubernetes
    rig.behind_proxy().rewrite = as_a_newer_kubernetes
    rig.start(*ONE_GPU_EACH, config=scheduler_config("--url", verbs.url))

    rig.create_for_now(group, job)
    name = wait_for(lambda: min(rig.cluster.pods(), default=None), "a pod")
    rig.explains(name, "room for 2 of the 3")
    assert rig.bound() == {}
    rig.add_nodes(node_manifest("c", 1))

    wait_for(lambda: len(rig.bound()) == 3, "the gang")
