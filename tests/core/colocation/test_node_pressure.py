"""Batch pods leave when the load returns, and no others ever leave for them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from app.dialects.schedulers.koordinator import SUB_PRIORITY
from extender.colocation.node_usage import UsagePoll
from extender.engine.cycle import run_cycle
from extender.engine.metric_events import put_usage
from extender.index.node_load import expected_use
from extender.model.refusal import Refusal
from extender.state.config import EvictionMode
from extender.telemetry.recent_pods import is_recent
from tests.support.builders import a_queue
from tests.support.colocation import (
    COLOCATION_ON,
    ColocationCluster,
    LaggingMetricsCluster,
    batch,
    batches,
    lending_node,
    service,
)
from tests.support.fake_cluster import budget, job


def test_a_peak_comes_and_goes_and_nobody_is_evicted_twice():
    cluster = ColocationCluster(lending_node(), service("web", 80, on="a"), *batches(5)).run(3)
    assert len(cluster.running()) == 6

    assert cluster.set_load(a=(15, 10)).run(20).victims() == {}, "within the gap"
    assert cluster.set_load(a=(40, 10)).run(2).victims() == {}, "not for long enough"
    assert list(cluster.run(60).victims().values()) == ["GivenBack"] * 3
    assert "its CPU is at 90%, above the 65% allowed" in cluster.log[0].message
    assert len(cluster.set_load(a=(80, 10)).run(60).victims()) == 5
    assert cluster.running() == {"web": "a"}

    assert len(cluster.set_load(a=(10, 10)).run(60).running()) == 6
    assert len(cluster.log) == 5


def test_a_node_over_the_threshold_takes_no_batch_pod_until_it_has_been_low_for_a_while():
    memory = {"lendPercent": 70, "evictPercent": 80}
    cluster = ColocationCluster(
        lending_node(),
        batch("hog", on="a"),
        pool={"memory": memory},
        evictions=EvictionMode.DISABLED,
    )
    cluster.uses["hog"] = (1, 72)
    cluster.add(batch("new"))
    assert cluster.run(30).refusals(batch("new")) == {"a": Refusal.UNDER_PRESSURE}

    cluster.uses["hog"] = (1, 65)
    assert "new" not in cluster.run(30).running()
    cluster.uses["hog"] = (1, 20)
    assert "new" not in cluster.run(10).running()
    assert "new" in cluster.run(2).running()


@pytest.mark.parametrize("includes_cache", [False, True])
def test_memory_that_includes_page_cache_stops_new_pods_and_evicts_none(includes_cache):
    cluster = ColocationCluster(lending_node(), *batches(2, on="a")).set_load(a=(10, 75))
    measured = cluster.usage
    cluster.usage = lambda: measured()._replace(includes_cache=includes_cache)

    assert len(cluster.run(60).victims()) == (0 if includes_cache else 2)
    assert cluster.refusals(batch("new")) == {"a": Refusal.UNDER_PRESSURE}
    assert len(cluster.set_load(a=(80, 75)).run(60).victims()) == 2, "CPU still evicts"


def on_a(name, **details):
    return batch(name, on="a", **details)


ORDERS = {
    "the lowest priority": ([on_a("x", priority=5001), on_a("y", priority=3000)], {}, "y"),
    "then Koordinator's own": (
        [on_a("x", labels={SUB_PRIORITY: "9"}), on_a("y")],
        {"x": (14, 1)},
        "y",
    ),
    "then the greatest use": ([on_a("x"), on_a("y")], {"y": (14, 1)}, "y"),
    "but none that is not needed": ([on_a("x", cpu=1, priority=3000), on_a("y", cpu=20)], {}, "y"),
    "then the youngest": ([on_a("x", age=900), on_a("y", age=90)], {}, "y"),
    "of memory, if that is short too": ([on_a("x"), on_a("y")], {"x": (12, 1), "y": (10, 70)}, "y"),
}


@pytest.mark.parametrize(("pods", "uses", "first"), ORDERS.values(), ids=ORDERS.keys())
def test_the_order_of_eviction(pods, uses, first):
    cluster = ColocationCluster(lending_node(), *pods).set_load(a=(46, 10))
    cluster.uses = uses

    assert list(cluster.run(20).victims()) == [first]


def test_an_average_that_still_shows_a_victim_costs_no_other():
    cluster = LaggingMetricsCluster(lending_node(), *batches(4, on="a")).set_load(a=(28, 10))

    assert len(cluster.run(30).victims()) == 1


def test_an_average_that_still_shows_an_ended_pod_costs_no_victim():
    cluster = (
        LaggingMetricsCluster(lending_node(), on_a("big", cpu=30), on_a("other"))
        .set_load(a=(45, 10))
        .run(2)
    )

    cluster.delete("big")

    assert cluster.run(30).victims() == {}


def test_a_pod_that_exceeds_its_request_goes_first_and_its_replacements_wait_ever_longer():
    hog, innocent = batch("hog", 5, priority=5999), batch("innocent", 40, priority=3000)
    cluster = ColocationCluster(lending_node(), hog, innocent)
    cluster.uses = {"hog" + "'" * number: (30, 1) for number in range(20)}

    assert list(cluster.run(180, step=2).victims()) == ["hog" + "'" * number for number in range(5)]
    assert (
        "used far more than it requested" in cluster.explain(cluster.pods["hog" + "'" * 5]).summary
    )


def test_an_overusing_pods_controller_has_its_waiting_pods_backed_off_too():
    pods = batches(4, 30, traits={"owner": "job"})
    cluster = ColocationCluster(lending_node(), *pods)
    cluster.uses = {pod.name + "'" * number: (70, 1) for pod in pods for number in range(9)}

    assert len(cluster.run(180, step=2).victims()) == 5


def test_no_batch_pod_is_backed_off_when_the_services_cause_the_pressure():
    cluster = ColocationCluster(lending_node(), on_a("b")).set_load(a=(80, 10))
    cluster.uses["b"] = (16, 1)

    assert (list(cluster.run(5).victims()), cluster.state.node_pressure.backoffs) == (["b"], {})


def test_a_pod_that_has_not_started_is_not_taken_to_free_anything():
    cluster = ColocationCluster(lending_node(), on_a("b", cpu=20)).set_load(a=(50, 10))
    usage = cluster.usage()
    cluster.usage = lambda: usage
    cluster.add(replace(on_a("pulling", cpu=40, priority=3000), starting=True))

    assert list(cluster.run(4).victims()) == ["b"]


def test_gangs_and_budgets_count_in_the_choice():
    gang = [on_a(name, priority=5001, bare=True, **GANG) for name in "gh"]
    assert set(
        ColocationCluster(lending_node(), on_a("x"), *gang).set_load(a=(48, 10)).run(5).victims()
    ) == {"g", "h"}

    guarded = [on_a(name, priority=3000, labels={"app": "b"}) for name in "gh"]
    cluster = (
        ColocationCluster(lending_node(), on_a("x"), *guarded, budget(1, app="b"))
        .set_load(a=(48, 10))
        .run(3)
    )
    assert (len(cluster.victims()), cluster.event_messages("PressureNotRelieved")) == (2, {})
    assert "x" in cluster.victims()


def test_a_batch_pod_that_was_not_measured_is_taken_to_use_what_it_asked_for():
    cluster = ColocationCluster(lending_node(), *batches(4, on="a")).set_load(a=(38, 10))
    measured = cluster.usage
    cluster.usage = lambda: UsagePoll(measured().nodes)

    assert len(cluster.run(20).victims()) == 2


def test_one_hot_sample_that_is_read_again_and_again_evicts_nothing():
    cluster = ColocationCluster(lending_node(), *batches(4, on="a")).set_load(a=(50, 10))
    for cluster.age in range(10):
        cluster.run(1)

    assert cluster.victims() == {}


GANG = {"gang": ("g", 2)}
SAFEGUARDS = {
    "a budget": ([on_a("b", labels={"app": "b"}), budget(0, app="b")], {}, "budget default/web"),
    "do not disrupt": (
        [on_a("b", annotations={"karpenter.sh/do-not-disrupt": "true"})],
        {},
        "do-not-disrupt",
    ),
    "another scheduler": ([on_a("b", schedulerName="other")], {}, "not in schedulerNames"),
    "a service in its gang": ([on_a("b", **GANG), service("s", on="a", **GANG)], {}, "not batch"),
    "the switch": ([on_a("b")], {"evictions": EvictionMode.DISABLED}, "disabled"),
}


@pytest.mark.parametrize(("objects", "config", "why"), SAFEGUARDS.values(), ids=SAFEGUARDS.keys())
def test_the_common_safeguards_hold_and_the_node_gets_an_event(objects, config, why):
    cluster = ColocationCluster(lending_node(), *objects, **config).set_load(a=(90, 10)).run(20)

    assert cluster.victims() == {}
    assert why in cluster.event_messages("PressureNotRelieved")["a"]


def test_a_dry_run_names_only_those_that_would_go():
    cluster = ColocationCluster(lending_node(), *batches(4, on="a"), evictions=EvictionMode.DRY_RUN)

    assert cluster.set_load(a=(38, 10)).run(70).victims() == {}
    assert len(cluster.event_messages("EvictionDryRun")) == 2


def test_nothing_goes_while_a_watch_is_not_live():
    cluster = ColocationCluster(lending_node(), on_a("b")).set_load(a=(90, 10))
    for cluster.now in range(1001, 1020):
        put_usage(cluster.state, cluster.usage(), cluster.now, cluster.now)
        run_cycle(cluster.state, cluster.now, watches_live=False)

    assert cluster.evicted() == set()


def test_under_the_rate_limit_memory_comes_first():
    pods = [batch(name, on=name) for name in "ab"]
    cluster = ColocationCluster(lending_node("a"), lending_node("b"), *pods, evictions_per_minute=1)

    assert list(cluster.set_load(a=(90, 10), b=(10, 90)).run(30).victims()) == ["b"]
    assert list(cluster.run(45).victims()) == ["b", "a"]


def test_a_batch_gang_goes_whole_and_a_pod_that_went_round_the_scheduler_stays():
    pods = [batch(name, on=name, bare=True, **GANG) for name in "ab"]
    cluster = (
        ColocationCluster(lending_node("a"), lending_node("b"), *pods).set_load(a=(90, 10)).run(10)
    )
    cluster.add(on_a("pinned"))

    assert cluster.run(30).victims() == {"a": "GivenBack", "b": "GivenBack"}


def test_a_batch_gang_that_lacks_a_member_is_not_ended_over_an_outage():
    cluster = ColocationCluster(lending_node(), on_a("x", **GANG), gang_grace_seconds=10).run(1)
    cluster.load.clear()
    cluster.run(6).add(batch("y", **GANG))

    assert cluster.run(60).victims() == {}
    assert cluster.set_load(a=(10, 10)).run(5).running().keys() == {"x", "y"}


@pytest.mark.parametrize("replaced", [True, False])
def test_a_service_is_not_ended_because_its_gang_lacks_a_batch_pod(replaced):
    cluster = ColocationCluster(
        lending_node(), service("driver", on="a", **GANG), on_a("w", **GANG), gang_grace_seconds=5
    )

    cluster.delete("w")
    cluster.add(*[batch("too large", 55, **GANG)] * replaced)

    assert cluster.run(20).victims() == {}


def test_a_starving_batch_job_keeps_no_service_off_idle_gpus():
    queues = [a_queue("serving", 0), a_queue("night", 0)]
    old = service("old", gpus=4, on="a", queue="serving", qos="", priority=0)
    cluster = ColocationCluster(
        lending_node(gpus=8),
        *queues,
        old,
        batch("big", gpus=6, queue="night", age=900),
        starvation_seconds=300,
    ).run(4)
    assert "big" in cluster.state.reservations.starving

    cluster.add(service("new", gpus=1, queue="serving"))

    assert "new" in cluster.run(2).running()


def test_a_service_with_no_class_has_batch_work_evicted_for_ordinary_cpu():
    running = job(
        "",
        "b",
        0,
        cpu="60",
        on="a",
        priorityClassName="koord-batch",
        priority=5000,
        settings=COLOCATION_ON,
    )

    assert ColocationCluster(lending_node(), running, service("s", 60, qos="")).run().victims() == {
        "b": "Preempted"
    }


def test_urgent_batch_work_preempts_for_what_is_lent_now_and_not_what_the_status_says():
    cluster = (
        ColocationCluster(lending_node(), *batches(4, on="a")).run(1).set_load(a=(14, 10)).run(1)
    )

    cluster.add(batch("urgent", 10, priority=5500))

    assert "urgent" in cluster.run().running()
    assert len(cluster.victims()) == 1


WAYS = {
    "by priority": ([], "", ""),
    "within a queue": ([a_queue("x", 0)], "x", "x"),
    "by reclaim": ([a_queue("x", 0), a_queue("y", 2)], "x", "y"),
}


@pytest.mark.parametrize(("queues", "theirs", "ours"), WAYS.values(), ids=WAYS.keys())
@pytest.mark.parametrize("qos", ["LS", ""])
def test_no_service_is_evicted_for_batch_work(queues, theirs, ours, qos):
    victim, pending = (
        service("s", gpus=2, on="a", queue=theirs, qos=qos),
        batch("b", gpus=2, queue=ours),
    )
    cluster = ColocationCluster(lending_node(gpus=2), *queues, victim, pending).run(20)

    assert cluster.victims() == {}
    assert cluster.preempt(pending, a=["s"]) == {}


def test_no_service_is_moved_for_batch_work():
    small = [service(name, gpus=1, on=name, qos="", queue="x") for name in "ab"]
    objects = [lending_node("a", 2), lending_node("b", 2), a_queue("x", 2), a_queue("y", 2)]
    cluster = ColocationCluster(*objects, *small, batch("big", gpus=2, queue="y")).run(20)

    assert cluster.victims() == {}
    assert "no service is evicted for batch work" in cluster.explain(cluster.pods["big"]).summary


def test_batch_work_gives_way_to_any_service_and_to_more_urgent_batch_work():
    cluster = ColocationCluster(lending_node(gpus=2), *batches(2, gpus=1, on="a")).run(1)

    cluster.add(service("web", gpus=1, qos=""), batch("urgent", gpus=1, priority=5500))

    assert cluster.run(20).running().keys() == {"web", "urgent"}
    assert {each.message for each in cluster.log} == {
        "it is batch work, which gives way to pod default/web",
        "its priority, 5000, is below the 5500 of pod default/urgent",
    }


def test_gpus_that_a_service_frees_at_night_go_to_a_batch_queue_and_come_back():
    def replicas(day):
        return [service(f"{day}{n}", gpus=2, queue="serving", priority=9000) for n in range(3)]

    cluster = ColocationCluster(
        lending_node(gpus=8), a_queue("serving", 8), a_queue("night", 0), *replicas("mon")
    )
    cluster.add(*batches(8, 2, gpus=1, queue="night"))
    assert cluster.run().gpus() == {"serving": 6, "night": 2}

    cluster.delete("mon0", "mon1", "mon2")
    assert cluster.run().gpus() == {"night": 8}

    cluster.add(*replicas("tue"))
    assert cluster.run(30).gpus() == {"serving": 6, "night": 2}
    assert list(cluster.victims().values()) == ["Reclaimed"] * 6


LOADS = st.tuples(st.integers(1, 55), st.integers(1, 55))


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=8),
    st.lists(st.tuples(LOADS, st.none() | LOADS), min_size=1, max_size=3),
)
def test_under_a_steady_load_no_pod_is_placed_only_to_be_evicted(sizes, loads):
    pods = [batch(f"b{number}", *size) for number, size in enumerate(sizes)]
    cluster = ColocationCluster(
        lending_node("a"), lending_node("b"), service("web", on="a", age=0), *pods
    )
    for a, b in loads:
        before, evicted = set(cluster.running()) - {"web"}, len(cluster.log)
        cluster.load = {"a": a} | ({"b": b} if b else {})

        cluster.run(24, step=2)

        stale = {uid for uid, node in cluster.running().items() if node == "b"} if b is None else ()
        assert {each.pod.uid for each in cluster.log[evicted:]} <= before.difference(stale)
        assert_counted_as_afresh(cluster)


def assert_counted_as_afresh(cluster):
    index, node_pods = cluster.state.index, cluster.state.lending.node_pods
    borrowed, arriving = np.zeros((2, *index.table.load.borrowed.values.shape), np.int64)
    for allocation in index.allocations.values():
        row, shape = index.node_infos[allocation.node].row, allocation.pod.shape
        if shape.qos.batch:
            borrowed[row] += expected_use(shape)
        elif is_recent(allocation, node_pods.settled_by.values[row]):
            arriving[row] += expected_use(shape)
    assert (index.table.load.borrowed.values == borrowed).all()
    assert (index.table.load.arriving.values == arriving).all()
