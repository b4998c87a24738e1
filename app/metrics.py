"""The series at `/metrics`, which anyone may read. docs/reference/metrics.md lists them."""

import os
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.model.refusal import Refusal
from extender.model.resources import BATCH_MEMORY, CPU, MEMORY, MILLI
from extender.scheduler import Scheduler
from extender.views.counts import SchedulerCounts

_VERBS = ("filter", "prioritize", "preempt", "bind")
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 120)
_QUEUE_FIGURES = {
    "allocated": "What the queue's pods on nodes request.",
    "requested": "What its running and waiting pods request.",
    "fair_share": "Its fair share.",
}
_POLICY_FIGURES = {
    "compliance": ("Policies of that name in each state.", ["compliance"]),
    "nodes": ("Nodes that the policy blocks, deschedules or has no reading of.", ["state"]),
    "trouble": ("Policies of that name that cannot rely on the metric.", ["metric", "cause"]),
}


class Metrics:
    """One runtime's registry. Its attributes are the counters that the rest of `app` raises."""

    def __init__(
        self,
        scheduler: Scheduler,
        ready: Callable[[], bool],
        leading: Callable[[], bool] | None,
        resource_name: Callable[[str], str],
        now: Callable[[], float],
    ) -> None:
        self.registry = CollectorRegistry()
        pid = os.getpid()  # The series are read in a forked child.
        ProcessCollector(pid=lambda: pid, registry=self.registry)
        self.registry.register(_SchedulerCollector(scheduler, resource_name, now))
        latency = Histogram(
            "berth_verb_duration_seconds",
            "Time to answer a verb. For bind this includes waiting for the gang.",
            ["verb"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.latency = {verb: latency.labels(verb) for verb in _VERBS}
        refusals = self._counter("berth_refusals", "Nodes refused by /filter.", "reason")
        self.refusals = {refusal: refusals.labels(refusal.label) for refusal in Refusal}
        self.bad_requests = self._counter("berth_bad_requests", "Unreadable requests.", "status")
        self.writes = self._counter("berth_writes", "Writes to the API server.", "kind", "result")
        self.evictions = self._counter("berth_evictions", "Pods evicted.", "reason")
        self.dry_run_evictions = self._counter(
            "berth_dry_run_evictions", "Evictions only reported."
        )
        self.admissions = self._counter("berth_admissions", "Answers of the webhook.", "result")
        self.polls = self._counter("berth_telemetry_polls", "Polls of a metric.", "result")
        self.usage_polls = self._counter("berth_usage_polls", "Polls of the nodes' use.", "result")
        self.lists = self._counter("berth_lists", "Full lists completed.", "resource")
        self.drift = self._counter(
            "berth_drift", "Objects that a list showed the index to have wrong.", "resource"
        )
        self.self_checks = self._counter(
            "berth_self_checks", "Comparisons of the index with a list.", "resource", "result"
        )
        self.shadow_decisions = self._counter(
            "berth_shadow_decisions", "What Berth would have done with a bound pod.", "decision"
        )
        self.watch_failures = self._counter(
            "berth_watch_failures", "Lists and watches that failed.", "resource", "cause"
        )
        self.cache_age = Gauge(
            "berth_cache_age_seconds",
            "Time since the API server last confirmed the cache.",
            ["resource"],
            registry=self.registry,
        )
        Gauge("berth_ready", "1 while /readyz is true.", registry=self.registry).set_function(ready)
        if leading:
            words = "1 on the replica that makes the decisions."
            Gauge("berth_leader", words, registry=self.registry).set_function(leading)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, registry=self.registry)


class _SchedulerCollector(Collector):
    """The gauges that are read from the scheduler at each scrape, so none can drift from it."""

    def __init__(
        self, scheduler: Scheduler, resource_name: Callable[[str], str], now: Callable[[], float]
    ) -> None:
        self._scheduler, self._resource_name, self._now = scheduler, resource_name, now

    def collect(self) -> Iterator[Metric]:
        counts = self._scheduler.counts()
        yield from _objects(counts)
        yield from self._queues()
        yield from _devices(counts)
        yield from self._policies()
        yield from self._lending()
        yield from self._gpus()
        yield from self._waiting_jobs()
        yield _estimates(counts)
        yield from self._usage()

    def _queues(self) -> Iterator[Metric]:
        labels = ["queue", "resource"]
        families = [
            GaugeMetricFamily(
                f"berth_queue_{name}", f"{words} In GPUs, cores or bytes.", labels=labels
            )
            for name, words in _QUEUE_FIGURES.items()
        ]
        queues, ready = self._scheduler.queues, {}
        for status in map(queues.statuses(), sorted(queues.by_name)):
            ready[status.queue.name] = 0 if status.not_ready else 1
            figures = (status.allocated, status.requested, status.fair_share)
            for family, amounts in zip(families, figures, strict=True):
                for key, amount in amounts.items():
                    value = amount if key in (MEMORY, BATCH_MEMORY) else amount / MILLI
                    family.add_metric([status.queue.name, self._resource_name(key)], value)
        yield from families
        yield _gauge("berth_queue_ready", "1 if the queue can be used.", "queue", ready)

    def _usage(self) -> Iterator[Metric]:
        """Yield GPU time as this replica has counted it, and budgets. No label names a user."""
        words = "GPU time that pods were given, within their queue's quota or beyond it."
        given = CounterMetricFamily("berth_gpu_seconds", words, labels=["queue", "model", "kind"])
        words = "GPU time of the runs that an eviction ended."
        lost = CounterMetricFamily("berth_lost_gpu_seconds", words, labels=["queue", "model"])
        for (queue, _, _, model), time in self._scheduler.usage.since_start.items():
            given.add_metric([queue, model, "guaranteed"], round(time.total - time.borrowed, 3))
            given.add_metric([queue, model, "borrowed"], round(time.borrowed, 3))
            lost.add_metric([queue, model], time.lost)
        yield from (given, lost)
        uses = self._scheduler.queues.budget_uses.items()
        budgets = {name: use.budget.gpu_hours for name, use in uses}
        yield _gauge("berth_queue_budget_gpu_hours", "Its budget for a period.", "queue", budgets)
        used = {name: use.gpu_hours for name, use in uses}
        yield _gauge(
            "berth_queue_budget_used_gpu_hours", "What it has used of that.", "queue", used
        )
        idle = sum(each.gpus for each in self._scheduler.jobs.idle_pods(self._now()).values())
        yield GaugeMetricFamily("berth_idle_gpus", "GPUs that are allocated, and do no work.", idle)

    def _policies(self) -> Iterator[Metric]:
        """Yield figures by policy name. Namesakes are summed, so that no label has a namespace."""
        telemetry = self._scheduler.telemetry
        figures = {name: Tally[tuple[str, ...]]() for name in _POLICY_FIGURES}
        for policy in telemetry.policies():
            status = telemetry.status(policy.key, self._now())
            figures["compliance"][policy.name, status.compliance] += 1
            for state, count in status.nodes.items():
                figures["nodes"][policy.name, state] += count
            for metric, cause in sorted(status.errors):
                figures["trouble"][policy.name, metric, cause] += 1
        for name, (words, labels) in _POLICY_FIGURES.items():
            family = GaugeMetricFamily(f"berth_telemetry_{name}", words, labels=["policy", *labels])
            for values, total in figures[name].items():
                family.add_metric(values, total)
            yield family

    def _lending(self) -> Iterator[Metric]:
        totals = self._scheduler.colocation.totals()
        if totals is None:
            return
        nodes = {reason.label: count for reason, count in totals.nodes.items()}
        yield _gauge("berth_lending_nodes", "Nodes in a pool.", "footing", nodes)
        words = "Nodes that leave their batch pods less CPU than those request."
        yield GaugeMetricFamily("berth_throttled_nodes", words, totals.throttled_nodes)
        for name, words, (millicores, size) in (
            ("berth_lendable", "What the nodes lend.", totals.lendable),
            ("berth_borrowed", "What batch pods ask for.", totals.borrowed),
        ):
            amounts = {CPU: millicores / MILLI, MEMORY: size}
            yield _gauge(name, f"{words} In cores or bytes.", "resource", amounts)

    def _gpus(self) -> Iterator[Metric]:
        report = self._scheduler.nodes.gpu_report(self._now())
        gpus = {state: milli / MILLI for state, milli in report.totals().milli.items()}
        yield _gauge("berth_gpus", "GPUs, which add up to the cluster's.", "state", gpus)
        words = "GPUs that are faulty, withdrawn or sick."
        yield GaugeMetricFamily("berth_unhealthy_gpus", words, len(report.unhealthy))
        words = "GPU nodes of which GPU health has no current reading."
        yield GaugeMetricFamily(
            "berth_nodes_without_gpu_reading", words, len(report.without_reading)
        )

    def _waiting_jobs(self) -> Iterator[Metric]:
        scheduler, unix_time = self._scheduler, self._scheduler.unix_time(self._now())
        jobs, longest, units = Tally({"": 0}), {"": 0.0}, scheduler.explainer.waiting_units()
        for unit in units:
            first, queue = unit.first, unit.queue
            waited = unix_time - first.since if first.since and not first.has_other_gate else 0
            jobs[queue] += 1
            longest[queue] = max(longest.get(queue, 0), waited)
        sharers = dict.fromkeys(jobs, 0) | scheduler.explainer.sharers_that_need_nodes(units)
        yield _gauge("berth_waiting_jobs", "Gangs and lone pods that wait.", "queue", jobs)
        yield _gauge("berth_waiting_sharers", "Sharers that lack only a node.", "queue", sharers)
        yield _gauge("berth_longest_wait_seconds", "The age of the oldest.", "queue", longest)


def _objects(counts: SchedulerCounts) -> Iterator[Metric]:
    holds = {state.name.lower(): count for state, count in counts.holds.items()}
    yield _gauge("berth_holds", "Pods that hold capacity.", "state", holds)
    yield _gauge("berth_gangs", "Gangs.", "state", counts.gangs)
    objects = {"node": counts.nodes, "pod": counts.pods}
    yield _gauge("berth_objects", "Objects in the index.", "kind", objects)
    invalid = {"node": counts.invalid_nodes, "pod": counts.invalid_pods}
    yield _gauge("berth_faulty_objects", "Objects not fully understood.", "kind", invalid)


def _devices(counts: SchedulerCounts) -> Iterator[Metric]:
    words = "Pods whose GPUs the agent has seen, by whether those were the predicted ones."
    predictions = CounterMetricFamily("berth_predictions", words, labels=["result"])
    predictions.add_metric(["hit"], counts.prediction_hits)
    predictions.add_metric(["miss"], counts.prediction_misses)
    yield predictions
    for name, words, value in (
        ("berth_shared_gpus", "GPUs that have a holder.", counts.shared_gpus),
        ("berth_faulty_gpus", "GPUs in which the agent sees a fault.", counts.faulty_gpus),
        ("berth_exceeded_shares", "Sharers above their share of memory.", counts.exceeded_shares),
    ):
        yield GaugeMetricFamily(name, words, value)


def _estimates(counts: SchedulerCounts) -> Metric:
    words = "Jobs that started, by whether that was within the first range that they were given."
    family = CounterMetricFamily("berth_start_estimates", words, labels=["result"])
    for result, number in counts.estimates.items():
        family.add_metric([result], number)
    return family


def _gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
