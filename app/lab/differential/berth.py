"""Berth's side: a scheduler that its real watches feed, and that only answers questions.

It lasts through all the clusters of a run, so its index is kept current by events alone.
"""

from functools import partial
from typing import Any

from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.decoding.values import Json
from app.dialects.node_assembler import NodeAssembler
from app.kube.client import KubeClient
from app.kube.informer import Informer
from app.kube.leadership import Leadership
from app.lab.control_plane.processes import LabError
from app.runtime.runtime import Runtime
from app.settings import Settings
from app.watches.core import NodeHandler, PodHandler
from app.watches.optional import OptionalKind
from app.watches.policies import NamespaceWatch
from app.watches.self_check import ComparableCache
from app.watches.storage import storage_watches
from extender.diagnosis.result import CAUSE_ONLY
from extender.model.refusal import Refusal

Verdicts = dict[str, Refusal | None]
"""By node: its first refusal, or None if it passes."""

_CATCH_UP_SECONDS = 60


class _Standby(Leadership):
    """The leadership of a replica that never leads, and so holds no room and writes nothing."""

    def standby_reason(self) -> str:
        return "this replica only answers questions"


class WatchingBerth:
    """A standby replica, with the watches that the rules depend on."""

    def __init__(self, client: KubeClient) -> None:
        self._runtime = runtime = Runtime(Settings(), _Standby())
        self.close = runtime.close
        silence = runtime.settings.watch_silence_seconds
        nodes, pods = NodeHandler(runtime, NodeAssembler(runtime.settings)), PodHandler(runtime)
        self._caches: list[tuple[Informer[Any], ComparableCache[Any]]] = [
            (Informer(client, "/api/v1/nodes", NodeObject, nodes, silence), nodes),
            (Informer(client, "/api/v1/pods", PodObject, pods, silence), pods),
        ]
        others: list[OptionalKind[Any, Any]] = [*storage_watches(runtime, client)]
        others.append(NamespaceWatch(runtime, client))
        self._caches += ((watch.informer, watch) for watch in others)
        for informer, _ in self._caches:
            runtime.spawn(informer.run())

    async def catch_up(self) -> None:
        """Return once Berth has exactly the objects that the API server lists."""
        for informer, cache in self._caches:
            pages = [page async for page in informer.pages()]
            listed = [informer.read(raw) for page in pages for raw in page.items or ()]
            difference = partial(_difference, informer, cache, listed)
            await informer.progress.wait_while(difference, _CATCH_UP_SECONDS)
            if found := difference():
                raise LabError(f"Berth's watch of {informer.resource} is behind: {found}")

    def verdicts(self, probe: Json) -> Verdicts:
        """Return what `/explain` says of each node. A claim that is unusable refuses them all."""
        scheduler, metadata = self._runtime.scheduler, probe["metadata"]
        pod = scheduler.pods.named(metadata["namespace"], metadata["name"])
        if pod is None:
            raise LabError(f"Berth has not seen the pod {metadata['name']}")
        now = self._runtime.now()
        if scheduler.explainer.diagnose(pod, now, CAUSE_ONLY).cause is Refusal.VOLUME_CLAIM:
            return dict.fromkeys(scheduler.nodes.by_name, Refusal.VOLUME_CLAIM)
        return {each.node: each.refusal for each in scheduler.explainer.verdicts(pod, now).nodes}


def _difference(
    informer: Informer[Any], cache: ComparableCache[Any], listed: list[tuple[Any, str]]
) -> str:
    """Say how a cache differs from a list, or return ""."""
    if extra := cache.uids() - {source.metadata.uid for source, _ in listed}:
        return f"it has {len(extra)} that are gone"
    wrong = (source.metadata.name for source, error in listed if not cache.agrees(source, error))
    return informer.stale_reason or next((f"{name} is missing or outdated" for name in wrong), "")
