"""The series at `/metrics`, which anyone may read. docs/debugging.md lists them."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.diagnosis.gpu_summary import summarize_gpus
from extender.diagnosis.queue_position import waiting_units
from extender.engine.devices.observed import overrun_of
from extender.index.allocations import AllocationState
from extender.model.colocation import LendingReason
from extender.model.refusal import Refusal
from extender.model.resources import CPU, MEMORY, MILLI
from extender.queues.status import QueueStatuses
from extender.state.gangs import Gang
from extender.state.state import SchedulerState
from extender.telemetry.status import policy_status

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
    def __init__(
        self,
        state: SchedulerState,
        ready: Callable[[], bool],
        leading: Callable[[], bool] | None,
        resource_name: Callable[[str], str],
        now: Callable[[], float],
    ) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_EngineCollector(state, resource_name))
        self.registry.register(_TelemetryCollector(state, now))
        self.registry.register(_LendingCollector(state))
        self.registry.register(_SupplyCollector(state, now))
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

    def frozen(self) -> Collector:
        """Read every series now, for another thread to format."""
        return _Frozen(list(self.registry.collect()))

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, registry=self.registry)


class _Frozen(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


class _EngineCollector(Collector):
    """Reads the engine when scraped, so that no gauge can drift from it."""

    def __init__(self, state: SchedulerState, resource_name: Callable[[str], str]) -> None:
        self._engine = state
        self._resource_name = resource_name

    def collect(self) -> Iterator[Metric]:
        index, store = self._engine.index, self._engine.store
        holds = Tally(hold.state for hold in index.holds.values())
        by_state = {
            each.name.lower(): holds[each]
            for each in AllocationState
            if each is not AllocationState.BOUND
        }
        yield _gauge("berth_holds", "Pods that hold capacity.", "state", by_state)
        gangs = Tally(map(self._state_of, store.gangs.values()))
        by_state = {state: gangs[state] for state in ("waiting", "planned", "running")}
        yield _gauge("berth_gangs", "Gangs.", "state", by_state)
        objects = {"node": len(index.nodes), "pod": len(store.pods)}
        yield _gauge("berth_objects", "Objects in the index.", "kind", objects)
        nodes = sum(bool(node.error) for node in index.nodes.values())
        faulty = {"node": nodes, "pod": len(store.invalid)}
        yield _gauge("berth_faulty_objects", "Objects not fully understood.", "kind", faulty)
        yield from self._queues()
        yield from self._devices()

    def _devices(self) -> Iterator[Metric]:
        index, observed = self._engine.index, self._engine.devices
        words = "Pods whose GPUs the agent has seen, by whether those were the predicted ones."
        predictions = CounterMetricFamily("berth_predictions", words, labels=["result"])
        predictions.add_metric(["hit"], observed.hits)
        predictions.add_metric(["miss"], observed.misses)
        yield predictions
        node_infos = [index.node_infos[name] for name in index.sharing_nodes]
        gpus = (gpu for node in index.nodes.values() for gpu in node.gpu_devices)
        exceeded = (
            overrun_of(node_info.node, node_info.allocations[uid].pod)
            for node_info in node_infos
            if node_info.node
            for uid in node_info.node.memory_used_mib.keys() & node_info.allocations.keys()
        )
        figures = {
            "shared_gpus": (
                "GPUs that have a holder.",
                sum(bool(gpu.holder_pod) for each in node_infos for gpu in each.shared.gpus),
            ),
            "faulty_gpus": (
                "GPUs in which the agent sees a fault.",
                sum(bool(c.error) for c in gpus),
            ),
            "exceeded_shares": ("Sharers above their share of memory.", sum(map(bool, exceeded))),
        }
        for name, (description, value) in figures.items():
            yield GaugeMetricFamily(f"berth_{name}", description, value)

    def _queues(self) -> Iterator[Metric]:
        labels = ["queue", "resource"]
        families = [
            GaugeMetricFamily(
                f"berth_queue_{name}", f"{words} In GPUs, cores or bytes.", labels=labels
            )
            for name, words in _QUEUE_FIGURES.items()
        ]
        statuses = QueueStatuses(self._engine.fair_share)
        ready = {}
        for each in map(statuses.of, sorted(self._engine.queues.by_name)):
            ready[each.queue.name] = int(each.not_ready is None)
            figures = (each.allocated, each.requested, each.fair_share)
            for family, amounts in zip(families, figures, strict=True):
                for key, amount in amounts.items():
                    value = amount if key == MEMORY else amount / MILLI
                    family.add_metric([each.queue.name, self._resource_name(key)], value)
        yield from families
        yield _gauge("berth_queue_ready", "1 if the queue can be used.", "queue", ready)

    def _state_of(self, gang: Gang) -> str | None:
        """A subgroup counts only while it starts by itself."""
        if gang.plan:
            return "planned"
        if gang.starts_together:
            return "waiting" if gang.is_adopted else None
        return "running" if gang.running and not gang.parent else None


class _TelemetryCollector(Collector):
    """Policies by name. Those of one name are summed, so that no label has a namespace."""

    def __init__(self, state: SchedulerState, now: Callable[[], float]) -> None:
        self._engine, self._now = state, now

    def collect(self) -> Iterator[Metric]:
        telemetry = self._engine.telemetry
        figures = {name: Tally[tuple[str, ...]]() for name in _POLICY_FIGURES}
        for policy_state in telemetry.policy_states.values():
            summary = policy_status(telemetry, self._engine.index, policy_state, self._now())
            policy = policy_state.policy.name
            figures["compliance"][policy, summary.compliance] += 1
            for state, count in summary.nodes.items():
                figures["nodes"][policy, state] += count
            for metric, cause in sorted(summary.errors):
                figures["trouble"][policy, metric, cause] += 1
        for name, (words, labels) in _POLICY_FIGURES.items():
            family = GaugeMetricFamily(f"berth_telemetry_{name}", words, labels=["policy", *labels])
            for values, total in figures[name].items():
                family.add_metric(values, total)
            yield family


class _LendingCollector(Collector):
    def __init__(self, state: SchedulerState) -> None:
        self._engine = state

    def collect(self) -> Iterator[Metric]:
        lending, load = self._engine.lending, self._engine.index.table.load
        if lending is None:
            return
        footings = Tally(lending.reason.values.tolist())
        by_footing = {each.label: footings[each] for each in LendingReason if each}
        yield _gauge("berth_lending_nodes", "Nodes in a pool.", "footing", by_footing)
        figures = {
            "lendable": ("What the nodes lend.", load.lendable.values[load.size.values[:, 0] > 0]),
            "borrowed": ("What batch pods ask for.", load.borrowed.values),
        }
        for name, (words, pairs) in figures.items():
            millicores, size = pairs.sum(axis=0, dtype=float)
            amounts = {CPU: millicores / MILLI, MEMORY: size}
            yield _gauge(f"berth_{name}", f"{words} In cores or bytes.", "resource", amounts)


class _SupplyCollector(Collector):
    """GPUs, and the jobs that wait for them."""

    def __init__(self, state: SchedulerState, now: Callable[[], float]) -> None:
        self._engine, self._now = state, now

    def collect(self) -> Iterator[Metric]:
        engine, unix_time = self._engine, self._engine.unix_time(self._now())
        gpus = {
            state: milli / MILLI for state, milli in summarize_gpus(engine.index).totals().items()
        }
        yield _gauge("berth_gpus", "GPUs, which add up to the cluster's.", "state", gpus)
        jobs, sharers, longest = Tally({"": 0}), Tally({"": 0}), {"": 0.0}
        for each in waiting_units(engine):
            waited = (
                unix_time - each.first.since
                if each.first.since and not each.first.has_other_gate
                else 0
            )
            jobs[each.queue] += 1
            sharers[each.queue] += sum(
                not pod.has_other_gate for pod in each.pods if pod.shape.share
            )
            longest[each.queue] = max(longest.get(each.queue, 0), waited)
        yield _gauge("berth_waiting_jobs", "Gangs and lone pods that wait.", "queue", jobs)
        yield _gauge("berth_waiting_sharers", "Ungated pods that want a share.", "queue", sharers)
        yield _gauge("berth_longest_wait_seconds", "The age of the oldest.", "queue", longest)


def _gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
