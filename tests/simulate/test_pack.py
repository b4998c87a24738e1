import csv
import io
from collections import Counter
from statistics import fmean

import pytest
from msgspec.structs import replace

from app.errors import UserError
from app.simulate.pack import report
from app.simulate.pack.baselines import BestFit, DefaultPacker
from app.simulate.pack.berth import BerthPacker
from app.simulate.pack.fgd import Fgd
from app.simulate.pack.protocol import PackingRun, draw, run
from app.simulate.pack.trace import (
    TraceNode,
    TracePod,
    TraceRequest,
    read_nodes,
    read_pods,
    sample_nodes,
    sample_pods,
)
from tests.support.commands import ROOT
from tests.support.engine import EngineHarness

OPENB = ROOT.parent / "shared/data/openb"
POLICIES = ["berth", "fgd", "best-fit", "default"]
MACHINES, TASKS = sample_nodes(), sample_pods()
PAIR = ("cpu_milli", "memory_mib")


def demand(tasks):
    return sum(each.ask.milli for each in tasks)


@pytest.mark.parametrize("load", [0.3, 1.3, 2])
def test_pods_are_drawn_up_to_the_load_and_no_further(load):
    machines, tasks = draw(MACHINES, TASKS, load, seed=1)

    assert load * 420_000 - 8000 < demand(tasks) <= load * 420_000
    assert machines != MACHINES
    assert sorted(machines) == sorted(MACHINES)
    assert set(tasks) == set(TASKS) if demand(tasks) > demand(TASKS) else set(tasks) < set(TASKS)
    assert draw(MACHINES, TASKS, load, seed=1)[1] == tasks != draw(MACHINES, TASKS, load, seed=2)[1]


def test_a_refused_pod_counts_as_demand_and_not_as_allocation():
    tasks = [TracePod("pod", TraceRequest(0, 0, 1, 500))] * 4
    done = PackingRun(
        [TraceNode("node", 1, 1, 2, "")], tasks, [(0, (0,)), None, None, (0, (0,))], 0
    )

    assert [done.allocated(load) for load in (0.1, 0.25, 0.75, 0.9, 1)] == [0, 25, 25, 25, 50]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_node_is_overbooked_and_no_pod_that_fits_is_refused(policy):
    done = report.compare(MACHINES, TASKS, [policy], 1.3, [7])[policy][7]
    rows = csv.DictReader(io.StringIO(report.placements(done)))
    nodes, used = {each.name: each for each in MACHINES}, Counter()

    def gpus_for(ask, node):
        roomy = {gpu for gpu in range(node.gpus) if used[node, gpu] + ask.gpu_milli <= 1000}
        fits = all(used[node, key] + getattr(ask, key) <= getattr(node, key) for key in PAIR)
        suits = node.model in (ask.models or [node.model])
        return roomy if fits and suits and len(roomy) >= ask.gpus else None

    for (name, ask), spot in zip(done.tasks, done.spots, strict=True):
        if spot is None:
            assert all(gpus_for(ask, node) is None for node in MACHINES)
            continue
        row = next(rows)
        node, gpus = nodes[row["node"]], {int(each) for each in row["gpus"].split("|") if each}
        assert (row["pod"], len(gpus), int(row["gpu_milli"])) == (name, ask.gpus, ask.gpu_milli)
        assert gpus <= gpus_for(ask, node)
        used.update({(node, key): getattr(ask, key) for key in PAIR})
        used.update({(node, gpu): ask.gpu_milli for gpu in gpus})
    assert next(rows, None) is None
    assert None in done.spots


def test_the_verbs_place_each_pod_where_the_simulator_does():
    machines, tasks = draw(MACHINES[::3], TASKS, 1.1, seed=3)
    berth = BerthPacker(machines)
    harness = EngineHarness(*berth.index.nodes.values())

    for number, task in enumerate(tasks):
        spot, pod = berth.place(task.ask), berth.read(task.ask)
        harness.add(pod := replace(pod, uid=str(number), name=str(number)))
        if passed := harness.filter(pod).passed:
            harness.bind(pod, passed[0])
        else:
            harness.delete(pod.uid)
        assert [int(node) for node, _ in harness.write_bindings().values()] == list(spot or ())[:1]


def test_berth_does_not_look_ahead():
    machines, tasks = draw(MACHINES, TASKS, 1, seed=3)

    whole, part = (run(BerthPacker, machines, own).spots for own in (tasks, tasks[:200]))

    assert whole[:200] == part


HALF, TENTH = TraceRequest(1000, 1, 1, 500), TraceRequest(1000, 1, 1, 100)


@pytest.mark.parametrize(
    ("packer", "spots"),
    [
        (BestFit, [(1, (0,)), (1, (0,))]),
        (DefaultPacker, [(0, (0,)), (0, (0,))]),
        # The tenth would spoil the rest of the first GPU for halves.
        (lambda machines: Fgd(machines, [TracePod("usual", HALF)]), [(0, (0,)), (0, (1,))]),
    ],
    ids=["best fit", "default", "fgd"],
)
def test_each_baseline_follows_its_recipe(packer, spots):
    machines = [TraceNode("large", 64_000, 1000, 8, ""), TraceNode("small", 16_000, 1000, 2, "")]

    assert list(map(packer(machines).place, (HALF, TENTH))) == spots


@pytest.mark.parametrize(
    ("machines", "tasks", "cause"),
    [
        ([TraceNode("node", 1, 1, 0, "")], TASKS, "no node has a GPU"),
        (MACHINES, [TracePod("pod", TraceRequest(1, 1, 0, 0))], "no pod asks for a GPU"),
        (MACHINES * 10, [TracePod("pod", TraceRequest(1, 1, 1, 1))], "more than 2,000,000"),
    ],
)
def test_a_load_that_cannot_be_reached_is_refused(machines, tasks, cause):
    with pytest.raises(UserError, match=cause):
        draw(machines, tasks, 1.3, seed=1)


@pytest.mark.skipif(not OPENB.is_dir(), reason="../shared/data/openb is absent")
def test_on_openb_the_baselines_land_as_published_and_berth_above():
    machines = read_nodes(OPENB / "openb_node_list_gpu_node.csv")
    tasks = read_pods(OPENB / "openb_pod_list_multigpu50.csv")

    def allocated(policy, seeds):
        runs = report.compare(machines, tasks, [policy], 1.3, seeds)[policy]
        return fmean(each.allocated(1.3) for each in runs.values())

    assert allocated("best-fit", range(42, 52)) == pytest.approx(95.74, abs=0.3)
    assert (fgd := allocated("fgd", [42])) == pytest.approx(97.18, abs=0.3)
    assert allocated("berth", [42]) > max(fgd, 97.18)
