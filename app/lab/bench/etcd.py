"""Put objects straight into the lab's etcd. Through the API server, each pod takes two writes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import httpx
import msgspec

from app.lab.bench.population import Population
from app.lab.bench.realistic_objects import identity, uid_of
from app.lab.control_plane.api_client import Json, collection_of, plural_of
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import answers, wait_for

_PUTS_PER_TRANSACTION = 128
_CACHING_SECONDS = 600


def store(lab: Lab, population: Population) -> None:
    """Return once the API server's caches have it all."""
    last = population.services[-1]
    _put(
        lab, _entries(population), f"/api/v1/namespaces/{last.workload.namespace}/pods/{last.name}"
    )


def store_objects(lab: Lab, items: Sequence[Json]) -> None:
    """Store objects that have their UIDs, and return once the API server has cached the last."""
    _put(lab, map(_entry, items), f"{collection_of(items[-1])}/{items[-1]['metadata']['name']}")


def _put(lab: Lab, entries: Iterator[tuple[str, bytes]], last_path: str) -> None:
    with httpx.Client(base_url=lab.etcd_url, trust_env=False, timeout=_CACHING_SECONDS) as etcd:
        while batch := list(islice(entries, _PUTS_PER_TRANSACTION)):
            etcd.post("/v3/kv/txn", content=_transaction(batch)).raise_for_status()
    path = f"{last_path}?resourceVersion=0"
    wait_for(lambda: answers(lab.cluster.http, path), "the objects to be cached", _CACHING_SECONDS)


def key_of(item: Json) -> str:
    """Return an object's key below `/registry/`. Only a custom resource's has its API group."""
    group = item["apiVersion"].rpartition("/")[0]
    is_custom = "." in group and not group.endswith(".k8s.io")
    folder = "minions" if item["kind"] == "Node" else plural_of(item["kind"])
    names = map(item["metadata"].get, ("namespace", "name"))
    return "/".join(filter(None, (group if is_custom else "", folder, *names)))


def _entry(item: Json) -> tuple[str, bytes]:
    return key_of(item), msgspec.json.encode(item)


def _entries(population: Population) -> Iterator[tuple[str, bytes]]:
    yield from map(_entry, population.nodes)
    for name in sorted({each.workload.namespace for each in population.services} - {"kube-system"}):
        namespace = {
            "kind": "Namespace",
            "apiVersion": "v1",
            "metadata": identity(name, uid_of(name)),
        }
        yield f"namespaces/{name}", msgspec.json.encode(namespace)
    yield from map(_entry, chain(population.owners(), population.storage()))
    for pod in population.gpu_pods + population.services:
        yield f"pods/{pod.workload.namespace}/{pod.name}", population.text_of(pod)


def _transaction(entries: Iterable[tuple[str, bytes]]) -> bytes:
    """Encode a transaction. msgspec writes bytes in base64, as etcd's gateway wants them."""
    puts = [{"key": f"/registry/{key}".encode(), "value": value} for key, value in entries]
    return msgspec.json.encode({"success": [{"requestPut": put} for put in puts]})
