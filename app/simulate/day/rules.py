"""kube-scheduler's filters for volumes, pod affinity and spread, which bind every scheduler.

Berth's own rules give the verdicts. They read a `Scheduler` that decides nothing, and that knows
only what kube-scheduler would: the bound pods, and those that it has assumed.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from app.settings import Settings
from app.settings.core_config import core_config
from app.simulate.day.script import Script
from extender.model.pod import Pod, PodShape
from extender.model.volumes import PersistentVolume
from extender.scheduler import Scheduler


def put_cluster(scheduler: Scheduler, script: Script) -> None:
    """Give a scheduler the nodes, namespaces and storage with which the day begins."""
    for node in script.nodes:
        scheduler.put_node(node)
    for name, labels in script.namespaces.items():
        scheduler.put_namespace(name, labels)
    for record in script.storage:
        scheduler.put_storage(record)
    scheduler.set_storage_complete(True)


def awaits_other_pods(pod: Pod) -> bool:
    """Say whether another pod's arrival could open a node to this one."""
    return bool(pod.inter_pod and (pod.inter_pod.affinity or pod.inter_pod.spread))


class ClusterRules:
    """The filters for one day. Arrays are by row. If no pod has such rules, they cost nothing."""

    def __init__(self, script: Script) -> None:
        pods = (pod for job in script.jobs for pod in job.pods)
        self._apply = any(pod.inter_pod or pod.volume_claims for pod in pods)
        self._all = np.ones(len(script.nodes), np.bool_)
        self._scheduler = scheduler = Scheduler(core_config(Settings()))
        if self._apply:
            put_cluster(scheduler, script)
        self._view = scheduler.cluster_rules
        self._nodes = scheduler.nodes.offer(node.name for node in script.nodes)

    def put(self, pod: Pod) -> list[PersistentVolume]:
        """Count a pod on its node. Bind its unbound claims, and return their volumes."""
        if not self._apply:
            return []
        self._scheduler.put_pod(_bare(pod), 0)
        volumes = self._view.volumes_to_bind(pod)
        for each in volumes:
            self._scheduler.put_storage(each)
        return volumes

    def remove(self, uid: str) -> None:
        if self._apply:
            self._scheduler.remove_pod(uid, 0)

    def key_of(self, pod: Pod) -> Hashable:
        """Return a key that pods with equal verdicts share, or None if no rule concerns the pod."""
        return self._view.key_of(_bare(pod)) if self._apply else None

    def passing(
        self, pod: Pod, placed: Sequence[Pod] = (), without: Iterable[Pod] = ()
    ) -> NDArray[np.bool_]:
        """Mark the nodes that would pass if some pods were on their nodes, and others gone."""
        if not self._apply:
            return self._all
        gone = (each.uid for each in without)
        return self._view.passing(_bare(pod), self._nodes, list(map(_bare, placed)), gone)

    def eligible(self, pod: Pod) -> NDArray[np.bool_]:
        """Mark the nodes that evictions might open to a pod."""
        return self._view.eligible(_bare(pod), self._nodes) if self._apply else self._all


def _bare(pod: Pod) -> Pod:
    """Keep only what these rules read of a pod."""
    return Pod(
        pod.uid,
        pod.namespace,
        pod.name,
        PodShape((), constraints=pod.shape.constraints),
        labels=pod.labels,
        inter_pod=pod.inter_pod,
        volume_claims=pod.volume_claims,
        node=pod.node,
        terminating=pod.terminating,
    )
