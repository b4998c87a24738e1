"""The rules for volumes, pod affinity and spread by themselves, as `Scheduler.cluster_rules`.

They are kube-scheduler's too, so the simulator's models of other schedulers ask here.
"""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.diagnosis.volume_controller import assuming, new_volumes
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.model.volumes import PersistentVolume
from extender.placement.evaluator import NodeEvaluator
from extender.state.state import SchedulerState


class ClusterRulesView:
    """The verdicts of the cluster rules. Each array follows the rows of the offer."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._index = state, state.index

    def key_of(self, pod: Pod) -> Hashable:
        """Return a key that pods with equal verdicts share, or None if no rule concerns the pod."""
        key = self._state.planner.key_of(pod)
        return key if key.has_cluster_rules else None

    def passing(
        self,
        pod: Pod,
        offered: OfferedNodes,
        placed: Sequence[Pod] = (),
        without: Iterable[str] = (),
    ) -> NDArray[np.bool_]:
        """Mark the nodes that would pass if some pods were on their nodes, and some UIDs gone."""
        index = self._index
        with index.trial() as trial, ExitStack() as volumes:
            with trial.batch():
                for uid in without:
                    trial.remove(uid)
                for each in placed:
                    trial.hold(each, each.node)
                    if made := self._new_volumes(each):
                        volumes.enter_context(assuming(index.storage, made))
            key = self._state.planner.key_of(pod)
            verdicts = self._evaluator.cluster_verdicts(key, offered.rows)
        return np.asarray((verdicts == 0) & (key.claim_refusal is None))

    def eligible(self, pod: Pod, offered: OfferedNodes) -> NDArray[np.bool_]:
        """Mark the nodes that evictions might open to a pod."""
        key = self._state.planner.key_of(pod)
        verdicts = self._evaluator.unresolvable_verdicts(key, offered.rows)
        return np.asarray((verdicts == 0) & (key.claim_refusal is None))

    def volumes_to_bind(self, pod: Pod) -> list[PersistentVolume]:
        """Return the volumes that a placed pod's unbound claims get, and keep once it has gone."""
        storage = self._index.storage
        claims = (storage.claim_of(ref) for ref in pod.volume_claims if not ref.is_ephemeral)
        existing = [
            replace(volume, labels=None, claim=(claim.name, claim.uid))
            for claim in claims
            if claim and (volume := storage.assumed.get(claim.name))
        ]
        return existing + self._new_volumes(pod)

    def _new_volumes(self, pod: Pod) -> list[PersistentVolume]:
        lasting = (ref for ref in pod.volume_claims if not ref.is_ephemeral)
        return list(new_volumes(self._index.storage, lasting, self._index.nodes[pod.node]))

    @cached_property
    def _evaluator(self) -> NodeEvaluator:
        return NodeEvaluator(self._index)
