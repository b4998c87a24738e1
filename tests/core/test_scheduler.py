"""The facade, driven as `app` drives it."""

import pytest
from msgspec.structs import replace

from app.settings import Settings
from app.settings.core_config import core_config
from extender.scheduler import Bind, BindRequest, FinishBind, Scheduler
from tests.support.builders import a_node, a_pod


@pytest.fixture
def scheduler():
    scheduler = Scheduler(core_config(Settings()))
    scheduler.put_node(a_node("node"))
    scheduler.mark_synced(0)
    return scheduler


def test_a_pod_goes_from_filter_to_bound(scheduler):
    pod = a_pod()
    scheduler.put_pod(pod, 0)

    assert scheduler.filter(pod, scheduler.nodes.offer_all(), 0).passed == ["node"]
    assert scheduler.pods.has_plan(pod.uid)

    scheduler.bind(BindRequest(pod.uid, pod.namespace, pod.name, "node"), 0)
    [action] = scheduler.take_actions()
    assert isinstance(action, Bind)

    scheduler.bind_succeeded(pod.uid)
    assert scheduler.take_actions() == [FinishBind(pod.uid)]
    assert pod.uid in scheduler.pods.holds

    scheduler.put_pod(replace(pod, node="node"), 1)
    assert (pod.uid in scheduler.pods.allocations, scheduler.pods.holds) == (True, {})


def test_the_views_tables_cannot_be_changed(scheduler):
    pods, queues = scheduler.pods, scheduler.queues
    tables = (pods.by_uid, pods.allocations, pods.holds, queues.by_name, queues.namespace_labels)

    for table in (scheduler.nodes.by_name, *tables):
        with pytest.raises(TypeError):
            table["key"] = None
