"""The pods that a workload's controller would create, with the labels that it would give them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from app.dialects.decoding.values import Json, dig, entries, is_true, mapping, optional_int, text
from app.dialects.schedulers import volcano
from app.dialects.workloads.catalog import VOLCANO_JOB, GroupKind
from app.dialects.workloads.membership import Replica, pod_count
from app.dialects.workloads.templates import scheduler_under_volcano
from app.settings import WorkloadKind

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
POD_INDEX = "apps.kubernetes.io/pod-index"
JOBSET_PREFIX = "jobset.sigs.k8s.io/"
LWS_PREFIX = "leaderworkerset.sigs.k8s.io/"

_KUBEFLOW = "training.kubeflow.org/"


class UnknownPodsError(Exception):
    """The workload has no pod template: only its controller can tell what its pods will be."""


def child_of(kind: GroupKind, item: Json) -> Json | None:
    """Return the object that this one creates in place of pods, if it does."""
    api, metadata = text(item, "apiVersion"), dig(item, "spec.jobTemplate.metadata")
    if kind == GroupKind("batch", "CronJob"):
        name, spec = "Job", dig(item, "spec.jobTemplate.spec")
    elif kind == GroupKind("ray.io", "RayCronJob"):
        name, spec, metadata = "RayJob", dig(item, "spec.jobTemplate"), None
    elif kind.group == "ray.io" and kind.name != "RayCluster":
        name = "RayCluster"
        spec = dig(item, "spec.rayClusterSpec") or dig(item, "spec.rayClusterConfig")
    elif kind.group == "serving.knative.dev" and kind.name != "Revision":
        name, spec = "Revision", dig(item, "spec.template.spec")
        metadata = dig(item, "spec.template.metadata")
    else:
        return None
    own = {key: mapping(metadata, key) for key in ("labels", "annotations")}
    own |= {"name": dig(item, "metadata.name"), "namespace": dig(item, "metadata.namespace")}
    return {"apiVersion": api, "kind": name, "metadata": own, "spec": spec or {}}


def replicas_of(row: WorkloadKind, item: Json) -> Iterator[Replica]:
    """Yield a workload's pods. Raises `GangError` for a number of them that cannot be read.

    The workload's UID stands in for the hash of its template, which `matchLabelKeys` often names.
    """
    name = text(item, "metadata.name")
    if expand := _EXPANDERS.get(GroupKind(row.group, row.kind)):
        return expand(name, item)
    if row.roles:
        return _roles(name, item, row)
    if not dig(item, "spec.template.spec.containers"):
        raise UnknownPodsError
    number = _replicas(dig(item, row.replicas or "spec.replicas"))
    template = dig(item, "spec.template")
    if row.kind == "StatefulSet":
        return _stateful_set(name, item, number)
    labels = {"pod-template-hash": text(item, "metadata.uid")} if row.kind == "Deployment" else {}
    return (Replica(f"{name}-{n}", template, labels) for n in range(number))


def job_width(job: object) -> int:
    """Return how many pods a Job runs at once."""
    parallelism, completions = (
        optional_int(dig(job, f"spec.{key}")) for key in ("parallelism", "completions")
    )
    width = 1 if parallelism is None else parallelism
    return max(width if completions is None else min(width, completions), 0)


def role_specs(row: WorkloadKind, item: Json) -> dict[str, Any]:
    """Return the roles' specs by name, whether the workload has a map or a list of them."""
    listed = {text(role, "name"): role for role in entries(item, row.roles or "")}
    return listed or mapping(item, row.roles or "")


def volcano_tasks(job: Json) -> dict[str, Any]:
    """Return a Volcano Job's tasks by name. Its webhook numbers those that have none."""
    tasks = enumerate(entries(job, "spec.tasks"))
    return {text(task, "name") or f"default{number}": task for number, task in tasks}


def _replicas(value: object, default: int = 1) -> int:
    return pod_count(value, "the number of replicas", least=0, default=default)


def _stateful_set(name: str, item: Json, number: int) -> Iterator[Replica]:
    template, claims = dig(item, "spec.template"), entries(item, "spec.volumeClaimTemplates")
    first = optional_int(dig(item, "spec.ordinals.start")) or 0
    for index in range(first, first + number):
        labels = {
            POD_INDEX: str(index),
            "statefulset.kubernetes.io/pod-name": f"{name}-{index}",
            "controller-revision-hash": text(item, "metadata.uid"),
        }
        yield Replica(f"{name}-{index}", template, labels, claims)


def _job(name: str, job: Any, labels: Mapping[str, str] = {}) -> Iterator[Replica]:
    own = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), name) | dict(labels)
    _replicas(dig(job, "spec.parallelism"))  # Raises if it cannot be read.
    for index in range(job_width(job)):
        indexed = labels or text(job, "spec.completionMode") == "Indexed"
        yield Replica(
            f"{name}-{index}",
            dig(job, "spec.template"),
            own | ({COMPLETION_INDEX: str(index)} if indexed else {}),
        )


def _jobset(name: str, item: Json) -> Iterator[Replica]:
    for each in entries(item, "spec.replicatedJobs"):
        jobs = _replicas(dig(each, "replicas"))
        # Callers stop at a number of pods, which Jobs that have none would never reach.
        for index in range(jobs if job_width(dig(each, "template")) else min(jobs, 1)):
            yield from jobset_replicas(name, each, index)


def jobset_replicas(
    name: str, replicated: Any, index: int, labels: Mapping[str, str] = {}
) -> Iterator[Replica]:
    """Yield the pods of one Job of a JobSet, with these further labels."""
    role = text(replicated, "name")
    marks = {"jobset-name": name, "replicatedjob-name": role, "job-index": str(index)}
    own = {JOBSET_PREFIX + key: value for key, value in marks.items()} | dict(labels)
    return _job(f"{name}-{role}-{index}", dig(replicated, "template"), own)


def _roles(name: str, item: Json, row: WorkloadKind) -> Iterator[Replica]:
    for role, spec in role_specs(row, item).items():
        yield from role_replicas(name, row, str(role).lower(), spec)


def role_replicas(name: str, row: WorkloadKind, role: str, spec: Any) -> Iterator[Replica]:
    for index in range(_replicas(dig(spec, "replicas"))):
        labels = dict.fromkeys(row.role_labels, role)
        labels |= {f"{_KUBEFLOW}job-name": name, f"{_KUBEFLOW}replica-index": str(index)}
        yield Replica(f"{name}-{role}-{index}", dig(spec, "template"), labels)


def _volcano_job(name: str, item: Json) -> Iterator[Replica]:
    for task, spec in volcano_tasks(item).items():
        yield from task_replicas(name, item, task, spec)


def task_replicas(name: str, job: Json, task: str, spec: Any) -> Iterator[Replica]:
    """Yield the pods of a Volcano Job's task, with the Job's scheduler, priority and volumes."""
    pod = {"schedulerName": scheduler_under_volcano(dig(job, "spec"))}
    pod["priorityClassName"] = text(job, "spec.priorityClassName")
    claims = filter(None, (text(each, "volumeClaimName") for each in entries(job, "spec.volumes")))
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]
    volumes += entries(spec, "template.spec.volumes")
    template = mapping(spec, "template")
    template = template | {"spec": pod | mapping(template, "spec") | {"volumes": volumes}}
    for index in range(_replicas(dig(spec, "replicas"), 0)):
        labels = {"volcano.sh/job-name": name, volcano.TASK: task, volcano.TASK_INDEX: str(index)}
        yield Replica(f"{name}-{task}-{index}", template, labels)


def _leader_worker_set(name: str, item: Json) -> Iterator[Replica]:
    groups = _replicas(dig(item, "spec.replicas"))
    if groups and (size := _replicas(dig(item, "spec.leaderWorkerTemplate.size"))):
        for number in range(groups):
            yield from group_replicas(name, item, size, {f"{LWS_PREFIX}group-index": str(number)})


def group_replicas(name: str, lws: Json, size: int, labels: dict[str, str]) -> Iterator[Replica]:
    """Yield one group of a LeaderWorkerSet, its leader first. `labels` has the group's index."""
    group = dig(lws, "spec.leaderWorkerTemplate")
    worker, claims = dig(group, "workerTemplate"), entries(group, "volumeClaimTemplates")
    leader = f"{name}-{labels.get(f'{LWS_PREFIX}group-index', 0)}"
    for index in range(size):
        own = labels | {f"{LWS_PREFIX}name": name, f"{LWS_PREFIX}worker-index": str(index)}
        if index == 0:
            yield Replica(leader, dig(group, "leaderTemplate") or worker, own, claims)
        else:
            yield Replica(f"{leader}-{index}", worker, own, claims)


def _ray_cluster(name: str, item: Json) -> Iterator[Replica]:
    head = {"ray.io/cluster": name, "ray.io/node-type": "head", "ray.io/group": "headgroup"}
    yield Replica(f"{name}-head", dig(item, "spec.headGroupSpec.template"), head)
    for spec in entries(item, "spec.workerGroupSpecs"):
        group, most = text(spec, "groupName"), optional_int(dig(spec, "maxReplicas"))
        number = max(_replicas(dig(spec, key), 0) for key in ("replicas", "minReplicas"))
        if is_true(dig(spec, "suspend")):
            number = 0
        elif most is not None:
            number = min(number, most)
        for index in range(number * _replicas(dig(spec, "numOfHosts"))):
            labels = head | {"ray.io/node-type": "worker", "ray.io/group": group}
            yield Replica(f"{name}-{group}-{index}", dig(spec, "template"), labels)


def _revision(name: str, item: Json) -> Iterator[Replica]:
    annotations = mapping(item, "metadata.annotations")
    scales = (
        optional_int(annotations.get(f"autoscaling.knative.dev/{key}"))
        for key in ("min-scale", "minScale")
    )
    for index in range(_replicas(next(filter(None, scales), 1))):
        yield Replica(f"{name}-{index}", {"metadata": item["metadata"], "spec": item["spec"]}, {})


_EXPANDERS: dict[GroupKind, Callable[[str, Json], Iterator[Replica]]] = {
    GroupKind("batch", "Job"): _job,
    GroupKind("jobset.x-k8s.io", "JobSet"): _jobset,
    GroupKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _leader_worker_set,
    VOLCANO_JOB: _volcano_job,
    GroupKind("ray.io", "RayCluster"): _ray_cluster,
    GroupKind("serving.knative.dev", "Revision"): _revision,
}
