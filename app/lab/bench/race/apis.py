"""Queues and jobs in each scheduler's own API."""

from typing import ClassVar

from app.dialects import names
from app.dialects.queues import BERTH
from app.errors import UserError
from app.lab.bench.features import CLAIMANT
from app.lab.bench.race.choices import WorkloadApi
from app.lab.bench.race.trials import Job
from app.lab.control_plane.api_client import Cluster, Json, collection_of
from app.lab.control_plane.crds import serve_kinds
from app.lab.control_plane.processes import answers
from app.simulate.builders import queue_manifest

_KAI, _VOLCANO = "scheduling.run.ai", "scheduling.volcano.sh"
_QUEUE_VERSIONS = {
    WorkloadApi.BERTH: BERTH,
    WorkloadApi.KAI: f"{_KAI}/v2",
    WorkloadApi.VOLCANO: f"{_VOLCANO}/v1beta1",
}


class PlainPods:
    """No queues and no gangs. The claimant's pods have a higher priority, so they may preempt."""

    folders: ClassVar[tuple[str, ...]] = ()
    """Where in etcd a run leaves objects other than pods."""

    def create_queues(self, cluster: Cluster, quotas: dict[str, int]) -> list[Json]:
        """Create what stands for the queues, and return those objects."""
        priority = _object("scheduling.k8s.io/v1", "PriorityClass", CLAIMANT) | {"value": 1000}
        return _replace(cluster, [priority])

    def describe(self, job: Job, name: str) -> list[Json]:
        """Write the queue and the gang on a job's pods. Return any other objects that it needs."""
        for pod in job.pods if job.queue == CLAIMANT else ():
            pod["spec"].pop("priority", None)
            pod["spec"]["priorityClassName"] = CLAIMANT
        return []


class BerthApi(PlainPods):
    def create_queues(self, cluster: Cluster, quotas: dict[str, int]) -> list[Json]:
        queues = [queue_manifest(name, gpus) for name, gpus in quotas.items()]
        if not _is_served(cluster, WorkloadApi.BERTH):
            serve_kinds(cluster, queues[:1])
        return _replace(cluster, queues)

    def describe(self, job: Job, name: str) -> list[Json]:
        gang = {names.GANG: name, names.GANG_SIZE: str(len(job.pods))}
        for pod in job.pods:
            pod["metadata"]["labels"][names.QUEUE] = job.queue
            pod["metadata"]["annotations"] |= gang if len(job.pods) > 1 else {}
        return []


class KaiApi(PlainPods):
    folders = (f"{_KAI}/podgroups", f"{_KAI}/bindrequests")

    def create_queues(self, cluster: Cluster, quotas: dict[str, int]) -> list[Json]:
        """KAI runs jobs only in a queue that has a parent. To it, -1 means unlimited."""

        def queue(name: str, gpus: int, **spec: str) -> Json:
            resources = {
                resource: {"quota": quota, "limit": -1, "overQuotaWeight": 1}
                for resource, quota in (("gpu", gpus), ("cpu", -1), ("memory", -1))
            }
            head = _object(_QUEUE_VERSIONS[WorkloadApi.KAI], "Queue", name)
            return head | {"spec": {"resources": resources, **spec}}

        leaves = [queue(name, gpus, parentQueue="all") for name, gpus in quotas.items()]
        return _replace(cluster, [queue("all", -1), *leaves])

    def describe(self, job: Job, name: str) -> list[Json]:
        for pod in job.pods:
            pod["metadata"]["labels"]["kai.scheduler/queue"] = job.queue
            pod["metadata"]["annotations"]["pod-group-name"] = name
        return [_pod_group(f"{_KAI}/v2alpha2", job, name)]


class VolcanoApi(PlainPods):
    folders = (f"{_VOLCANO}/podgroups",)

    def create_queues(self, cluster: Cluster, quotas: dict[str, int]) -> list[Json]:
        """Create queues for the `capacity` plugin, and open them as Volcano's controller would."""
        queues = [
            _object(_QUEUE_VERSIONS[WorkloadApi.VOLCANO], "Queue", name)
            | {"spec": {"weight": 1, "reclaimable": True, "deserved": {names.GPU_RESOURCE: gpus}}}
            for name, gpus in quotas.items()
        ]
        for queue in _replace(cluster, queues):
            cluster.call("PATCH", f"{_path(queue)}/status", {"status": {"state": "Open"}})
        return queues

    def describe(self, job: Job, name: str) -> list[Json]:
        for pod in job.pods:
            pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = name
        is_running = "nodeName" in job.pods[0]["spec"]
        status = {"phase": "Running", "running": len(job.pods)}
        group = _pod_group(f"{_VOLCANO}/v1beta1", job, name)
        return [group | {"status": status if is_running else {"phase": "Pending"}}]


APIS = {
    WorkloadApi.BERTH: BerthApi(),
    WorkloadApi.KAI: KaiApi(),
    WorkloadApi.VOLCANO: VolcanoApi(),
    WorkloadApi.NONE: PlainPods(),
}


def choose_api(cluster: Cluster, wanted: WorkloadApi | None) -> WorkloadApi:
    """Check the API that was asked for, or else take the one whose Queues the cluster serves."""
    served = [each for each in _QUEUE_VERSIONS if _is_served(cluster, each)]
    if wanted in (WorkloadApi.KAI, WorkloadApi.VOLCANO) and wanted not in served:
        raise UserError(f"the lab serves no Queues of {_QUEUE_VERSIONS[wanted]}; apply their CRDs")
    if not wanted and len(served) > 1:
        raise UserError(f"the lab serves the Queues of {' and '.join(served)}; give --api")
    return wanted or next(iter(served), WorkloadApi.NONE)


def _is_served(cluster: Cluster, api: WorkloadApi) -> bool:
    return answers(cluster.http, f"/apis/{_QUEUE_VERSIONS[api]}/queues")


def _replace(cluster: Cluster, items: list[Json]) -> list[Json]:
    """Create objects, in place of any that an interrupted race has left."""
    for item in items:
        cluster.http.delete(_path(item))
        cluster.create(item)
    return items


def _pod_group(version: str, job: Job, name: str) -> Json:
    group = _object(version, "PodGroup", name)
    group["metadata"]["namespace"] = "default"
    return group | {"spec": {"minMember": len(job.pods), "queue": job.queue}}


def _object(version: str, kind: str, name: str) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}


def _path(item: Json) -> str:
    return f"{collection_of(item)}/{item['metadata']['name']}"
