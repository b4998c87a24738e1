"""Submit the demo's workloads and find out where they land."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import httpx

from app.dialects.manifest_files import made_up_uid, read_items
from app.dialects.names import GANG
from app.lab.control_plane.api_client import Cluster, Json, why_unscheduled
from app.lab.control_plane.processes import wait_for
from app.lab.fake_nodes.kubelets import ALLOCATED

SNAPSHOT = Path(__file__).with_name("cluster.yaml")


@dataclass(frozen=True)
class DemoPlacement:
    node: str = ""
    gpus: str = ""
    why: str = ""


def manifests(kind: str) -> list[Json]:
    return [item for found, item in read_items(SNAPSHOT) if found == kind]


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def place_without_berth(cluster: Cluster) -> dict[str, DemoPlacement]:
    def settled(name: str) -> bool:
        pod = cluster.pods()[name]
        return pod["status"]["phase"] == "Running" or bool(why_unscheduled(pod))

    for pod in manifests("Pod"):
        cluster.create(pod | {"spec": pod["spec"] | {"schedulerName": "default-scheduler"}})
        wait_for(partial(settled, name_of(pod)), f"kube-scheduler to decide on {name_of(pod)}")
    return {name: _placement(pod) for name, pod in cluster.pods().items()}


def place_with_berth(cluster: Cluster, berth: httpx.Client) -> dict[str, DemoPlacement]:
    def settled(name: str) -> DemoPlacement | None:
        pod, reply = cluster.pods()[name], berth.get(f"/explain/default/{name}")
        if not reply.is_success:
            return None
        explained = reply.json()
        running = pod["status"]["phase"] == "Running" and explained["state"] == "placed"
        if running or (why_unscheduled(pod) and "does not fit" in explained["summary"]):
            return _placement(pod, _why(explained))
        return None

    placements = {}
    for workload in _workloads():
        for pod in workload:
            cluster.create(pod)
        for name in map(name_of, workload):
            placements[name] = wait_for(partial(settled, name), f"Berth to decide on {name}")
    return placements


def place_on_snapshot(berth: httpx.Client) -> dict[str, DemoPlacement]:
    """Stand in for kube-scheduler: offer each pod every node, and bind it to the first."""
    nodes = [name_of(node) for node in manifests("Node")]

    def place(pod: Json) -> DemoPlacement:
        name, uid = name_of(pod), made_up_uid("default", name_of(pod))
        pod = pod | {"metadata": pod["metadata"] | {"uid": uid}}
        if passed := berth.post("/filter", json={"Pod": pod, "NodeNames": nodes}).json()[
            "NodeNames"
        ]:
            berth.post("/bind", json={"PodName": name, "PodUID": uid, "Node": passed[0]})
        explained = berth.get(f"/explain/default/{name}").json()
        placement = explained["placement"] or {"node": "", "gpus": []}
        return DemoPlacement(
            placement["node"], ",".join(map(str, placement["gpus"])), _why(explained)
        )

    placements: dict[str, DemoPlacement] = {}
    for workload in _workloads():
        with ThreadPoolExecutor(len(workload)) as pool:
            placements |= zip(map(name_of, workload), pool.map(place, workload), strict=True)
    return placements


def in_partial_gangs(placements: dict[str, DemoPlacement]) -> set[str]:
    """Return the pods that have a node while others of their gang have none."""
    stuck: set[str] = set()
    for workload in _workloads():
        placed = {name for name in map(name_of, workload) if placements[name].node}
        if len(placed) < len(workload):
            stuck |= placed
    return stuck


def _workloads() -> list[list[Json]]:
    """Group the pods that start together."""

    def gang_or_pod(pod: Json) -> str:
        return str(pod["metadata"].get("annotations", {}).get(GANG, name_of(pod)))

    return [list(pods) for _, pods in groupby(manifests("Pod"), gang_or_pod)]


def _placement(pod: Json, why: str = "") -> DemoPlacement:
    gpus = pod["metadata"].get("annotations", {}).get(ALLOCATED, "")
    return DemoPlacement(pod["spec"].get("nodeName", ""), gpus, why)


def _why(explained: Json) -> str:
    answer = str(explained["answer"])
    return answer.partition(": ")[2] if explained["placement"] else answer
