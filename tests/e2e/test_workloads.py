"""Each row of the grouper and each convention, behind one Berth that starts before any CRD."""

import pytest

from app.simulate.builders import node_manifest, pod_manifest
from tests.support.e2e.operators import (
    FakeOperators,
    install_crd,
    install_stand_in_crds,
    manifests,
    template_of,
)
from tests.support.e2e.waiting import wait_for
from tests.support.in_process import InProcessBerth
from tests.support.operator_workloads import in_kueue, jobset, lws, replicated
from tests.support.workloads import an_object

SETTINGS = {"workloadKinds": [{"group": "example.com", "kind": "Run", "minMember": ["spec.least"]}]}


def example(name):
    return manifests(f"examples/{name}")


def job(name="job", pods=3, annotations=None, **details):
    template = template_of(restartPolicy="Never", **details)
    spec = {"parallelism": pods, "completions": pods, "template": template}
    return an_object("batch/v1", "Job", name, spec, annotations=annotations)


def replicas(kind, annotations=None, **spec):
    labels = {"app": "web"}
    spec |= {"replicas": 3, "selector": {"matchLabels": labels}}
    spec["template"] = template_of(labels=labels)
    return an_object("apps/v1", kind, "web", spec, annotations=annotations)


def cron_job():
    template = job(annotations={"berth.dev/gang-size": "3"})
    template = {
        "metadata": {"annotations": template["metadata"]["annotations"]},
        "spec": template["spec"],
    }
    spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": template}
    return an_object("batch/v1", "CronJob", "nightly", spec)


def kubeflow(kind, field, least=None, **roles):
    spec = {field: {role: {"replicas": n, "template": template_of()} for role, n in roles.items()}}
    if least:
        spec["runPolicy"] = {"schedulingPolicy": {"minAvailable": least}}
    return an_object("kubeflow.org/v1", kind, kind.lower(), spec)


def changed(name, **spec):
    [item] = example(name)
    return item | {"spec": item["spec"] | spec}


def around_ray(kind, field):
    return an_object("ray.io/v1", kind, "ray", {field: example("workloads/raycluster")[0]["spec"]})


def joint(name):
    prefix = "gang.scheduling.koordinator.sh/"
    marks = {"name": name, "min-available": "2", "groups": '["default/one", "default/other"]'}
    item = job(name, 2)
    item["spec"]["template"]["metadata"]["annotations"] = {prefix + k: v for k, v in marks.items()}
    return item


LEGACY = "pod-group.scheduling.sigs.k8s.io"

# The objects; the pods that they come to; the GPUs that the minimum needs; the pods that then run.
GANGS = {
    "Job": (example("workloads/job"), 3, 3, 3),
    "Job with KAI's minimum": ([job(annotations={"kai.scheduler/batch-min-member": "2"})], 3, 2, 2),
    "CronJob": ([cron_job()], 3, 3, 3),
    "Deployment with a size": ([replicas("Deployment", {"berth.dev/gang-size": "2"})], 3, 2, 2),
    "StatefulSet with a size": (example("workloads/statefulset"), 3, 2, 2),
    "JobSet": (example("workloads/jobset"), 5, 4, 5),
    "LeaderWorkerSet": (example("workloads/leaderworkerset"), 6, 3, 3),
    "PyTorchJob": (example("workloads/pytorchjob"), 3, 3, 3),
    "elastic PyTorchJob": (example("workloads/pytorchjob-elastic"), 4, 2, 2),
    "TFJob": ([kubeflow("TFJob", "tfReplicaSpecs", 3, Chief=1, PS=1, Worker=2)], 4, 3, 3),
    "XGBoostJob": ([kubeflow("XGBoostJob", "xgbReplicaSpecs", Master=1, Worker=2)], 3, 3, 3),
    "JAXJob": ([kubeflow("JAXJob", "jaxReplicaSpecs", Worker=2)], 2, 2, 2),
    "PaddleJob": ([kubeflow("PaddleJob", "paddleReplicaSpecs", Master=1, Worker=2)], 3, 3, 3),
    "Volcano Job": (example("workloads/volcano-job"), 3, 3, 3),
    "MPIJob": (example("workloads/mpijob"), 3, 4, 3),
    "MPIJob with a late launcher": (
        [changed("workloads/mpijob", launcherCreationPolicy="WaitForWorkersReady")],
        2,
        4,
        2,
    ),
    "TrainJob": (example("workloads/trainjob"), 3, 3, 3),
    "RayCluster": (example("workloads/raycluster"), 4, 2, 3),
    "RayJob": ([around_ray("RayJob", "rayClusterSpec")], 4, 2, 3),
    "RayService": ([around_ray("RayService", "rayClusterConfig")], 4, 2, 3),
    "Knative Service": (example("workloads/knative-service"), 2, 2, 2),
    "a kind from the config file": (
        [an_object("example.com/v1", "Run", "run", {"workers": 3, "least": 2})],
        3,
        2,
        2,
    ),
    "KAI": (example("conventions/kai"), 4, 4, 3),
    "scheduler-plugins": (example("conventions/scheduler-plugins"), 3, 3, 3),
    "Volcano": (example("conventions/volcano"), 4, 2, 3),
    "Kueue": (example("conventions/kueue"), 2, 2, 2),
    "Koordinator": (example("conventions/koordinator"), 3, 3, 3),
    "Koordinator's joint gangs": ([joint("one"), joint("other")], 4, 4, 4),
    "Koordinator's PodGroup": (
        [
            an_object("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "old", {"minMember": 3}),
            job(labels={LEGACY: "old"}),
        ],
        3,
        3,
        3,
    ),
}

# The objects; the pods that they come to; the pods that run on one GPU.
LONE_PODS = {
    "Job": ([job()], 3, 1),
    "Deployment": ([replicas("Deployment")], 3, 1),
    "ReplicaSet": ([replicas("ReplicaSet")], 3, 1),
    "StatefulSet": ([replicas("StatefulSet", podManagementPolicy="Parallel")], 3, 1),
    "Notebook": (
        [an_object("kubeflow.org/v1", "Notebook", "notes", {"template": template_of()})],
        1,
        1,
    ),
    "Workflow": (example("workloads/workflow"), 2, 1),
    "SparkApplication": (example("workloads/sparkapplication"), 3, 2),
}


@pytest.fixture(scope="module", autouse=True)
def crds(lab, module_install):
    for name in ("kai", "koordinator", "scheduler-plugins", "volcano"):
        for crd in manifests(f"compat/{name}"):
            install_crd(lab.cluster, crd)
    cases = [*GANGS.values(), *LONE_PODS.values()]
    install_stand_in_crds(lab.cluster, [item for items, *_ in cases for item in items])


def submit(install, items, pods):
    FakeOperators(install).submit(*items)
    return wait_for(
        lambda: len(found := install.cluster.pods()) == pods and list(found), "the pods"
    )


def settles_at(install, names, bound):
    """So many are bound, and Berth has no room for the others."""
    wait_for(lambda: len(install.bound()) >= bound, f"{bound} pods to be bound")
    for name in set(names) - install.bound().keys():
        install.until_explained(name, "fit")
    assert (len(install.bound()), install.metric("berth_holds", state="planned")) == (bound, 0)


@pytest.mark.parametrize(("items", "pods", "gpus", "least"), GANGS.values(), ids=GANGS.keys())
def test_nothing_starts_until_the_minimum_fits(shared_install, tmp_path, items, pods, gpus, least):
    shared_install.add_nodes(node_manifest("a", gpus - 1))

    names = submit(shared_install, items, pods)
    for name in names:
        shared_install.until_explained(name, "gang does not fit as a whole")
    assert shared_install.bound() == {}
    (tmp_path / "saved").write_bytes(shared_install.http.get("/snapshot").content)
    saved, live = (
        InProcessBerth(tmp_path / "saved"),
        shared_install.http.get(f"/explain/default/{names[0]}").json(),
    )
    for part in ("answer", "gang", "remedies"):
        assert saved.explain(names[0])[part] == live[part]

    shared_install.cluster.call(
        "PATCH", "/api/v1/nodes/a/status", {"status": node_manifest("a", gpus)["status"]}
    )
    settles_at(shared_install, names, least)


@pytest.mark.parametrize(("items", "pods", "bound"), LONE_PODS.values(), ids=LONE_PODS.keys())
def test_pods_start_alone_where_the_minimum_is_one(shared_install, items, pods, bound):
    shared_install.add_nodes(node_manifest("a", 1))

    settles_at(shared_install, submit(shared_install, items, pods), bound)


STAGED = {
    "LeaderReady under Kueue": in_kueue(lws(startupPolicy="LeaderReady")),
    "a launcher that waits for its nodes": jobset(
        replicated("node", 2), replicated("launcher", node="Ready")
    ),
}


@pytest.mark.parametrize("item", STAGED.values(), ids=STAGED)
def test_the_first_stage_starts_only_with_room_for_the_next(shared_install, item):
    shared_install.add_nodes(node_manifest("a"), node_manifest("b"))
    operators = FakeOperators(shared_install)
    operators.submit(item)
    shared_install.until_explained(min(wait_for(shared_install.cluster.pods, "a pod")), "fit")
    assert shared_install.bound() == {}

    shared_install.add_nodes(node_manifest("c"))
    operators.create_later_stages()

    wait_for(lambda: len(shared_install.bound()) == 3, "every stage to be bound")


def test_a_job_goes_on_without_its_finished_pods(shared_install):
    shared_install.add_nodes(node_manifest("a", 3))
    done, retried, _ = submit(shared_install, [job(annotations={"berth.dev/gang-size": "3"})], 3)
    shared_install.running(done, retried)
    shared_install.patch(f"{done}/status", {"status": {"phase": "Succeeded"}})
    path = "/apis/batch/v1/namespaces/default/jobs/job"
    wait_for(lambda: shared_install.cluster.call("GET", path)["status"].get("succeeded"), "the Job")

    shared_install.delete(done)
    # Without its finalizer the pod is no failure, and is replaced with no back-off.
    shared_install.patch(retried, {"metadata": {"finalizers": None}})
    shared_install.delete(retried)

    def others():
        return shared_install.bound().keys() - {done, retried}

    wait_for(lambda: len(others()) == 2, "the retry to be bound")


def test_an_elastic_job_grows_as_room_appears(shared_install):
    shared_install.add_nodes(node_manifest("a", 2))
    submit(shared_install, example("workloads/pytorchjob-elastic"), 4)
    shared_install.running("elastic-worker-0", "elastic-worker-1")

    shared_install.add_nodes(node_manifest("b", 2))

    shared_install.running("elastic-worker-2", "elastic-worker-3")


def test_pods_wait_for_a_pod_group_that_comes_after_them(shared_install):
    pod_group, workers = example("conventions/scheduler-plugins")
    shared_install.add_nodes(node_manifest("a"))
    names = submit(shared_install, [workers], 3)

    for name in names:
        shared_install.refused(
            name, "the pod's gang is not known yet: PodGroup coscheduled is not there"
        )
    shared_install.create_temporary(pod_group)

    shared_install.running(*names)


def test_a_lower_minimum_applies_to_pods_that_wait(shared_install):
    shared_install.add_nodes(node_manifest("a", 2))
    names = submit(shared_install, example("workloads/job"), 3)
    shared_install.until_explained(names[0], "room for 2 of the 3")

    lower = {"metadata": {"annotations": {"berth.dev/gang-size": "2"}}}
    shared_install.cluster.call("PATCH", "/apis/batch/v1/namespaces/default/jobs/job", lower)

    settles_at(shared_install, names, 2)


def test_a_waiting_gang_has_one_event_that_follows_what_it_lacks(shared_install):
    shared_install.add_nodes(node_manifest("a", 2))
    members = [pod_manifest(f"slow-{n}", gang=("slow", 3)) for n in range(3)]

    shared_install.create(*members[:2])
    lack = "default/slow: gang is waiting for more members (2 of 3 are here)"
    assert shared_install.event("slow-0", "GangWaiting") == lack
    shared_install.create(members[2])
    wait_for(
        lambda: "room for 2 of the 3" in shared_install.event("slow-0", "GangWaiting"), "the Event"
    )

    events = shared_install.cluster.call(
        "GET", "/api/v1/events", fieldSelector="reason=GangWaiting"
    )
    assert len(events["items"]) == 1


def test_a_bad_size_on_the_owner_is_shown_on_its_pods(shared_install):
    shared_install.add_nodes(node_manifest("a"))

    [name] = submit(
        shared_install, [job(pods=1, annotations={"kai.scheduler/batch-min-member": "0"})], 1
    )

    assert "batch-min-member of Job job is '0'" in shared_install.event(name, "InvalidPod")
    shared_install.refused(name, "use a whole number from 1")
