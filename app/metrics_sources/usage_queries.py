"""The PromQL for what nodes and batch pods use. Pairs are CPU in cores, then memory in bytes."""

from app.dialects.promql import NODE_LABELS, Query, with_ages
from app.settings.colocation import ColocationSettings

_BY_NODE = ", ".join(NODE_LABELS)
_BY_POD = f"{_BY_NODE}, namespace, pod"
_AVAILABLE = "node_memory_MemAvailable_bytes"
_BEST_EFFORT = '{id=~".*besteffort.*",container!~"|POD"}'
"""A pod that requests only batch resources is in kubelet's cgroup for BestEffort pods."""


def node_queries(settings: ColocationSettings) -> list[Query]:
    """Return the queries for what each node uses.

    CPU is the sum of the busy modes: one less the idle would read a stuck counter as 100%. A rate
    is too low while its series does not fill the range. All modes of one core add up to one, and
    fall short by just as much, so dividing by them undoes that.
    """
    own, span = settings.queries, _span(settings.average_seconds)
    busy, clock = (
        f"sum by ({_BY_NODE}) (rate(node_cpu_seconds_total{{{labels}}}[{span}]))"
        for labels in ('mode!~"idle|iowait"', 'cpu="0"')
    )
    usual = (
        f"{busy} / clamp_max({clock}, 1)",
        f"node_memory_MemTotal_bytes - {_AVAILABLE}",
    )
    return [
        with_ages(given.strip(), own.age_of) if given else with_ages(default, _AVAILABLE)
        for given, default in zip((own.node_cpu, own.node_memory), usual, strict=True)
    ]


def pod_queries(settings: ColocationSettings) -> list[str]:
    """Return the queries for what each batch pod uses.

    cAdvisor's series outlive their containers by five minutes, unless a range is given, and a
    container that has restarted has two. Memory is the resident set: the working set would include
    page cache, which the node's figure leaves out.
    """
    own, span = settings.queries, f"{_BEST_EFFORT}[{_span(settings.average_seconds)}]"
    memory = f"max by ({_BY_POD}, container) (last_over_time(container_memory_rss{span}))"
    return [
        own.pod_cpu or f"sum by ({_BY_POD}) (rate(container_cpu_usage_seconds_total{span}))",
        own.pod_memory or f"sum by ({_BY_POD}) ({memory})",
    ]


def history_queries(settings: ColocationSettings, slot_seconds: int) -> list[str]:
    """Return those for each node's peak CPU use in a slot, and for its batch pods' mean."""
    span = f"[{_span(slot_seconds)}:{_span(max(settings.average_seconds, 60))}]"
    return [
        f"max_over_time(({node_queries(settings)[0].values}\n){span})",
        f"avg_over_time((sum by ({_BY_NODE}) ({pod_queries(settings)[0]}\n)){span})",
    ]


def _span(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"
