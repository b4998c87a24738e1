"""Put objects straight into the lab's etcd. Through the API server, each pod takes two writes."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import httpx
import msgspec

from app.lab.bench.population import Population
from app.lab.bench.realistic_objects import identity, uid_of
from app.lab.control_plane.api_client import plural_of
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import answers, wait_for

_PUTS_PER_TRANSACTION = 128
_CACHING_SECONDS = 600


def store(lab: Lab, population: Population) -> None:
    """Return once the API server's caches have it all."""
    entries = _entries(population)
    with httpx.Client(base_url=lab.etcd_url, trust_env=False, timeout=_CACHING_SECONDS) as etcd:
        while batch := list(islice(entries, _PUTS_PER_TRANSACTION)):
            etcd.post("/v3/kv/txn", content=_transaction(batch)).raise_for_status()
    last = population.services[-1]
    path = f"/api/v1/namespaces/{last.workload.namespace}/pods/{last.name}?resourceVersion=0"
    wait_for(lambda: answers(lab.cluster.http, path), "the pods to be cached", _CACHING_SECONDS)


def _entries(population: Population) -> Iterator[tuple[str, bytes]]:
    for node in population.nodes:
        yield f"minions/{node['metadata']['name']}", msgspec.json.encode(node)
    for name in sorted({each.workload.namespace for each in population.services} - {"kube-system"}):
        namespace = {
            "kind": "Namespace",
            "apiVersion": "v1",
            "metadata": identity(name, uid_of(name)),
        }
        yield f"namespaces/{name}", msgspec.json.encode(namespace)
    for item in chain(population.owners(), population.storage()):
        key = "/".join(filter(None, map(item["metadata"].get, ("namespace", "name"))))
        yield f"{plural_of(item['kind'])}/{key}", msgspec.json.encode(item)
    for pod in population.gpu_pods + population.services:
        yield f"pods/{pod.workload.namespace}/{pod.name}", population.text_of(pod)


def _transaction(entries: Iterable[tuple[str, bytes]]) -> bytes:
    """Encode a transaction. msgspec writes bytes in base64, as etcd's gateway wants them."""
    puts = [{"key": f"/registry/{key}".encode(), "value": value} for key, value in entries]
    return msgspec.json.encode({"success": [{"requestPut": put} for put in puts]})
