"""The series at `/metrics`, which anyone may read. docs/debugging.md lists them."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.diagnosis.census import census
from extender.diagnosis.line import waiters
from extender.engine.gangs import Gang
from extender.engine.sightings import overrun_of
from extender.engine.state import Engine
from extender.index.claims import State
from extender.model.colocation import Footing
from extender.model.refusal import Refusal
from extender.model.resources import CPU, MEMORY, MILLI
from extender.queues.statements import Statements
from extender.signals.summaries import summary_of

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
        engine: Engine,
        ready: Callable[[], bool],
        leading: Callable[[], bool] | None,
        resource_name: Callable[[str], str],
        now: Callable[[], float],
    ) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_EngineCollector(engine, resource_name))
        self.registry.register(_TelemetryCollector(engine, now))
        self.registry.register(_LendingCollector(engine))
        self.registry.register(_SupplyCollector(engine, now))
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
        self.rehearsals = self._counter("berth_dry_run_evictions", "Evictions only reported.")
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
        self.shadowed = self._counter(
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

    def __init__(self, engine: Engine, resource_name: Callable[[str], str]) -> None:
        self._engine = engine
        self._resource_name = resource_name

    def collect(self) -> Iterator[Metric]:
        index, roster = self._engine.index, self._engine.roster
        holds = Tally(hold.state for hold in index.holds.values())
        by_state = {each.name.lower(): holds[each] for each in State if each is not State.BOUND}
        yield _gauge("berth_holds", "Pods that hold capacity.", "state", by_state)
        gangs = Tally(map(self._state_of, roster.gangs.values()))
        by_state = {state: gangs[state] for state in ("waiting", "planned", "running")}
        yield _gauge("berth_gangs", "Gangs.", "state", by_state)
        objects = {"node": len(index.nodes), "pod": len(roster.pods)}
        yield _gauge("berth_objects", "Objects in the index.", "kind", objects)
        nodes = sum(bool(node.fault) for node in index.nodes.values())
        faulty = {"node": nodes, "pod": len(roster.faulty)}
        yield _gauge("berth_faulty_objects", "Objects not fully understood.", "kind", faulty)
        yield from self._queues()
        yield from self._devices()

    def _devices(self) -> Iterator[Metric]:
        index, sightings = self._engine.index, self._engine.sightings
        words = "Pods whose GPUs the agent has seen, by whether those were the predicted ones."
        predictions = CounterMetricFamily("berth_predictions", words, labels=["result"])
        predictions.add_metric(["hit"], sightings.hits)
        predictions.add_metric(["miss"], sightings.misses)
        yield predictions
        ledgers = [index.ledgers[name] for name in index.sharing]
        cards = (card for node in index.nodes.values() for card in node.cards)
        exceeded = (
            overrun_of(ledger.node, ledger.claims[uid].pod)
            for ledger in ledgers
            if ledger.node
            for uid in ledger.node.memory_used_mib.keys() & ledger.claims.keys()
        )
        figures = {
            "shared_gpus": (
                "GPUs that have a holder.",
                sum(bool(card.holder) for each in ledgers for card in each.seating.cards),
            ),
            "faulty_gpus": (
                "GPUs in which the agent sees a fault.",
                sum(bool(c.fault) for c in cards),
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
        statements = Statements(self._engine.fairness)
        ready = {}
        for each in map(statements.of, sorted(self._engine.queues.by_name)):
            ready[each.queue.name] = int(each.trouble is None)
            figures = (each.allocated, each.requested, each.fair_share)
            for family, amounts in zip(families, figures, strict=True):
                for key, amount in amounts.items():
                    value = amount if key == MEMORY else amount / MILLI
                    family.add_metric([each.queue.name, self._resource_name(key)], value)
        yield from families
        yield _gauge("berth_queue_ready", "1 if the queue can be used.", "queue", ready)

    def _state_of(self, gang: Gang) -> str | None:
        """A subgroup counts only while it starts by itself."""
        if gang.key in self._engine.plans.by_key:
            return "planned"
        if gang.forming:
            return "waiting" if gang.ours else None
        return "running" if gang.running and not gang.parent else None


class _TelemetryCollector(Collector):
    """Policies by name. Those of one name are summed, so that no label has a namespace."""

    def __init__(self, engine: Engine, now: Callable[[], float]) -> None:
        self._engine, self._now = engine, now

    def collect(self) -> Iterator[Metric]:
        telemetry = self._engine.telemetry
        figures = {name: Tally[tuple[str, ...]]() for name in _POLICY_FIGURES}
        for monitor in telemetry.monitors.values():
            summary = summary_of(telemetry, self._engine.index, monitor, self._now())
            policy = monitor.policy.name
            figures["compliance"][policy, summary.compliance] += 1
            for state, count in summary.nodes.items():
                figures["nodes"][policy, state] += count
            for metric, cause in sorted(summary.troubles):
                figures["trouble"][policy, metric, cause] += 1
        for name, (words, labels) in _POLICY_FIGURES.items():
            family = GaugeMetricFamily(f"berth_telemetry_{name}", words, labels=["policy", *labels])
            for values, total in figures[name].items():
                family.add_metric(values, total)
            yield family


class _LendingCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        lending, load = self._engine.lending, self._engine.index.table.load
        if lending is None:
            return
        footings = Tally(lending.footing.values.tolist())
        by_footing = {each.label: footings[each] for each in Footing if each}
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

    def __init__(self, engine: Engine, now: Callable[[], float]) -> None:
        self._engine, self._now = engine, now

    def collect(self) -> Iterator[Metric]:
        engine, unix_time = self._engine, self._engine.unix_time(self._now())
        gpus = {state: milli / MILLI for state, milli in census(engine.index).totals().items()}
        yield _gauge("berth_gpus", "GPUs, which add up to the cluster's.", "state", gpus)
        jobs, sharers, longest = Tally({"": 0}), Tally({"": 0}), {"": 0.0}
        for each in waiters(engine):
            waited = (
                unix_time - each.first.since if each.first.since and not each.first.gated else 0
            )
            jobs[each.queue] += 1
            sharers[each.queue] += sum(not pod.gated for pod in each.pods if pod.demand.share)
            longest[each.queue] = max(longest.get(each.queue, 0), waited)
        yield _gauge("berth_waiting_jobs", "Gangs and lone pods that wait.", "queue", jobs)
        yield _gauge("berth_waiting_sharers", "Ungated pods that want a share.", "queue", sharers)
        yield _gauge("berth_longest_wait_seconds", "The age of the oldest.", "queue", longest)


def _gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
