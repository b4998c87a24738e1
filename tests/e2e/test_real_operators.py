"""Workloads under their real operators: a start, a reclaim and a lost member.

These skip unless $BERTH_OPERATORS names the operators' folder. They have a control plane of their
own, as the real CRDs and webhooks would refuse the other tests' objects.
"""

import json
import os
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from typing import NamedTuple

import pytest

from app.lab import DEFAULT_KUBERNETES
from app.lab.control_plane.api_client import collection_of
from app.simulate.builders import node_manifest, queue_manifest
from tests.support.e2e.operators import LWS, install_crd, manifests
from tests.support.e2e.queues import QUEUE, a_job, add_queues
from tests.support.e2e.real_operators import FOLDER, VARIABLE, RealOperators, objects_in
from tests.support.e2e.waiting import wait_for
from tests.support.forks import ForkingLab
from tests.support.in_process import InProcessBerth
from tests.support.operator_workloads import (
    IN_ORDER,
    JOBSET_EXCLUSIVE,
    LWS_EXCLUSIVE,
    RACK,
    in_kueue,
    jobset,
    kubeflow_job,
    lws,
    ray_cluster,
    replicated,
    task,
    template,
    train_job,
    volcano_job,
)
from tests.support.workloads import an_object

pytestmark = pytest.mark.skipif(FOLDER is None, reason=f"${VARIABLE} is not set")

SETTINGS = {"schedulerNames": ["berth", "volcano"]}
PODS = 3
KUEUE = "kueue.x-k8s.io/v1beta2"
RESTARTS = [{"event": event, "action": "RestartJob"} for event in ("PodEvicted", "PodFailed")]


class Case(NamedTuple):
    operators: str
    workload: dict
    is_staged: bool = False


def launched():
    return jobset(replicated("node", 2), replicated("launcher", node="Ready"))


CASES = {
    "JobSet": Case("jobset", jobset(replicated("head"), replicated("node", 1, 2))),
    "JobSet with a Ready dependency": Case("jobset", launched(), True),
    "JobSet in order": Case(
        "jobset", jobset(replicated("head"), replicated("node", 2), **IN_ORDER), True
    ),
    "exclusive JobSet": Case(
        "jobset", jobset(replicated("node", 3), annotations=JOBSET_EXCLUSIVE), True
    ),
    "LeaderWorkerSet": Case("lws", lws()),
    "LeaderWorkerSet with LeaderReady": Case("lws", lws(startupPolicy="LeaderReady"), True),
    "exclusive LeaderWorkerSet": Case("lws", lws(annotations=LWS_EXCLUSIVE), True),
    "TrainJob for PyTorch": Case("trainer", train_job("torch-distributed")),
    "TrainJob for MPI": Case("trainer", train_job("deepspeed-distributed"), True),
    "RayCluster": Case("kuberay", ray_cluster()),
    "Kueue's JobSet": Case("kueue", in_kueue(launched()), True),
    "Kueue's LeaderWorkerSet": Case("kueue", in_kueue(lws())),
    "Kueue's LeaderReady": Case("kueue", in_kueue(lws(startupPolicy="LeaderReady")), True),
    "Kueue's exclusive placement": Case("kueue", in_kueue(lws(annotations=LWS_EXCLUSIVE)), True),
    "Volcano Job": Case("volcano", volcano_job(policies=RESTARTS)),
    "Volcano Job with a dependency": Case(
        "volcano", volcano_job(task("worker", 2), task("master", 1, "worker")), True
    ),
    "JobSet that Volcano gives a PodGroup": Case(
        "volcano jobset", jobset(replicated("node", 3, pod=template(schedulerName="volcano")))
    ),
    "PyTorchJob in Volcano mode": Case(
        "training-operator", kubeflow_job("PyTorchJob", schedulerName=None)
    ),
    "PaddleJob in Volcano mode": Case("training-operator", kubeflow_job("PaddleJob")),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(scope="module")
def lab():
    with ForkingLab.running(os.environ.get("BERTH_LAB_KUBERNETES", DEFAULT_KUBERNETES)) as lab:
        lab.start_controller_manager()
        lab.start_kubelets()
        install_crd(lab.cluster, *manifests("crds/queue"))
        yield lab


@pytest.fixture(scope="module")
def operators(lab):
    with ExitStack() as cleanup:
        yield RealOperators(lab, cleanup)


@pytest.fixture
def run(shared_install, operators):
    yield Run(shared_install, operators)
    shared_install.lab.check()


class Run:
    """One workload, in a Queue that has to borrow all of its GPUs."""

    def __init__(self, install, operators):
        self.install, self._operators, self._nodes = install, operators, 0

    def submit(self, case, nodes=PODS):
        self._operators.need(*case.operators.split())
        add_queues(self.install, queue_manifest("guest", 0), queue_manifest("owner", 8 * PODS))
        self.add_nodes(nodes)
        workload = deepcopy(case.workload)
        workload["metadata"].setdefault("labels", {})[QUEUE] = "guest"
        for item in (*prerequisites(case.operators), workload):
            self._create(item)
        self._path = f"{collection_of(workload)}/{workload['metadata']['name']}"

    def _create(self, item):
        """An operator's webhook refuses an object until its own caches have what that names."""
        http, path = self.install.cluster.http, collection_of(item)
        own = f"{path}/{item['metadata']['name']}"
        try:
            wait_for(lambda: http.post(path, json=item, params={"dryRun": "All"}).is_success, own)
        finally:
            self.install.cluster.create(item)
        self.install.cleanup.callback(wait_for, lambda: http.get(own).status_code == 404, own, 60)
        self.install.cleanup.callback(http.delete, own, params={"propagationPolicy": "Background"})

    def add_nodes(self, count):
        names = [f"n{self._nodes + each}" for each in range(count)]
        self.install.add_nodes(*(node_manifest(name, labels={RACK: "one"}) for name in names))
        self._nodes += count

    def patch(self, **spec):
        self.install.cluster.call("PATCH", self._path, {"spec": spec})

    def pods(self):
        pods = self.install.cluster.pods().items()
        return {
            name: pod
            for name, pod in pods
            if name.startswith("run-")
            and "deletionTimestamp" not in pod["metadata"]
            and pod["status"]["phase"] != "Failed"
        }

    def until_running(self, count=PODS):
        def running():
            pods = self.pods()
            phases = [pod["status"]["phase"] for pod in pods.values()]
            return phases == ["Running"] * count and pods

        return wait_for(running, f"{count} pods to run", 60)

    def until_it_waits(self):
        """Wait until Berth has found no room for it, and check that none of it runs."""

        def is_refused():
            asked = (self.install.http.get(f"/explain/default/{name}") for name in self.pods())
            return any("fit" in each.json().get("summary", "") for each in asked)

        wait_for(is_refused, "Berth to find no room", 60)
        assert not [name for name, pod in self.pods().items() if "nodeName" in pod["spec"]]

    def failures(self):
        """Return whatever its operator or the Job controller has counted against it."""
        cluster = self.install.cluster
        jobs = cluster.call("GET", "/apis/batch/v1/namespaces/default/jobs")["items"]
        statuses = [each.get("status", {}) for each in (cluster.call("GET", self._path), *jobs)]
        statuses += statuses[0].get("replicaStatuses", {}).values()
        counts = [(key, s[key]) for s in statuses for key in _COUNTS if s.get(key)]
        ended = [c for s in statuses for c in s.get("conditions", ()) if "Failed" in json.dumps(c)]
        return counts + ended


_COUNTS = ("failed", "restarts", "retryCount")


def prerequisites(operators):
    if operators == "trainer":
        for name in ("torch", "deepspeed"):
            [runtime] = objects_in(FOLDER / "trainer" / "runtimes" / f"{name}_distributed.yaml")
            for job in runtime["spec"]["template"]["spec"]["replicatedJobs"]:
                job["template"]["spec"]["template"]["spec"]["schedulerName"] = "berth"
            yield runtime
    elif operators == "kueue":
        covered = ["cpu", "memory", "nvidia.com/gpu"]
        quotas = [{"name": name, "nominalQuota": "1T"} for name in covered]
        group = {"coveredResources": covered, "flavors": [{"name": "lab", "resources": quotas}]}
        flavor = {"tolerations": [{"key": "example.com/flavor", "operator": "Exists"}]}
        yield an_object(KUEUE, "ResourceFlavor", "lab", flavor)
        spec = {"namespaceSelector": {}, "resourceGroups": [group]}
        yield an_object(KUEUE, "ClusterQueue", "lab", spec)
        yield an_object(KUEUE, "LocalQueue", "lab", {"clusterQueue": "lab"})
    elif operators == "volcano":
        yield an_object("scheduling.volcano.sh/v1beta1", "Queue", "default", {"weight": 1})


@every_case
def test_it_starts_only_once_all_of_it_fits(run, case):
    run.submit(case, nodes=PODS - 1)
    run.until_it_waits()

    run.add_nodes(1)

    run.until_running()


@every_case
def test_it_gives_way_to_a_guarantee_and_comes_back_with_no_failure(run, case):
    run.submit(case)
    run.until_running()

    owner = a_job("owner", PODS, gang=True, labels={QUEUE: "owner"})
    owner["spec"]["template"] = template(restartPolicy="Never")
    run.install.create_temporary(owner)

    def owners():
        return [name for name in run.install.bound() if name.startswith("owner-")]

    wait_for(lambda: len(owners()) == PODS, "the guaranteed job to be bound", 60)
    wait_for(run.pods, "its pods to be created again", 60)
    run.install.cluster.delete(owner, propagationPolicy="Background")

    run.until_running()
    assert run.failures() == []


# The Training Operator fails a job that loses a pod, unless its restart policy says otherwise.
RETRYING = CASES | {
    f"{kind} in Volcano mode": Case("training-operator", kubeflow_job(kind, "OnFailure"))
    for kind in ("PyTorchJob", "PaddleJob")
}


@pytest.mark.parametrize("case", RETRYING.values(), ids=RETRYING)
def test_it_is_whole_again_after_a_node_is_lost(run, case):
    run.submit(case)
    name, lost = max(run.until_running().items())

    run.install.cluster.call("DELETE", f"/api/v1/nodes/{lost['spec']['nodeName']}")
    run.install.delete(name)
    wait_for(
        lambda: any("nodeName" not in pod["spec"] for pod in run.pods().values()), "a new pod", 60
    )
    run.add_nodes(1)

    assert lost["spec"]["nodeName"] not in {
        p["spec"]["nodeName"] for p in run.until_running().values()
    }
    assert run.install.evicted() == 0


@pytest.mark.parametrize("name", ["JobSet in order", "RayCluster", "PyTorchJob in Volcano mode"])
def test_it_starts_whole_again_when_it_is_resumed(run, name):
    def suspend(value):
        spec = {"suspend": value}
        run.patch(**{"runPolicy": spec} if name.startswith("PyTorchJob") else spec)

    run.submit(CASES[name])
    run.until_running()
    suspend(True)
    wait_for(lambda: not run.install.cluster.pods(), "its pods to go", 60)
    run.install.cluster.call("DELETE", "/api/v1/nodes/n0")
    wait_for(lambda: run.install.metric("berth_objects", kind="node") == PODS - 1, "a node to go")

    suspend(False)
    run.until_it_waits()
    run.add_nodes(1)

    run.until_running()


def test_leaders_leave_room_for_their_workers(run):
    run.submit(Case("lws", lws(size=2, replicas=4, startupPolicy="LeaderReady")), nodes=4)

    def groups():
        pods = (pod for pod in run.pods().values() if pod["status"]["phase"] == "Running")
        return Counter(pod["metadata"]["labels"][f"{LWS}group-index"] for pod in pods)

    wait_for(lambda: list(groups().values()) == [2, 2], "two whole groups", 60)
    assert run.install.evicted() == 0


def test_a_ray_cluster_that_has_shrunk_below_its_named_gang_replaces_a_worker(run):
    cluster = ray_cluster(minReplicas=1)
    [workers] = cluster["spec"]["workerGroupSpecs"]
    for each in (cluster["spec"]["headGroupSpec"], workers):
        each["template"] = template(gang=("named", PODS))
    run.submit(Case("kuberay", cluster))
    run.until_running()
    run.patch(workerGroupSpecs=[workers | {"replicas": 1}])
    [worker] = (name for name in run.until_running(2) if "worker" in name)

    run.install.delete(worker)

    assert worker not in run.until_running(2)


STAGED = {name: case for name, case in CASES.items() if case.is_staged}


@pytest.mark.parametrize("case", STAGED.values(), ids=STAGED)
def test_a_later_stage_is_what_the_operator_then_creates(run, case, tmp_path):
    run.submit(case)
    run.until_running()
    (tmp_path / "saved").write_bytes(run.install.http.get("/snapshot").content)

    pods = InProcessBerth(tmp_path / "saved").runtime.scheduler.pods.by_uid.values()

    [stage] = {each.example.uid: each for pod in pods for each in pod.later_stages}.values()
    example = stage.example
    real = [pod for pod in pods if pod.gang.groups == example.gang.groups]
    assert [essence(pod) for pod in real] == [essence(example)] * stage.number


def essence(pod):
    gang, traits = pod.gang, pod.traits
    wants = (pod.shape.requests, set(pod.shape.constraints.tolerations), pod.scheduler)
    return gang.key, gang.topology_requests, wants, pod.priority, traits.queue, traits.if_evicted
