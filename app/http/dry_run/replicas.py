"""The pods that a workload's controller would create, with the labels that it would give them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from app.dialects.decoding.values import Json, dig, entries, is_true, mapping, optional_int, text
from app.dialects.workloads.catalog import GroupKind
from app.dialects.workloads.custom import LWS_PREFIX, job_width
from app.dialects.workloads.jobset import COMPLETION_INDEX
from app.dialects.workloads.membership import pod_count
from app.dialects.workloads.topology import POD_INDEX
from app.settings import WorkloadKind

_JOBSET = "jobset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"


class Replica(NamedTuple):
    """One pod of a workload. `labels` are those that its controller adds to the template's."""

    name: str
    template: Any
    labels: dict[str, str]
    claim_templates: Sequence[Any] = ()
    """Its controller makes a claim from each, and adds a volume for it."""


class UnknownPodsError(Exception):
    """The workload has no pod template: only its controller can tell what its pods will be."""


def child_of(kind: GroupKind, item: Json) -> Json | None:
    """Return the object that this one creates in place of pods, if it does."""
    api, metadata = text(item, "apiVersion"), dig(item, "spec.jobTemplate.metadata")
    if kind == GroupKind("batch", "CronJob"):
        name, spec = "Job", dig(item, "spec.jobTemplate.spec")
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
            marks = {
                "jobset-name": name,
                "replicatedjob-name": text(each, "name"),
                "job-index": str(index),
            }
            labels = {_JOBSET + key: value for key, value in marks.items()}
            yield from _job(f"{name}-{text(each, 'name')}-{index}", dig(each, "template"), labels)


def _roles(name: str, item: Json, row: WorkloadKind) -> Iterator[Replica]:
    listed = {text(role, "name"): role for role in entries(item, row.roles or "")}
    for role, spec in (listed or mapping(item, row.roles or "")).items():
        for index in range(_replicas(dig(spec, "replicas"))):
            labels = dict.fromkeys(row.role_labels, str(role).lower())
            labels |= {f"{_KUBEFLOW}job-name": name, f"{_KUBEFLOW}replica-index": str(index)}
            yield Replica(f"{name}-{str(role).lower()}-{index}", dig(spec, "template"), labels)


def _leader_worker_set(name: str, item: Json) -> Iterator[Replica]:
    group = dig(item, "spec.leaderWorkerTemplate")
    groups = _replicas(dig(item, "spec.replicas"))
    if not groups or not (size := _replicas(dig(group, "size"))):
        return
    worker = dig(group, "workerTemplate")
    leader = dig(group, "leaderTemplate") or worker
    claims = entries(group, "volumeClaimTemplates")
    for number in range(groups):
        for index in range(size):
            marks = {"name": name, "group-index": str(number), "worker-index": str(index)}
            labels = {LWS_PREFIX + key: value for key, value in marks.items()}
            if index == 0:
                yield Replica(f"{name}-{number}", leader, labels, claims)
            else:
                yield Replica(f"{name}-{number}-{index}", worker, labels, claims)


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
    GroupKind("ray.io", "RayCluster"): _ray_cluster,
    GroupKind("serving.knative.dev", "Revision"): _revision,
}
