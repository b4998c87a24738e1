"""kube-scheduler's side: the nodes that it offers to an extender that refuses them all.

Nothing is bound, so every probe meets the same cluster. Each cluster gets a new kube-scheduler,
which lists it before it tries a pod: a running one could not say when its caches had caught up.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.values import Json
from app.kube.client import KubeClient
from app.kube.informer import Informer
from app.lab.control_plane.lab import DEFAULT_SCHEDULER_CONFIG, Lab
from app.lab.control_plane.processes import LOOPBACK, LabError

_ANSWER_SECONDS = 120
_SILENCE_SECONDS = 30


class Offer(NamedTuple):
    """kube-scheduler's answer for one probe."""

    nodes: frozenset[str]
    """Empty if it did not call the extender."""
    message: str
    """From the pod's condition."""


class KubeScheduler:
    """The recording extender, and the configuration of a kube-scheduler that calls it."""

    def __init__(self, lab: Lab, client: KubeClient, port: int) -> None:
        self._lab, self._client = lab, client
        self._offered: dict[str, frozenset[str]] = {}
        """By a pod's UID: the nodes of its first attempt."""
        # No probe has a victim, so the search for one would only take time.
        no_preemption = {"postFilter": {"disabled": [{"name": "*"}]}}
        url = f"http://{LOOPBACK}:{port}"
        self._config = DEFAULT_SCHEDULER_CONFIG | {
            "percentageOfNodesToScore": 100,
            "profiles": [{"schedulerName": "berth", "plugins": no_preemption}],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
        }

    @classmethod
    @asynccontextmanager
    async def serving(cls, lab: Lab, client: KubeClient) -> AsyncIterator["KubeScheduler"]:
        port, site = lab.reserve_port(), web.Application()
        scheduler = cls(lab, client, port)
        site.router.add_post("/filter", scheduler._filter)
        runner = web.AppRunner(site, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
            yield scheduler
        finally:
            await runner.cleanup()

    async def offers(self, probes: list[Json]) -> list[Offer]:
        """Run kube-scheduler until it has marked every probe as not scheduled."""
        refused, pending = _RefusedPods(), {"fieldSelector": "spec.nodeName="}
        pods = Informer(self._client, "/api/v1/pods", PodObject, refused, _SILENCE_SECONDS, pending)
        process = self._lab.start_scheduler(self._config, wait=False)
        watching = asyncio.create_task(pods.run())
        try:
            await pods.progress.wait_while(lambda: len(refused) < len(probes), _ANSWER_SECONDS)
            process.check()
        finally:
            watching.cancel()
            process.kill()
        if len(refused) < len(probes):
            raise LabError(f"kube-scheduler tried only {len(refused)} of {len(probes)} pods")
        answers = (refused[probe["metadata"]["name"]] for probe in probes)
        return [Offer(self._offered.pop(uid, frozenset()), message) for uid, message in answers]

    async def _filter(self, request: web.Request) -> web.Response:
        try:
            arguments = await request.json()
        except ConnectionResetError:
            # kube-scheduler is killed once it has tried every pod, perhaps during a retry.
            return web.Response(status=400)
        nodes = arguments["NodeNames"]
        self._offered.setdefault(arguments["Pod"]["metadata"]["uid"], frozenset(nodes))
        refusals = dict.fromkeys(nodes, "offered to the extender")
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refusals})


class _RefusedPods(dict[str, tuple[str, str]]):
    """An `EventHandler` that keeps, by name, the UID and the message of each pod that was tried."""

    def put(self, source: PodObject, error: str) -> None:
        for condition in source.status.conditions:
            if (condition.type, condition.status) == ("PodScheduled", "False"):
                self.setdefault(source.metadata.name, (source.metadata.uid, condition.message))

    def remove(self, source: PodObject) -> None:
        """No probe is deleted or bound."""

    def listed(self, uids: set[str], began_at: float) -> None:
        """`put` has seen each of them."""

    def failed(self, cause: str) -> None:
        """The informer tries again."""
