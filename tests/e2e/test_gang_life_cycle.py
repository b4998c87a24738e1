"""Gangs that break, and owners that Berth cannot see."""

import re

import pytest

from app.lab.control_plane.proxy import Proxy
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.commands import scheduler_config
from tests.support.e2e.gangs import gang, refuse_bindings_of
from tests.support.e2e.operators import FakeOperators, crd_for, install_crd, manifests
from tests.support.e2e.queues import replicas, until_running
from tests.support.e2e.waiting import wait_for
from tests.support.workloads import an_object

ONE_GPU_EACH = [node_manifest("a", 1), node_manifest("b", 1)]


def test_a_bare_member_left_by_a_failed_binding_goes_once_another_pod_needs_its_room(install):
    install.start(*ONE_GPU_EACH, gangGraceSeconds=1)
    refuse_bindings_of(install, "job-1", dry_runs_too=False)

    install.create(*gang("job", 2, 1))

    assert "has run below its minimum for over 1 s" in install.event("job-0", "GangNotEvicted")
    install.delete("job-1", gracePeriodSeconds=0)
    install.create(pod_manifest("x"))
    install.running("x", "job-0")
    install.create(pod_manifest("y"))
    assert "it will not come back" in install.event("job-0", "GangBelowMinimum")
    assert {node for node, _ in install.running("x", "y")} == {"a", "b"}


def test_a_gang_that_lost_a_node_is_evicted_once_its_budget_allows(install):
    install.start(*ONE_GPU_EACH, gangGraceSeconds=0)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "job"}}}
    budget = an_object("policy/v1", "PodDisruptionBudget", "job", spec)
    install.create_temporary(budget)
    install.create_temporary(replicas("job", 2, kind="StatefulSet", gang=("job", 2)))
    until_running(install, job=2)
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/job"
    install.cluster.call("PATCH", path, {"spec": {"minAvailable": 2}})

    install.cluster.call("DELETE", f"/api/v1/nodes/{install.bound()['job-1']}")
    install.delete("job-1", gracePeriodSeconds=0)

    assert "disruption budget" in install.event("job-0", "GangNotEvicted")
    install.cluster.delete(budget)
    wait_for(lambda: not install.bound(), "the gang to be evicted")


def test_the_example_job_is_not_failed_by_its_eviction(install):
    install.start(*ONE_GPU_EACH, node_manifest("c", 1), gangGraceSeconds=0)
    [job] = manifests("examples/workloads/job")
    job["spec"]["backoffLimit"] = 0
    install.create_temporary(job)
    wait_for(lambda: len(install.bound()) == 3, "the gang")
    first = sorted(bound := install.bound(), key=bound.get)
    install.running(*first)

    install.cluster.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    drain = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first[0]}}
    install.cluster.call("POST", f"/api/v1/namespaces/default/pods/{first[0]}/eviction", drain)
    install.event(first[1], "GangBelowMinimum")

    # The Job's finalizer keeps each pod until its end has been judged.
    wait_for(lambda: not install.cluster.pods().keys() & first, "the pods to be gone")
    status = install.cluster.call("GET", "/apis/batch/v1/namespaces/default/jobs/job")["status"]
    assert not {"failed", "conditions"} & status.keys()
    assert not status["uncountedTerminatedPods"]


def test_a_restarted_berth_counts_the_running_members_of_a_workload(install):
    install.start(node_manifest("a", 2))
    FakeOperators(install).submit(*manifests("examples/workloads/statefulset"))
    wait_for(lambda: len(install.bound()) == 2, "the gang")

    install.berth.kill()
    install.start_berth()
    install.add_nodes(node_manifest("b", 1))

    wait_for(lambda: len(install.bound()) == 3, "the third replica to start alone")


def test_owners_that_are_late_forbidden_or_not_served(install):
    proxy = install.behind_proxy()
    install.start(node_manifest("a", 8))
    proxy.statuses = {"/apis/batch/v1/jobs": 403, "/apis/ray.io": 404, "/pytorchjobs": 500}
    stray = pod_manifest("stray")
    owner = {"apiVersion": "ray.io/v0", "kind": "RayJob", "name": "x", "uid": "1"}
    stray["metadata"]["ownerReferences"] = [owner]

    install.create(stray)
    FakeOperators(install).submit(
        *manifests("examples/workloads/pytorchjob"), *manifests("examples/workloads/job")
    )

    assert "the cluster does not serve RayJob.ray.io" in install.event("stray", "OwnerUnreadable")
    wait_for(lambda: len(install.bound()) == 4, "the pods whose owners cannot be read")
    assert "may not list and watch Job.batch" in install.event(
        min(install.bound()), "OwnerUnreadable"
    )
    install.refused("pytorch-master-0", "PyTorchJob pytorch has not been seen yet")
    install.until_readiness(True)
    proxy.statuses = {}
    install.running("pytorch-master-0", "pytorch-worker-0", "pytorch-worker-1")


def test_an_alias_takes_the_pods_of_another_scheduler(install):
    install.start(
        *ONE_GPU_EACH, config=scheduler_config("--url", install.url, "--alias=kai-scheduler")
    )
    [job] = manifests("examples/workloads/job")
    job["spec"]["template"]["spec"]["schedulerName"] = "kai-scheduler"

    FakeOperators(install).submit(job)
    name = wait_for(lambda: min(install.cluster.pods(), default=None), "a pod")
    install.until_explained(name, "room for 2 of the 3")
    install.add_nodes(node_manifest("c", 1))

    wait_for(lambda: len(install.bound()) == 3, "the gang")


def as_a_newer_kubernetes(data):
    """The lab's API server lacks these APIs. A CRD and the pod's subdomain stand in for them."""
    data = data.replace(b"/apis/scheduling.k8s.io", b"/apis/stand-in.example")
    group = rb'"schedulingGroup":{"podGroupName":"\1"}'
    workload = rb'"workloadRef":{"name":"\1","podGroup":"all"}'
    data = re.sub(rb'"subdomain":"group-(\w+)"', group, data)
    return re.sub(rb'"subdomain":"workload-(\w+)"', workload, data)


@pytest.mark.parametrize("link", ["group", "workload"])
def test_kubernetes_own_pod_groups(install, link):
    group, job = manifests("examples/conventions/kubernetes")
    if link == "workload":
        groups = [{"name": "all", "policy": group["spec"]["schedulingPolicy"]}]
        group = an_object("scheduling.k8s.io/v1alpha1", "Workload", "native", {"podGroups": groups})
    group["apiVersion"] = group["apiVersion"].replace("scheduling.k8s.io", "stand-in.example")
    install_crd(install.cluster, crd_for(group))
    spec = job["spec"]["template"]["spec"]
    spec["subdomain"] = f"{link}-{spec.pop('schedulingGroup')['podGroupName']}"
    verbs = Proxy(install.http)
    install.cleanup.callback(verbs.close)
    verbs.token, verbs.rewrite = None, as_a_newer_kubernetes
    install.behind_proxy().rewrite = as_a_newer_kubernetes
    install.start(*ONE_GPU_EACH, config=scheduler_config("--url", verbs.url))

    install.create_temporary(group, job)
    name = wait_for(lambda: min(install.cluster.pods(), default=None), "a pod")
    install.until_explained(name, "room for 2 of the 3")
    assert install.bound() == {}
    install.add_nodes(node_manifest("c", 1))

    wait_for(lambda: len(install.bound()) == 3, "the gang")
