"""Check start estimates against a trace: replay it again, and ask as some jobs are submitted."""

import math
from collections.abc import Sequence
from statistics import mean, median
from typing import Any

import numpy as np

from app.forks import run_on_copy
from app.simulate.progress import progress
from app.simulate.trace.berth import BerthReplay
from app.simulate.trace.cluster import TraceCluster
from app.simulate.trace.jobs import Run, TraceJob
from extender.model.start_estimate import StartEstimate
from extender.replay.estimates import THOROUGH

_RECENT_JOBS = 50


def check_estimates(
    cluster: TraceCluster,
    jobs: Sequence[TraceJob],
    runs: Sequence[list[Run]],
    number: int,
    seed: int,
) -> dict[str, Any]:
    """Return how the estimates of so many jobs, drawn from those that waited, turned out.

    The baseline is the mean wait of the last jobs that had waited and started by then.
    """
    waits = {at: own[0].start - jobs[at].submit for at, own in enumerate(runs) if own}
    waiters = sorted((at for at in waits if waits[at] > 0), key=lambda at: runs[at][0].start)
    drawn = np.random.default_rng(seed).permutation(waiters)[:number].tolist()
    estimates = _estimates_of(cluster, jobs, set(drawn))
    known = {at: each for at, each in estimates.items() if each.is_known}

    def baseline(at: int) -> float:
        earlier = [waits[each] for each in waiters if runs[each][0].start <= jobs[at].submit]
        return mean(earlier[-_RECENT_JOBS:] or [0])

    found: dict[str, Any] = {"jobs": len(estimates), "cannotTell": len(estimates) - len(known)}
    if not known:
        return found
    held = sum(e.earliest <= e.made_at + waits[at] <= e.latest for at, e in known.items())
    width = median(each.latest - each.earliest for each in known.values())
    return found | {
        "heldPercent": round(100 * held / len(known), 1),
        "errorSeconds": round(
            mean(abs(e.middle - e.made_at - waits[at]) for at, e in known.items())
        ),
        "baselineErrorSeconds": round(mean(abs(baseline(at) - waits[at]) for at in known)),
        "medianWidthSeconds": round(width) if width < math.inf else None,
        "medianWaitSeconds": round(median(waits[at] for at in known)),
    }


def _estimates_of(
    cluster: TraceCluster, jobs: Sequence[TraceJob], numbers: set[int]
) -> dict[int, StartEstimate]:
    berth, seen, found = BerthReplay(cluster, jobs), 0, dict[int, StartEstimate]()
    start_times = berth.scheduler.start_times
    with progress("Start estimates", len(numbers)) as advance:
        for now in berth.steps(lambda: None):
            pods = {
                at: berth.first_pod(at) for at in range(seen, len(berth.submitted)) if at in numbers
            }
            estimates = start_times.of_pods(list(pods.values()), now, run_on_copy, effort=THOROUGH)
            for at, pod in pods.items():
                found[at] = estimates[pod.uid]
                advance()
            seen = len(berth.submitted)
            if len(found) == len(numbers):
                break
    return found
