"""Throttling and its release, on a temporary cgroup tree with a ceiling of 40 cores."""

import logging
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.agent.cgroups import Cgroups, PodWithContainerIds
from app.agent.throttling import BatchCpu, Throttle
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import ApiObject
from app.dialects.names import CPU_CEILING
from app.dialects.schedulers.koordinator import QOS
from extender.model.resources import BATCH_CPU
from tests.support.cgroups import SYSTEMD, SimulatedKernel, add_cgroup, add_root, quota_of


class AgentOnNode:
    def __init__(self, root):
        add_root(root)
        self.kernel, self.ready, self.now = SimulatedKernel(root), root / "ready", 0
        self.cgroups = Cgroups(root, self.ready)
        self.cgroups.listed(set(), 0)
        self.set_ceiling("40000")

    def set_ceiling(self, text):
        metadata = {"annotations": {CPU_CEILING: text} if text else {}}
        self.cgroups.throttle.put(convert({"metadata": metadata}, ApiObject), "")

    def add(self, cores, wants=None, field="limits", labels=()):
        uid = f"0f8e1b2c-3d4e-4f50-a617-{len(self.kernel.wants):012}"
        resources = {field: {BATCH_CPU: cores * 1000}} if cores else {}
        manifest = {
            "metadata": {"name": "p", "uid": uid, "labels": dict(labels)},
            "spec": {"containers": [{"resources": resources}]},
        }
        self.cgroups.put(convert(manifest, PodWithContainerIds), "")
        self.kernel.wants[add_cgroup(self.kernel.root, uid)] = cores if wants is None else wants

    def quotas_at(self, services, seconds=1):
        self.kernel.services = services
        for _ in range(seconds):
            self.kernel.run_for(1)
            self.now += 1
            self.cgroups.enforce(self.now)
        return list(map(quota_of, self.kernel.wants))


@pytest.fixture
def node(tmp_path):
    return AgentOnNode(tmp_path)


def test_cpu_is_taken_back_in_a_second_by_requests_and_given_back_as_fast(node, caplog):
    caplog.set_level(logging.INFO, "app.agent.throttling")
    node.add(10)
    node.add(20)

    assert node.quotas_at(5, seconds=3) == [10, 20]
    assert node.quotas_at(25) == node.quotas_at(25, seconds=5) == [5, 10]
    assert node.quotas_at(25.3) == [5, 10], "a small change is not written"
    assert node.quotas_at(60) == pytest.approx([1.6 / 3, 3.2 / 3], abs=0.001), "never to nothing"
    assert node.quotas_at(34) == [2, 4]
    assert node.quotas_at(10) == [10, 20]
    assert caplog.messages == ["throttling", "no longer throttling"]


def test_what_one_pod_leaves_goes_to_the_other_until_it_wants_it(node):
    node.add(20, wants=2)
    node.add(20)
    assert node.quotas_at(28, seconds=3) == [10, 10]

    node.kernel.wants = dict.fromkeys(node.kernel.wants, 20)
    assert node.quotas_at(28) == [6, 6]


@pytest.mark.parametrize("pod", [{"cores": 4, "field": "requests"}, {"cores": 0}])
def test_a_pod_with_no_limit_is_throttled_and_freed_again(node, pod):
    node.add(**pod, wants=30, labels={QOS: "BE"})

    assert node.quotas_at(30, seconds=2) == [10]
    assert node.quotas_at(5, seconds=2) == [math.inf]


def test_a_best_effort_pod_that_is_no_batch_pod_is_a_service(node):
    node.add(0, wants=20)
    node.add(20)

    assert node.quotas_at(10, seconds=2) == [math.inf, 10]


@pytest.mark.parametrize(("text", "quota"), [("35000", 5), ("", 20), ("-1", 20), ("many", 20)])
def test_it_follows_the_nodes_ceiling(node, text, quota):
    node.add(20)
    assert node.quotas_at(30, seconds=2) == [10]

    node.set_ceiling(text)
    assert node.quotas_at(30) == [quota]


def test_a_new_agent_takes_over_the_quotas_of_the_last(node):
    node.add(20)
    assert node.quotas_at(38, seconds=2) == [2]

    node.cgroups.throttle = Throttle()
    assert node.quotas_at(38) == [2]
    node.set_ceiling("40000")
    assert node.quotas_at(38) == node.quotas_at(38) == [2]


@pytest.mark.parametrize("fault", ["unlisted", "no counter", "no kubelet", "unwritable"])
def test_it_is_ready_only_while_it_can_throttle(node, tmp_path, fault):
    node.add(20)
    node.quotas_at(0)
    assert not node.ready.exists(), "one reading is no measure"
    node.quotas_at(0)
    assert node.ready.exists()

    [folder] = node.kernel.wants
    if fault == "unlisted":
        node.cgroups.throttle.ceiling = None
    elif fault == "no kubelet":
        (tmp_path / SYSTEMD).parent.rename(tmp_path / "elsewhere")
    else:
        (tmp_path / "cpu.stat" if fault == "no counter" else folder / "cpu.max").unlink()
    node.cgroups.enforce()
    assert not node.ready.exists()


_MILLICORES = st.integers(100, 30_000)


@settings(max_examples=100)
@given(st.lists(st.tuples(_MILLICORES, _MILLICORES), min_size=1, max_size=6), _MILLICORES)
def test_steady_pods_come_to_use_what_is_left_or_all_that_they_want(pods, services):
    throttle, counters, total = Throttle(), [0] * len(pods), 0
    throttle.ceiling = 40_000
    for now in range(12):
        uses = [min(want, throttle.quotas.get(n, want)) for n, (_, want) in enumerate(pods)]
        counters = [counter + use * 1000 for counter, use in zip(counters, uses, strict=True)]
        total += (services + sum(uses)) * 1000
        own = {
            n: BatchCpu(request, math.inf, throttle.quotas.get(n, math.inf), counters[n])
            for n, (request, _) in enumerate(pods)
        }
        throttle.update(now, total, own)

    fair = min(40_000 - services, sum(want for _, want in pods))
    assert fair * 0.85 <= sum(uses) <= fair * 1.06
