"""Workloads that their real operators accept. Unless told otherwise, each has 3 pods of 8 GPUs."""

from tests.support.e2e.operators import template_of
from tests.support.workloads import an_object

RACK = "example.com/rack"
JOBSET_EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
LWS_EXCLUSIVE = {"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}
IN_ORDER = {"startupPolicy": {"startupPolicyOrder": "InOrder"}}


def template(gpus=8, container="main", **details):
    """A pod template for Berth. With `schedulerName=None` it names no scheduler."""
    found = template_of(gpus, **details)
    found["spec"]["containers"][0]["name"] = container
    found["spec"] = {key: value for key, value in found["spec"].items() if value is not None}
    return found


def replicated(name, pods=1, replicas=1, *, pod=None, metadata=None, **after):
    """One of a JobSet's jobs. Each further keyword is a job that it waits for, and the status."""
    spec = {"parallelism": pods, "completions": pods, "template": pod or template()}
    awaited = [{"name": other, "status": status} for other, status in after.items()]
    job = {"metadata": metadata or {}, "spec": spec}
    return {"name": name, "replicas": replicas, "template": job} | (
        {"dependsOn": awaited} if awaited else {}
    )


def jobset(*jobs, annotations=None, **spec):
    spec["replicatedJobs"] = list(jobs)
    return an_object("jobset.x-k8s.io/v1alpha2", "JobSet", "run", spec, annotations=annotations)


def lws(size=3, replicas=1, annotations=None, *, workers=None, group=(), **spec):
    group = {"size": size, "workerTemplate": workers or template(), **dict(group)}
    spec |= {"replicas": replicas, "leaderWorkerTemplate": group}
    kind = ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
    return an_object(*kind, "run", spec, annotations=annotations)


def in_kueue(workload):
    workload["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "lab"}
    return workload


def train_job(runtime):
    resources = {"limits": {"nvidia.com/gpu": "8"}}
    spec = {"runtimeRef": {"name": runtime}}
    spec["trainer"] = {"numNodes": 3, "resourcesPerNode": resources}
    return an_object("trainer.kubeflow.org/v1alpha1", "TrainJob", "run", spec)


def ray_cluster(**workers):
    group = {"groupName": "gpu", "replicas": 2, "minReplicas": 2, "maxReplicas": 4} | workers
    spec = {"headGroupSpec": {"rayStartParams": {}, "template": template()}}
    spec["workerGroupSpecs"] = [group | {"rayStartParams": {}, "template": template()}]
    return an_object("ray.io/v1", "RayCluster", "run", spec)


def kubeflow_job(kind, restarts="Never", **details):
    """A PyTorchJob or a PaddleJob, which by default fails if its operator sees one pod fail."""
    name = kind.removesuffix("Job").lower()
    role = {"restartPolicy": restarts, "template": template(container=name, **details)}
    roles = {"Master": role | {"replicas": 1}, "Worker": role | {"replicas": 2}}
    return an_object("kubeflow.org/v1", kind, "run", {f"{name}ReplicaSpecs": roles})


def mpi_job(workers=2, **spec):
    roles = {"Launcher": 1, "Worker": workers}
    spec["mpiReplicaSpecs"] = {k: {"replicas": n, "template": template()} for k, n in roles.items()}
    spec.setdefault("launcherCreationPolicy", "WaitForWorkersReady")
    return an_object("kubeflow.org/v2beta1", "MPIJob", "run", spec)


def task(name, pods, *after):
    """A task of a Volcano Job, with the defaults that Volcano's webhook would fill in."""
    pod = template(schedulerName=None, restartPolicy="Never")
    spec = {"name": name, "replicas": pods, "minAvailable": pods, "maxRetry": 3, "template": pod}
    return spec | ({"dependsOn": {"name": list(after)}} if after else {})


def volcano_job(*tasks, name="run", **spec):
    tasks = tasks or (task("master", 1), task("worker", 2))
    own = {"schedulerName": "volcano", "queue": "default", "maxRetry": 3, "tasks": list(tasks)}
    own["minAvailable"] = sum(each["replicas"] for each in tasks)
    return an_object("batch.volcano.sh/v1alpha1", "Job", name, own | spec)
