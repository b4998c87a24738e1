"""A running Berth on the large cluster: its first sync, its memory, and `/filter` under load."""

import asyncio
import json
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path

import httpx
import msgspec

from app.dialects import names
from app.dialects.core.storage import STORAGE_KINDS
from app.kube.client import KubeClient, pod_path
from app.kube.informer import pages
from app.lab.bench import features
from app.lab.bench.etcd import store
from app.lab.bench.population import Population, PopulationPod
from app.lab.bench.probing import REQUESTS_PER_SECOND, Latency, Probe, lists_of_pods
from app.lab.bench.relay import EVENTS_PER_POD
from app.lab.bench.verbs import connect
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import LOOPBACK, LabError, Process

EVENTS_PER_SECOND = 1000

_LISTS = (
    "/api/v1/nodes",
    "/api/v1/pods",
    "/apis/batch/v1/jobs",
    *(f"/apis/apps/v1/{kind}" for kind in ("replicasets", "deployments", "statefulsets")),
    *(each.path for each in STORAGE_KINDS),
)
_AT_ONCE = 1e9
_CHECKPOINTS = 10
_SYNC_SECONDS = 900


class LargeCluster:
    def __init__(self, lab: Lab, population: Population, cleanup: ExitStack) -> None:
        self._lab, self._population = lab, population
        self._prometheus = cleanup.enter_context(features.switched_on(lab, population.nodes))
        store(lab, population)

    def download_seconds(self) -> float:
        """Fetch the lists that Berth needs, with its own client and side by side as it does."""

        async def discard(client: KubeClient, path: str) -> None:
            async for _ in pages(client, path):
                pass

        async def download() -> float:
            async with KubeClient.connect(self._lab.kubeconfig) as client:
                began = time.perf_counter()
                await asyncio.gather(*(discard(client, path) for path in _LISTS))
                return time.perf_counter() - began

        self._touch_a_pod()
        return asyncio.run(download())

    def sync_seconds(self) -> float:
        """Time Berth from when it listens, and so begins to list, until it is ready."""
        self._touch_a_pod()
        with self._berth(self._lab.kubeconfig, self._lab.reserve_port()) as berth:
            ready = time.time()
            line = next(each for each in berth.log.read_text().splitlines() if "listening" in each)
            return ready - datetime.fromisoformat(json.loads(line)["time"]).timestamp()

    @contextmanager
    def relayed(self) -> Iterator["Relayed"]:
        lab = self._lab
        port, own_port = lab.reserve_port(), lab.reserve_port()
        server, url = f"https://{LOOPBACK}:{lab.port}", f"http://{LOOPBACK}:{port}"
        arguments = [str(port), str(len(self._population.nodes)), server, str(lab.certificate)]
        arguments += ["constrained"] * self._population.is_constrained
        with ExitStack() as stack:
            relay = Process.python("app.lab.bench.relay", arguments, lab.folder / "relay.log")
            stack.callback(relay.kill)
            relay.wait_until_ready(f"{url}/readyz")
            kubeconfig = lab.write_kubeconfig("relayed", {"token": lab.token}, url)
            self._touch_a_pod()
            # The self-check would find that the made-up events never happened.
            berth = stack.enter_context(self._berth(kubeconfig, own_port, selfCheckSeconds=0))
            control = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=None))
            connection = stack.enter_context(connect(own_port))
            yield Relayed(self._population, berth, connection, control, self._touch_a_pod)

    @contextmanager
    def _berth(self, kubeconfig: Path, port: int, **settings: object) -> Iterator[Process]:
        flags = [f"--prometheus-url={self._prometheus}"]
        settings |= features.SETTINGS
        berth = self._lab.start_berth(port, settings, kubeconfig, flags, wait=False)
        try:
            berth.wait_until_ready(f"http://{LOOPBACK}:{port}/readyz", _SYNC_SECONDS)
            yield berth
        finally:
            berth.kill()

    def _touch_a_pod(self) -> None:
        """Change a pod, as lists bypass the cache if none has changed since etcd was compacted."""
        pod = self._population.services[0]
        path = pod_path(pod.workload.namespace, pod.name)
        self._lab.cluster.call("PATCH", path, {"metadata": {"labels": {"at": str(time.time())}}})


class Relayed:
    """A Berth whose watch on pods is the relay's."""

    def __init__(
        self,
        population: Population,
        berth: Process,
        connection: socket.socket,
        relay: httpx.Client,
        touch_a_pod: Callable[[], None],
    ) -> None:
        self._berth, self._relay, self._touch_a_pod = berth, relay, touch_a_pod
        # Two GPUs, and no pod of its own on the last node, which is the one that has them free.
        workload = population.gpu_pods[-5].workload
        queue = dict(workload.labels)[names.QUEUE]
        workload = population.new_workload(queue, workload.name, workload.gpus)
        asking = population.text_of(PopulationPod(workload, "asking", ""))
        self._probe = Probe(connection, msgspec.Raw(asking), population.names)
        berth.wait_until(self._probe.finds_a_node, "to have readings")

    def when_idle(self, requests: int) -> Latency:
        return self._probe.latency(range(max(requests, 2)))

    def during_a_relist(self) -> Latency:
        before = lists_of_pods(self._berth)
        self._touch_a_pod()
        self._relay.post("/relay/expire").raise_for_status()
        return self._latency(lambda: lists_of_pods(self._berth) == before)

    def during_events(self, requests: int) -> Latency:
        events = requests * EVENTS_PER_SECOND // REQUESTS_PER_SECOND
        with ThreadPoolExecutor(1) as pool:
            playing = pool.submit(self._play, events, EVENTS_PER_SECOND)
            latency = self._latency(playing.running)
        if (rate := playing.result()) < 0.9 * EVENTS_PER_SECOND:
            raise LabError(f"Berth took only {rate:.0f} events a second")
        return latency

    def mebibytes_over(self, events: int) -> tuple[list[float], float]:
        """Return the resident memory before and after each tenth, and the events a second."""
        sizes, rates = [self._berth.mebibytes()], []
        for _ in range(_CHECKPOINTS):
            rates.append(self._play(events // _CHECKPOINTS, _AT_ONCE))
            sizes.append(self._berth.mebibytes())
        return sizes, statistics.median(rates)

    def peak_mebibytes(self) -> float:
        return self._berth.mebibytes(peak=True)

    def _play(self, events: int, rate: float) -> float:
        query = {"events": events + -events % EVENTS_PER_POD, "rate": rate}
        return float(self._relay.post("/relay/play", params=query).raise_for_status().text)

    def _latency(self, goes_on: Callable[[], bool]) -> Latency:
        """A percentile needs two calls."""
        turns: Iterator[int] = takewhile(lambda made: made < 2 or goes_on(), count())
        return self._probe.latency(turns)
