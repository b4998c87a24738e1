"""Ask Berth and kube-scheduler about the same probes, on one cluster after another."""

from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from typing import NamedTuple

from aiohttp import ClientSession

from app.dialects.decoding.values import Json
from app.kube.client import KubeClient
from app.lab.control_plane.lab import Lab
from app.lab.differential.berth import Verdicts, WatchingBerth
from app.lab.differential.generator import GeneratedCluster
from app.lab.differential.kube_scheduler import KubeScheduler, Offer
from app.lab.differential.loading import load, unload


class Pair(NamedTuple):
    """One probe on one cluster, with both answers."""

    probe: Json
    verdicts: Verdicts
    offer: Offer

    @property
    def disputed_nodes(self) -> list[str]:
        passed = {node for node, refusal in self.verdicts.items() if refusal is None}
        return sorted(passed ^ self.offer.nodes)


async def compare(
    lab: Lab,
    clusters: Iterable[GeneratedCluster],
    on_cluster: Callable[[GeneratedCluster, list[Pair]], None],
) -> None:
    """Try each cluster in a lab that runs nothing but etcd and the API server."""
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(KubeClient.connect(lab.kubeconfig))
        etcd = await stack.enter_async_context(ClientSession(lab.etcd_url, raise_for_status=True))
        kube_scheduler = await stack.enter_async_context(KubeScheduler.serving(lab, client))
        berth = WatchingBerth(client)
        stack.push_async_callback(berth.close)
        for cluster in clusters:
            await load(client, cluster.objects)
            # This also shows that the API server's caches, which kube-scheduler lists, are current.
            await berth.catch_up()
            # Berth answers first, as it would learn from what kube-scheduler writes on the probes.
            verdicts = [berth.verdicts(probe) for probe in cluster.probes]
            offers = await kube_scheduler.offers(cluster.probes)
            on_cluster(cluster, list(map(Pair, cluster.probes, verdicts, offers)))
            await unload(etcd)
            await berth.catch_up()
