"""Seeded clusters of a few nodes, with running pods, storage and probes.

Every node has room for every probe, so only the constraints decide. Each cluster stresses one
group of rules, or all of them, because Berth gives a node only its first refusal.
"""

from collections.abc import Iterator
from typing import NamedTuple

from app.dialects.decoding.values import Json
from app.lab.builders import HOST, ZONE
from app.lab.differential import random_pods
from app.lab.differential.choices import BETA_ZONE, DOMAINS, NODES, Choices
from app.lab.differential.loading import LATER_LABELS, TERMINATING
from app.lab.differential.random_storage import RandomStorage
from app.simulate.builders import node_manifest, pod_manifest

PROBES_PER_CLUSTER = 50

_RUNNING_PODS = 30
_COUNTS_ATTACHMENTS_SINCE = 32
"""The minor version from which kube-scheduler counts VolumeAttachments against a node's limit."""
_MISREADS_NEGATIVE_NAMESPACES_SINCE = 34
"""From this one, a pending pod's namespace selector covers every namespace if it has only `NotIn`
and `DoesNotExist`. That is https://github.com/kubernetes/kubernetes/issues/141526."""


class GeneratedCluster(NamedTuple):
    """The manifests that one seed gives."""

    seed: int
    objects: list[Json]
    """The probes are among them."""
    probes: list[Json]


class _Mix(NamedTuple):
    """The share of a cluster's pods that have each kind of constraint."""

    volumes: float
    affinity: float
    spread: float


_MIXES = (_Mix(1, 0, 0), _Mix(0, 0.6, 0), _Mix(0, 0, 1), _Mix(0.5, 0.25, 0.4))


def clusters_for(pairs: int, first_seed: int, kubernetes: str) -> Iterator[GeneratedCluster]:
    """Yield clusters with so many probes in all."""
    minor_version = int(kubernetes.partition(".")[2])
    for seed, done in enumerate(range(0, pairs, PROBES_PER_CLUSTER), first_seed):
        probes = min(pairs - done, PROBES_PER_CLUSTER)
        yield _Generator(seed, minor_version).cluster(probes)


class _Generator:
    def __init__(self, seed: int, minor_version: int) -> None:
        self._seed, self._choices, self._mix = seed, Choices(seed), _MIXES[seed % len(_MIXES)]
        self._negative_namespaces = minor_version < _MISREADS_NEGATIVE_NAMESPACES_SINCE
        self._storage = None
        if self._mix.volumes:
            with_attachments = minor_version >= _COUNTS_ATTACHMENTS_SINCE
            self._storage = RandomStorage(self._choices, with_attachments=with_attachments)

    def cluster(self, probe_count: int) -> GeneratedCluster:
        objects = [*map(self._namespace, random_pods.NAMESPACES), *map(self._node, NODES)]
        objects += (self._running_pod(f"running-{number}") for number in range(_RUNNING_PODS))
        probes = [self._probe(f"probe-{number}") for number in range(probe_count)]
        storage = self._storage.objects if self._storage else []
        return GeneratedCluster(self._seed, objects + probes + storage, probes)

    def _namespace(self, name: str) -> Json:
        labels = self._choices.labels(random_pods.NAMESPACE_LABELS, 0.8)
        metadata = {"name": name, "labels": labels}
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}

    def _node(self, name: str) -> Json:
        choices, taints = self._choices, []
        if choices.chance(0.2):
            effect = choices.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))
            taints.append({"key": choices.choice(random_pods.TAINTS), "effect": effect})
        if is_cordoned := choices.chance(0.04):
            taints.append({"key": random_pods.CORDON, "effect": "NoSchedule"})
        node = node_manifest(name, taints=taints, unschedulable=is_cordoned)
        labels = choices.labels({**DOMAINS, HOST: (name,)}, 0.95 if choices.chance(0.85) else 0.4)
        node["metadata"]["labels"] = labels | choices.labels({BETA_ZONE: DOMAINS[ZONE]}, 0.15)
        return node

    def _pod(self, name: str, gpus: int) -> Json:
        labels = random_pods.pod_labels(self._choices)
        pod = pod_manifest(name, gpus, labels=labels)
        pod["metadata"]["namespace"] = self._choices.choices(random_pods.NAMESPACES, (5, 2, 1))[0]
        return pod

    def _running_pod(self, name: str) -> Json:
        choices, pod = self._choices, self._pod(name, gpus=0)
        pod["spec"]["nodeName"] = "deleted" if choices.chance(0.03) else choices.choice(NODES)
        if choices.chance(self._mix.affinity / 4):
            kind = choices.choice(("podAntiAffinity", "podAntiAffinity", "podAffinity"))
            pod["spec"]["affinity"] = {kind: random_pods.affinity_terms(choices, negative=True)}
        if self._storage and choices.chance(self._mix.volumes * 0.6):
            self._storage.give_volumes(pod)
        if choices.chance(0.15):
            pod[LATER_LABELS] = random_pods.pod_labels(choices)
        if choices.chance(0.06):
            pod["status"] = {"phase": choices.choice(("Succeeded", "Failed"))}
        if choices.chance(0.12):
            pod["metadata"] |= TERMINATING
        return pod

    def _probe(self, name: str) -> Json:
        choices, mix, pod = self._choices, self._mix, self._pod(name, gpus=1)
        spec = pod["spec"]
        spec |= random_pods.node_constraints(choices)
        for kind in ("podAffinity", "podAntiAffinity"):
            if choices.chance(mix.affinity):
                terms = random_pods.affinity_terms(choices, negative=self._negative_namespaces)
                spec.setdefault("affinity", {})[kind] = terms
        if choices.chance(mix.affinity / 4):
            terms = random_pods.self_affinity_terms(choices, pod["metadata"]["labels"])
            spec.setdefault("affinity", {})["podAffinity"] = terms
        if choices.chance(mix.spread):
            spec["topologySpreadConstraints"] = random_pods.spread_constraints(choices)
        if self._storage and choices.chance(mix.volumes):
            self._storage.give_volumes(pod)
        return pod
