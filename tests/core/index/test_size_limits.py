"""Large objects get a clear answer, and no table keeps anything of them once they have gone."""

import pytest
from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.pods import PodReader
from app.dialects.decoding.interning import Memo
from app.dialects.decoding.lenient import convert, salvage
from app.dialects.decoding.objects import PodObject, StatusObject
from app.dialects.gpus.mig import PRODUCT
from app.dialects.queues import BERTH, read_queue
from app.simulate.builders import H100, bridged_pairs, pod_manifest, queue_manifest, topo_matrix
from extender.engine import events
from extender.engine.queue_events import put_queue
from extender.kernels.queue_usage import REQUESTED
from extender.model.caches import MAX_KEY_BYTES, bounded_cache
from extender.model.gpu_links import LinkClass
from extender.model.refusal import Refusal
from tests.support.builders import (
    a_node,
    a_pod,
    a_queue,
    label_term,
    node_affinity,
    read_pod,
    switched,
)
from tests.support.engine import EngineHarness
from tests.support.invariants import index_contents, queue_usage
from tests.support.workloads import KAI, GrouperHarness, kai_topology


def resources(number):
    return {f"example.com/r{each}": "1" for each in range(number)}


def accepting(*models):
    return node_affinity(required=[label_term(PRODUCT, "In", *models)])


def sizes(state):
    index, usage = state.index, state.queues.usage
    tables = (
        usage.rows,
        usage.resources,
        usage._model_requests,
        index.gpu_links._numbers,
        state.scheduling_queue.ungated_preemptors,
    )
    return [*map(len, tables), len(index.table.kind_numbers), index.table.free.shape[1]]


PAST_A_LIMIT = {
    "resources": ({"limits": resources(400)}, "403 different resources; the limit is 32"),
    "containers": (
        {"initContainers": [{"resources": {"limits": {each: "1"}}} for each in resources(20_000)]},
        "20001 containers; the limit is 256",
    ),
    "ports": (
        {
            "initContainers": [
                {"restartPolicy": "Always", "ports": [{"hostPort": n} for n in range(1, 1026)]}
            ]
        },
        "1025 host ports; the limit is 1024",
    ),
    "terms": (
        {"affinity": node_affinity(required=[{}] * 200), "tolerations": [{}] * 57},
        "257 entries in nodeSelector, affinity, spread and tolerations; the limit is 256",
    ),
    "a gang's name": ({"gang": ("g" * 2000, 2)}, "2008 characters; the limit is 1024"),
}


@pytest.mark.parametrize(("details", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT.keys())
def test_a_pod_past_a_limit_is_told_so_and_counts_if_it_is_bound(details, words):
    harness, pod = EngineHarness(a_node()), a_pod(**details)

    assert harness.filter(pod).counts == {Refusal.BAD_POD: 1}
    assert words in harness.diagnose(pod).sentence

    harness.add(
        replace(read_pod(pod_manifest("bound", 8, nodeName="node", **details)), uid="bound")
    )

    assert harness.filter(a_pod("next")).counts == {Refusal.GPUS_BUSY: 1}


def test_a_bound_pod_with_a_number_out_of_range_is_counted():
    manifest = pod_manifest("bound", 8, nodeName="node", activeDeadlineSeconds=10**400)
    pod = PodReader().read(*salvage(manifest, PodObject))

    assert "spec.activeDeadlineSeconds" in pod.error
    assert EngineHarness(a_node(), pod).filter(a_pod()).counts == {Refusal.GPUS_BUSY: 1}


def test_a_node_past_the_limit_keeps_its_usual_resources():
    node = a_node(others=resources(5000) | {"nvidia.com/mig-1g.5gb": "1"})

    assert "5005 resources; the limit is 512" in node.error
    assert len(node.allocatable) == 512
    assert node.allocatable.keys() >= {"cpu", "memory", "pods", "gpu", "nvidia.com/mig-1g.5gb"}


def test_a_queue_past_the_limit_is_invalid():
    manifest = queue_manifest("q", limits={f"nvidia.com/gpu/m{n}": "1" for n in range(65)})

    assert "the limit is 64" in read_queue(BERTH, convert(manifest, StatusObject)).error


def test_a_topology_past_the_limit_makes_its_pods_invalid():
    seen = GrouperHarness(kai_topology(*map(str, range(17))))
    annotations = {f"{KAI}topology": "net", f"{KAI}topology-required-placement": "0"}

    assert "17 levels; the limit is 16" in seen.pod(annotations=annotations).error


def test_a_long_nodeselector_is_one_change():
    harness, pod = EngineHarness(a_node()), a_pod(nodeSelector=resources(200))

    assert harness.diagnose(pod).suggestions[0].text == "drop its nodeSelector"


def test_models_that_only_a_pod_names_cost_the_queues_nothing():
    harness = EngineHarness(switched("node"), *(a_queue(f"q{n}", 1) for n in range(100)))
    harness.schedule(a_pod("first", labels={names.QUEUE: "q0"}))
    usage, before = harness.state.queues.usage, sizes(harness.state)
    shape, models = usage.matrix.shape, [H100, *(f"model-{n}" for n in range(1500))]

    harness.schedule(a_pod("picky", labels={names.QUEUE: "q0"}, affinity=accepting(*models)))

    assert (usage.matrix.shape, sizes(harness.state)) == (shape, before)
    assert {each.models for each in harness.state.index.workload_mix._seen} == {(), (H100,)}


def test_a_waiting_pod_requests_a_model_for_as_long_as_a_queue_names_it():
    harness = EngineHarness(a_queue("default", 8), a_pod(gpus=2, affinity=accepting("A", "B")))
    queues, before = harness.state.queues, queue_usage(harness.state.queues)

    harness.add(a_queue("default", 8, quotas={"nvidia.com/gpu/A": "4"}))

    assert queue_usage(queues)["default", "gpu/A"][REQUESTED] == 2000

    harness.add(a_queue("default", 8))

    assert queue_usage(queues) == before


def test_the_tables_shrink_back_and_their_room_is_used_again():
    harness = EngineHarness(switched("node"), a_queue("default", 8))
    state, shapes = harness.state, set()
    harness.schedule(a_pod("stays"))
    harness.tick(30)
    before = sizes(state), index_contents(state.index), queue_usage(state.queues)

    for round_ in range(3):
        own = [f"n{round_}-{number}" for number in range(10)]
        for gpus, name in enumerate(own, start=1):
            topology, labels = topo_matrix(gpus + round_), {names.QUEUE: f"no-{name}"}
            harness.add(
                a_node(
                    name, gpus + round_, product=name, topology=topology, others={f"a/{name}": "1"}
                ),
                a_queue(name, limits={f"nvidia.com/gpu/queues-{name}": "1"}),
                a_pod(name, on=name, labels=labels),
            )
            harness.filter(a_pod(f"{name}-waits", labels=labels, affinity=accepting(name)))
        harness.tick(30)
        for name in own:
            harness.delete(name, f"{name}-waits")
            events.remove_node(state, name)
            put_queue(state, name, None)
        harness.tick(30)
        shapes.add(state.queues.usage.matrix.shape)

        assert (sizes(state), queue_usage(state.queues)) == (before[0], before[2])
        assert index_contents(state.index)["node"] == before[1]["node"]
    assert len(shapes) == 1


def test_a_freed_row_or_number_keeps_nothing_of_its_last_user():
    harness = EngineHarness(switched("old"), a_queue("old", 8), usage_half_life_seconds=60)
    harness.schedule(a_pod("old", 8, labels={names.QUEUE: "old"}))
    harness.wait(3)
    harness.delete("old")
    node = a_node("stays", 4, product="stays", others=resources(1))
    harness.add(node, a_pod("runs", on="stays", labels={names.QUEUE: "later"}))
    events.remove_node(harness.state, "old")
    put_queue(harness.state, "old", None)
    harness.tick(30)
    news = (a_node("new", 4, topology=bridged_pairs(4)), a_queue("new", 4), a_queue("later", 4))

    harness.add(*news)
    harness.tick(1)

    fresh = EngineHarness(node, harness.state.store.pods["runs"], *news).state
    assert queue_usage(harness.state.queues) == queue_usage(fresh.queues)
    assert harness.state.past_usage.record("new").parts == {}
    assert harness.schedule(a_pod("pair", 2, nvlink="required")) == ("new", (0, 1))
    assert harness.filter(a_pod(limits=resources(1))).passed == ["stays"]


def test_a_waiting_pod_keeps_its_row_until_its_queue_is_created():
    harness, pod = EngineHarness(a_node(), a_queue("other", 8)), a_pod(labels={names.QUEUE: "late"})
    harness.add(pod)
    harness.filter(pod)
    row = harness.state.queues.usage.rows["late"]

    harness.tick(30)

    assert harness.state.queues.usage.rows["late"] == row


def test_the_caches_are_bounded_in_bytes():
    cached, memo = bounded_cache(1000)(len), Memo()

    for number in range(20):
        key = str(number).ljust(MAX_KEY_BYTES // 4)
        assert cached(key) == memo.get(key, key.__len__) == len(key)

    assert cached.cache_info().currsize <= 4
    assert len(memo._results) <= 4


def test_a_reused_links_number_forgets_what_was_predicted_while_it_was_free():
    pair = a_pod("pair", gpus=2)
    harness = EngineHarness(a_node("a", 4, topology=bridged_pairs(4)), a_node("other", 4))
    events.remove_node(harness.state, "a")
    harness.tick()
    # The row of the node that has gone is scored too, under a number that now has no matrix.
    harness.explain(pair)

    harness.add(a_node("a", 4, topology=bridged_pairs(4)))

    best = harness.explain(pair).nodes[0]
    assert (best.node, best.parts["links"]) == ("a", LinkClass.ALL_TO_ALL)
