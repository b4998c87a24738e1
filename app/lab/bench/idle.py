"""The CPU that Berth uses while nothing changes in a full cluster, with a backlog and without."""

import time
from typing import NamedTuple

import httpx

from app.lab.bench.cpu_use import wait_until_calm
from app.lab.bench.full_cluster import FullCluster
from app.lab.bench.serving import RunningBerth, running_berth
from app.lab.control_plane.processes import answers
from app.registration import scheduler_config
from app.settings import Settings

SCRAPE_SECONDS = 30

_PATIENCE_SECONDS = 600


class IdleUse(NamedTuple):
    """The share of a core that Berth and its children used."""

    cores: float
    had_settled: bool
    """Whether Berth was calm, and had stopped writing Events, when the measurement began."""


class IdleResult(NamedTuple):
    """Berth's use with the backlog and without, and whether the backlog was gated."""

    with_backlog: IdleUse
    without: IdleUse
    is_gated: bool


def measure_idle(full: FullCluster, pending: int, seconds: float) -> IdleResult:
    """Measure for so many seconds with no pod pending, and as long with the backlog."""
    with (
        running_berth(full.site, {}) as berth,
        httpx.Client(base_url=berth.url, trust_env=False, timeout=_PATIENCE_SECONDS) as http,
    ):
        scheduler = full.site.lab.start_scheduler(scheduler_config(berth.url, Settings()))
        without = _idle_use(full, berth, http, seconds)
        samples = full.submit_samples(pending, [berth.process, scheduler])
        is_gated = bool(samples[-1]["spec"].get("schedulingGates"))
        if not is_gated:
            # It would spend minutes refusing the copies again, without a call to Berth.
            scheduler.kill()
        last = f"/explain/default/{full.store_copies(samples, pending)}?limit=1"
        wait_until_calm([berth.process], full.calm_seconds)
        berth.process.wait_until(lambda: answers(http, last), "to see all", _PATIENCE_SECONDS)
        return IdleResult(_idle_use(full, berth, http, seconds), without, is_gated)


def _idle_use(
    full: FullCluster, berth: RunningBerth, http: httpx.Client, seconds: float
) -> IdleUse:
    def events() -> int:
        listed = full.site.lab.cluster.call("GET", "/api/v1/events", limit=1)
        return len(listed["items"]) + int(listed["metadata"].get("remainingItemCount", 0))

    had_settled = wait_until_calm([berth.process], 2 * full.calm_seconds, events)
    began, before = time.monotonic(), berth.process.cpu_seconds()
    due = began
    while due < began + seconds:
        http.get("/metrics").raise_for_status()
        due = min(due + SCRAPE_SECONDS, began + seconds)
        time.sleep(max(due - time.monotonic(), 0))
    return IdleUse((berth.process.cpu_seconds() - before) / (time.monotonic() - began), had_settled)
