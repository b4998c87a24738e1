"""What a policy of five rules adds to `/filter` and `/prioritize`, while it is being polled."""

import json
import random
import statistics
from contextlib import ExitStack
from typing import NamedTuple

import msgspec

from app.dialects.names import TAS_POLICY
from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.verbs import WARM_UP, a_request, post, running_pods, serving
from app.lab.control_plane.monitoring import Monitoring
from app.lab.control_plane.processes import LabError, wait_for
from app.simulate.builders import policy_manifest

_METRICS = [f"load_{number}" for number in range(5)]
_SCRAPE_SECONDS = 5
_BLOCKING = [{"metricname": name, "operator": "GreaterThan", "target": 98} for name in _METRICS[1:]]
_POLICY = policy_manifest(
    "five",
    scheduleonmetric=[{"metricname": _METRICS[0], "operator": "LessThan"}],
    dontschedule=[rule | {"clearTarget": 90} for rule in _BLOCKING],
)


class VerbTimes(NamedTuple):
    median: float
    mean: float


def measure_policy(nodes: int, requests: int) -> tuple[VerbTimes, VerbTimes]:
    """Return the seconds of both verbs together, with the policy and without.

    There are two servers, so that the baseline does not pay for the polls. They take turns.
    """
    rng, fleet = random.Random(0), mixed_fleet(nodes)
    names = [node["metadata"]["name"] for node in fleet]
    items = fleet + running_pods(names, rng)
    with ExitStack() as stack:
        scrape_seconds = min(_SCRAPE_SECONDS, max(1, nodes // 64))
        monitoring = stack.enter_context(Monitoring.running(scrape_seconds))
        for metric in _METRICS:
            for name in names:
                monitoring.exporter.set(metric, rng.uniform(0, 100), node=name)
        monitoring.wait_for(f"count({_METRICS[-1]}) == {nodes}")
        arms = [
            (
                serving(stack, [*items, _POLICY], monitoring.url),
                {TAS_POLICY: "five"},
                list[float](),
            ),
            (serving(stack, items), {}, list[float]()),
        ]

        def has_readings() -> bool:
            pod = a_request(0, names, rng)["Pod"]
            pod["metadata"]["labels"] = arms[0][1]
            reply = json.loads(post(arms[0][0], "explain?limit=1", msgspec.json.encode(pod))[1])
            readings = reply["nodes"][0]["readings"].values()
            return len(readings) == len(_METRICS) and None not in readings

        wait_for(has_readings, "the policy's readings")
        for number in range(WARM_UP + requests):
            request = a_request(number, names, rng)
            for connection, labels, seconds in arms[:: 1 if number % 2 else -1]:
                request["Pod"]["metadata"]["labels"] = labels
                body = msgspec.json.encode(request)
                post(connection, "decode", body)
                elapsed, reply = post(connection, "filter", body)
                if not json.loads(reply)["NodeNames"]:
                    raise LabError(f"/filter found no node: {reply[:300]!r}")
                seconds.append(elapsed + post(connection, "prioritize", body)[0])
    own, baseline = (seconds[WARM_UP:] for _, _, seconds in arms)
    return _figures(own), _figures(baseline)


def _figures(seconds: list[float]) -> VerbTimes:
    return VerbTimes(statistics.median(seconds), statistics.fmean(seconds))
