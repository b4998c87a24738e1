"""How long `/filter` has to wait while Berth answers a question, or reclaims half of the nodes."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import NamedTuple

import httpx
import msgspec

from app.dialects import names
from app.lab.bench import features
from app.lab.bench.cpu_use import wait_until_calm
from app.lab.bench.fleet import GPUS_PER_NODE
from app.lab.bench.full_cluster import FullCluster, full_cluster
from app.lab.bench.prober import Prober
from app.lab.bench.probing import FilterCall
from app.lab.bench.serving import running_berth
from app.lab.bench.watching import bindings, watch_bound_pods
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import LabError
from app.registration import scheduler_config
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest

UNANSWERED = "unanswered"
"""The verdict of a 503, as Berth gives to a question that it cut short."""

_TAINT = {"key": "lab.berth.dev/probe", "effect": "NoSchedule"}
"""Keeps one empty node for the probe's pod."""
_SETTINGS = {"evictionsPerMinute": 100_000}
_ANSWER_SECONDS = 600


class Question(NamedTuple):
    """A request that Berth must answer beside its verbs."""

    name: str
    path: str
    manifests: list[Json] | None = None
    verdict: str = ""
    """What a dry run must answer, if that is known."""


class Answers(NamedTuple):
    """How long each answer to a question took, and the calls to `/filter` meanwhile."""

    calls: list[FilterCall]
    seconds: list[float]
    verdicts: set[str]


class Phase(NamedTuple):
    """A part of the reclaim."""

    calls: list[FilterCall]
    seconds: float
    is_complete: bool


class StallBench:
    """Berth and kube-scheduler on a full cluster with a backlog, and a probe of `/filter`."""

    def __init__(self, full: FullCluster, pending: int, cleanup: ExitStack) -> None:
        self._full, site = full, full.site
        self._half = (len(site.nodes) - 1) // 2
        lease = ["--follow-lease=kube-system/berth"]
        berth = cleanup.enter_context(running_berth(site, _SETTINGS, lease))
        asking = pod_manifest("asking", 2, tolerations=[_TAINT])
        self._prober = Prober(site, berth.port, asking, cleanup)
        scheduler = site.lab.start_scheduler(scheduler_config(berth.url, Settings()), elect=True)
        self._schedulers = [berth.process, scheduler]
        self._prober.wait_for_a_node()
        self._waiting = full.store_copies(full.submit_samples(pending, self._schedulers), pending)
        self._http = cleanup.enter_context(
            httpx.Client(base_url=berth.url, trust_env=False, timeout=_ANSWER_SECONDS)
        )

    def questions(self, members: int) -> list[Question]:
        """Return each kind of question. The first is a dry run of members that all differ."""
        unlike = _gang("unlike", members)
        for number, pod in enumerate(unlike):
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = f"{1000 + number}m"
        return [
            Question(f"Dry run, {members:,} unlike", "/dry-run", unlike),
            Question("Dry run, half", "/dry-run", _gang("half", self._half), "after_evictions"),
            Question("/explain", f"/explain/default/{self._waiting}"),
            *(
                Question(path, path)
                for path in ("/status", "/status/nodes", "/openapi.json", "/snapshot", "/metrics")
            ),
        ]

    def when_idle(self, seconds: float) -> list[FilterCall]:
        """Return the calls of so many seconds, once the schedulers are calm."""
        wait_until_calm(self._schedulers, self._full.calm_seconds)
        now = time.monotonic()
        return self._prober.calls_between(now, now + seconds)

    def ask(self, question: Question, repeats: int, least_seconds: float) -> Answers:
        """Ask so many times in a row. A quick question is asked for longer, to meet some calls."""
        items = {"apiVersion": "v1", "kind": "List", "items": question.manifests}
        body = msgspec.json.encode(items) if question.manifests else None
        began, seconds, verdicts = time.monotonic(), list[float](), set[str]()
        while len(seconds) < repeats or time.monotonic() < began + least_seconds:
            asked = time.monotonic()
            reply = self._http.request("POST" if body else "GET", question.path, content=body)
            seconds.append(time.monotonic() - asked)
            if reply.status_code == httpx.codes.SERVICE_UNAVAILABLE:
                verdicts.add(UNANSWERED)
            elif not reply.is_success:
                raise LabError(f"{question.path}: {reply.status_code} {reply.text[:300]}")
            elif body:
                verdicts.add(reply.json()["starts"])
        return Answers(self._prober.calls_between(began, time.monotonic()), seconds, verdicts)

    def reclaim(self) -> list[Phase]:
        """Return the phase up to the first eviction and, if that came, up to the last Binding."""
        cluster, gang = self._full.site.lab.cluster, _gang("claim", self._half)
        patience_seconds = 60 + len(self._full.site.nodes) / 10
        wait_until_calm(self._schedulers, self._full.calm_seconds)
        with ExitStack() as stack, ExitStack() as until_eviction:
            own, others = (f"{names.QUEUE}{sign}{features.CLAIMANT}" for sign in ("=", "!="))
            members = watch_bound_pods(cluster, stack, own, 2 * patience_seconds)
            victims = watch_bound_pods(cluster, until_eviction, others, patience_seconds)
            began = time.monotonic()
            cluster.create_all(gang)
            has_evicted = any('"deletionTimestamp"' in event for event in victims)
            evicted_at = time.monotonic()
            until_eviction.close()
            spans = [(began, evicted_at, has_evicted)]
            if has_evicted:
                bound = sum(1 for _ in islice(bindings(members), len(gang)))
                spans.append((evicted_at, time.monotonic(), bound == len(gang)))
        return [Phase(self._prober.calls_between(a, b), b - a, done) for a, b, done in spans]


@contextmanager
def stall_bench(kubernetes: str, nodes: int, pending: int) -> Iterator[StallBench]:
    """Run the bench on so many full nodes, and one more for the probe."""
    empty = node_manifest("probe.pool-a.cluster.example", 2, taints=[_TAINT])
    with full_cluster(kubernetes, nodes, [empty]) as full, ExitStack() as cleanup:
        yield StallBench(full, pending, cleanup)


def _gang(name: str, size: int) -> list[Json]:
    """Return members that each need a whole node, in the Queue that is guaranteed half of them."""
    labels = features.labels(features.CLAIMANT)
    return [
        pod_manifest(f"{name}-{number}", GPUS_PER_NODE, gang=(name, size), labels=labels)
        for number in range(size)
    ]
