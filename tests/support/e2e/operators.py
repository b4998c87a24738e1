"""Stand-ins for other projects' controllers, and the CRDs of their kinds.

Each creates what the real one would, with the same owners and labels, and in the same order.
tests/e2e/test_real_operators.py runs several of the real ones. Jobs, StatefulSets and
Deployments are left to kube-controller-manager.
"""

from functools import partial

import yaml

from app.dialects.schedulers import volcano
from app.lab.control_plane.api_client import collection_of, plural_of
from app.simulate.builders import pod_manifest
from tests.support.commands import ROOT
from tests.support.e2e.waiting import wait_for
from tests.support.workloads import an_object, reference_to

KUBEFLOW = "training.kubeflow.org/"
JOBSET = "jobset.sigs.k8s.io/"
KUEUE = "kueue.x-k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"
VOLCANO_JOBS = "batch.volcano.sh/v1alpha1"
_BUILT_IN = ("v1", "apps/v1", "batch/v1")
_CREATED_BY_OPERATORS = [
    {"apiVersion": "serving.knative.dev/v1", "kind": kind} for kind in ("Configuration", "Revision")
]


def manifests(path):
    """Return the objects in a file under `manifests/`, named without its suffix."""
    return list(yaml.load_all((ROOT / "manifests" / f"{path}.yaml").read_text(), yaml.CSafeLoader))


def template_of(gpus=1, **details):
    pod = pod_manifest("", gpus, **details)
    return {
        "metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")},
        "spec": pod["spec"],
    }


def install_crd(cluster, crd):
    """Install a CRD unless that has been done, and wait until it is served."""
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    reply = cluster.http.post(path, json=crd)
    assert reply.status_code in (201, 409), reply.text
    spec = crd["spec"]
    served = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
    wait_for(lambda: cluster.http.get(served).is_success, f"{served} to be served")


def crd_for(item):
    """A CRD like the real one, for a kind that `manifests/compat` does not have."""
    [crd] = manifests("compat/koordinator")
    (group, version), plural = item["apiVersion"].split("/"), plural_of(item["kind"])
    crd["metadata"]["name"] = f"{plural}.{group}"
    crd["spec"] |= {"group": group, "names": {"kind": item["kind"], "plural": plural}}
    crd["spec"]["versions"][0]["name"] = version
    return crd


def install_stand_in_crds(cluster, items):
    """Install at once the CRDs that `FakeOperators` would install one by one for these objects.

    The API server delays each creation by two seconds while the object's CRD is new.
    """
    heads = [item for item in items if _needs_stand_in_crd(item)] + _CREATED_BY_OPERATORS
    for head in {(each["apiVersion"], each["kind"]): each for each in heads}.values():
        install_crd(cluster, crd_for(head))


def _needs_stand_in_crd(item):
    return item["apiVersion"] not in _BUILT_IN and item["kind"] not in ("PodGroup", "Topology")


class FakeOperators:
    """The controllers. The method named after a kind creates what an object of it owns."""

    def __init__(self, install):
        self._install = install
        self._runtime = None
        self._later = []

    def submit(self, *items):
        for item in items:
            self._create(item)

    def create_later_stages(self):
        """Create the pods that wait for others, each as soon as those run."""
        while self._later:
            labels, count, create = self._later.pop(0)

            def running(labels=labels):
                pods = self._install.cluster.pods().values()
                own = (p for p in pods if labels.items() <= p["metadata"].get("labels", {}).items())
                return sum(pod["status"]["phase"] == "Running" for pod in own)

            wait_for(lambda count=count: running() >= count, f"{count} pods with {labels} to run")
            create()

    def _create(self, item, owner=None):
        if _needs_stand_in_crd(item):
            install_crd(self._install.cluster, crd_for(item))
        if owner:
            item["metadata"]["ownerReferences"] = reference_to(owner)
        [created] = self._install.create_temporary(item)
        group = "volcano" if item["apiVersion"] == VOLCANO_JOBS else ""
        act = getattr(self, f"_{group}{item['kind'].lower()}", None)
        if act:
            act(created, created["metadata"]["name"], created["spec"])
        return created

    def _pods(self, owner, name, count, template, labels, index_label=None):
        for index in range(count):
            own = labels | ({index_label: str(index)} if index_label else {})
            pod = _labelled(template, own) | {"apiVersion": "v1", "kind": "Pod"}
            pod["metadata"]["name"] = f"{name}-{index}"
            created = self._create(pod, owner)
        return created

    def _job_of(self, owner, name, spec, labels, annotations=None):
        template = _labelled(spec["template"], labels)
        template["spec"] = template["spec"] | {"restartPolicy": "Never"}
        spec = spec | {"template": template}
        job = an_object("batch/v1", "Job", name, spec, labels=labels, annotations=annotations)
        self._create(job, owner)

    def _replicas(self, kind, owner, name, template, labels, **spec):
        spec |= {"selector": {"matchLabels": labels}, "template": _labelled(template, labels)}
        return self._create(an_object("apps/v1", kind, name, spec), owner)

    def _cronjob(self, owner, name, spec):
        """What `kubectl create job --from=cronjob` does, to save waiting for the minute."""
        job = spec["jobTemplate"]
        self._job_of(owner, f"{name}-1", job["spec"], {}, job["metadata"].get("annotations"))

    def _pytorchjob(self, owner, name, spec):
        roles = next(value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
        for role, each in roles.items():
            labels = {f"{KUBEFLOW}replica-type": role.lower()}
            pods = (f"{name}-{role.lower()}", each["replicas"], each["template"])
            self._pods(owner, *pods, labels, f"{KUBEFLOW}replica-index")

    _tfjob = _xgboostjob = _jaxjob = _paddlejob = _pytorchjob

    def _mpijob(self, owner, name, spec):
        launcher, worker = (spec["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))
        role = f"{KUBEFLOW}job-role"
        self._pods(
            owner, f"{name}-worker", worker["replicas"], worker["template"], {role: "worker"}
        )
        job = (f"{name}-launcher", {"template": launcher["template"]}, {role: "launcher"})
        if spec.get("launcherCreationPolicy") == "WaitForWorkersReady":
            create = partial(self._job_of, owner, *job)
            self._later.append(({role: "worker"}, worker["replicas"], create))
        else:
            self._job_of(owner, *job)

    def _jobset(self, owner, name, spec):
        """Create each job at once, or after the one before it if it waits for that to be Ready."""
        in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
        before = None
        for each in spec["replicatedJobs"]:
            create = partial(self._replicated_job, owner, name, each)
            if before and (in_order or "dependsOn" in each):
                self._later.append((*before, create))
            else:
                create()
            pods = each.get("replicas", 1) * each["template"]["spec"].get("parallelism", 1)
            before = ({f"{JOBSET}replicatedjob-name": each["name"]}, pods)

    def _replicated_job(self, owner, name, each):
        job = {"completionMode": "Indexed", "completions": 1} | each["template"]["spec"]
        for index in range(each.get("replicas", 1)):
            labels = {"jobset-name": name, "replicatedjob-name": each["name"]}
            labels |= {"job-index": str(index), "restart-attempt": "0"}
            labels = {JOBSET + key: value for key, value in labels.items()}
            self._job_of(owner, f"{name}-{each['name']}-{index}", job, labels)

    def _volcanojob(self, owner, name, spec):
        """Create a PodGroup, and the pods only once a scheduler has admitted that."""
        group = f"{name}-{owner['metadata']['uid']}"
        tasks = {each["name"]: each["replicas"] for each in spec["tasks"]}
        minimum = {"minMember": spec["minAvailable"], "minTaskMember": tasks}
        item = self._create(an_object(volcano.API, "PodGroup", group, minimum), owner)
        read = partial(self._install.cluster.call, "GET", f"{collection_of(item)}/{group}")
        wait_for(lambda: read().get("status", {}).get("phase") == "Inqueue", "the PodGroup's phase")
        for each in spec["tasks"]:
            task = {"volcano.sh/task-spec": each["name"]}
            marks = task | {"scheduling.k8s.io/group-name": group, "volcano.sh/job-version": "0"}
            pod = {"schedulerName": spec["schedulerName"]} | each["template"]["spec"]
            template = {"metadata": {"annotations": marks}, "spec": pod}
            pods = (f"{name}-{each['name']}", each["replicas"], template)
            self._pods(owner, *pods, task, "volcano.sh/task-index")

    def _trainingruntime(self, owner, name, spec):
        self._runtime = spec["template"]["spec"]

    def _trainjob(self, owner, name, spec):
        nodes = dict.fromkeys(("parallelism", "completions"), spec["trainer"]["numNodes"])
        self._runtime["replicatedJobs"][0]["template"]["spec"] |= nodes
        self._create(an_object("jobset.x-k8s.io/v1alpha2", "JobSet", name, self._runtime), owner)

    def _leaderworkerset(self, owner, name, spec):
        """Create each group's leader, and its workers at once or when the leader runs."""
        exclusive = f"{LWS}exclusive-topology" in owner["metadata"].get("annotations", {})
        for number in range(spec["replicas"]):
            labels = {"name": name, "group-index": str(number), "template-revision-hash": "1"}
            labels = {LWS + key: value for key, value in labels.items()}
            self._group_member(owner, owner, labels, 0)
            create = partial(self._workers, owner, labels)
            if exclusive or spec.get("startupPolicy") == "LeaderReady":
                self._later.append((labels, 1, create))
            else:
                create()

    def _workers(self, lws, labels):
        name = f"{labels[f'{LWS}name']}-{labels[f'{LWS}group-index']}-0-0"
        leader = wait_for(lambda: self._install.cluster.pods().get(name), name)
        for index in range(1, lws["spec"]["leaderWorkerTemplate"]["size"]):
            self._group_member(lws, leader | {"apiVersion": "v1", "kind": "Pod"}, labels, index)

    def _group_member(self, lws, owner, labels, index):
        """Create a StatefulSet for one pod, to stand in for the webhook that numbers them."""
        group = lws["spec"]["leaderWorkerTemplate"]
        name = f"{labels[f'{LWS}name']}-{labels[f'{LWS}group-index']}"
        labels, marks = (
            labels | {f"{LWS}worker-index": str(index)},
            {f"{LWS}size": str(group["size"])},
        )
        if f"{KUEUE}queue-name" in lws["metadata"].get("labels", {}):
            labels[f"{KUEUE}pod-group-name"] = name
            marks[f"{KUEUE}pod-group-total-count"] = str(group["size"])
        template = group["workerTemplate"]
        metadata = template.get("metadata", {})
        metadata = metadata | {"annotations": metadata.get("annotations", {}) | marks}
        self._replicas(
            "StatefulSet", owner, f"{name}-{index}", template | {"metadata": metadata}, labels
        )

    def _notebook(self, owner, name, spec):
        self._replicas("StatefulSet", owner, name, spec["template"], {"notebook-name": name})

    def _raycluster(self, owner, name, spec):
        head = spec["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1}
        for each in (head, *spec["workerGroupSpecs"]):
            labels = {"ray.io/group": each["groupName"]}
            labels["ray.io/node-type"] = "head" if each is head else "worker"
            count = each["replicas"] * each.get("numOfHosts", 1)
            self._pods(owner, f"{name}-{each['groupName']}", count, each["template"], labels)

    def _rayjob(self, owner, name, spec):
        cluster = spec.get("rayClusterSpec") or spec["rayClusterConfig"]
        self._create(an_object("ray.io/v1", "RayCluster", f"{name}-cluster", cluster), owner)

    _rayservice = _rayjob

    def _workflow(self, owner, name, spec):
        steps, trial = spec["templates"]
        containers = [trial["container"] | {"name": "main"}]
        template = {"spec": {"schedulerName": spec["schedulerName"], "containers": containers}}
        self._pods(owner, name, len(steps["steps"][0][0]["withItems"]), template, {})

    def _sparkapplication(self, owner, name, spec):
        labels = {"spark-app-selector": "spark-1", "spark-app-name": name}
        labels["sparkoperator.k8s.io/app-name"] = name
        driver = self._pods(owner, f"{name}-driver", 1, template_of(0), labels)
        executor = template_of(spec["executor"]["gpu"]["quantity"])
        self._pods(driver, f"{name}-exec", spec["executor"]["instances"], executor, labels)

    def _service(self, owner, name, spec):
        self._create(an_object(owner["apiVersion"], "Configuration", name, spec), owner)

    def _configuration(self, owner, name, spec):
        template = spec["template"]
        revision = an_object(
            owner["apiVersion"], "Revision", f"{name}-1", template["spec"], **template["metadata"]
        )
        self._create(revision, owner)

    def _revision(self, owner, name, spec):
        replicas = int(owner["metadata"]["annotations"]["autoscaling.knative.dev/min-scale"])
        labels = {"serving.knative.dev/revision": name}
        self._replicas("Deployment", owner, name, {"spec": spec}, labels, replicas=replicas)

    def _run(self, owner, name, spec):
        """A kind that only the config file knows."""
        self._pods(owner, name, spec["workers"], template_of(), {})


def _labelled(template, labels):
    metadata = template.get("metadata", {})
    return template | {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}}
