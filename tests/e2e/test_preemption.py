"""Preemption by priority, behind the real kube-scheduler."""

from app.lab.fake_nodes.kubelets import STOP_SECONDS
from app.settings import Settings
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, topo_matrix
from tests.support.e2e.operators import template_of
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import register
from tests.support.preemption import on
from tests.support.workloads import an_object

URGENT = {"priorityClassName": "urgent"}


def test_the_first_pod_of_a_kind_preempts_though_its_owner_has_yet_to_be_listed(install):
    proxy = install.behind_proxy()
    install.start(node_manifest("a", 1))
    install.create(pod_manifest("lesser"))
    install.running("lesser")
    proxy.latency_seconds = 0.1

    template = template_of(priorityClassName="urgent", restartPolicy="Never")
    install.create_temporary(an_object("batch/v1", "Job", "urgent", {"template": template}))

    wait_for(lambda: any(name.startswith("urgent") for name in install.bound()), "the Job's pod")


def test_preemption_takes_one_victim_on_the_node_with_links_and_keeps_the_room(install):
    install.start(
        node_manifest("a-pcie", 2, topology=topo_matrix(2)),
        node_manifest("linked", 2, topology=bridged_pairs(2)),
    )
    slow = {STOP_SECONDS: "2"}
    install.create(
        pod_manifest("bystander", 2, **on("a-pcie")), pod_manifest("victim", 2, annotations=slow)
    )
    install.running("bystander", "victim")
    install.create(pod_manifest("queued", 2))
    install.refused("queued", "Insufficient nvidia.com/gpu")

    install.create(pod_manifest("urgent", 2, nvlink="required", **URGENT))

    assert install.running("urgent") == [("linked", "0,1")]
    assert install.bound() == {"bystander": "a-pcie", "urgent": "linked"}
    assert "deletionTimestamp" not in install.cluster.pods()["bystander"]["metadata"]


def test_a_gang_goes_whole_and_budgets_and_other_schedulers_pods_stay(install):
    install.start(*(node_manifest(name, 1) for name in "abcd"))
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "service"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "service"}}},
    }
    install.create_temporary(budget)
    install.create(pod_manifest("foreign", nodeName="a", schedulerName="other"))
    install.running("foreign")
    install.create(pod_manifest("service", labels={"app": "service"}))
    install.create(*(pod_manifest(name, gang=("job", 2)) for name in ("job-0", "job-1")))
    install.running("service", "job-0", "job-1")

    install.create(pod_manifest("urgent", **URGENT))

    install.running("urgent")
    wait_for(lambda: install.bound().keys() == {"foreign", "service", "urgent"}, "the gang to go")
    assert install.metric("berth_verb_duration_seconds_count", verb="preempt")
    assert install.metric("berth_evictions_total", reason="Preempted") == 2


def test_a_pod_that_lacks_only_links_gets_one_victim_though_preempt_is_never_called(install):
    install.start(node_manifest("a", 4, topology=bridged_pairs(4)))
    for number in range(4):
        install.create(pod_manifest(f"low-{number}"))
        install.running(f"low-{number}")
    for name in ("low-0", "low-2"):
        install.delete(name, gracePeriodSeconds=0)

    install.create(pod_manifest("urgent", 2, nvlink="required", **URGENT))

    assert install.running("urgent")[0][1] in ("0,1", "2,3")
    assert len(install.bound()) == 2
    assert install.metric("berth_evictions_total", reason="Preempted") == 1


def test_a_gang_that_is_searched_for_in_a_fork_preempts_and_starts(install):
    install.start(*(node_manifest(name, 12) for name in "abc"))
    install.create(*(pod_manifest(f"low-{n}") for n in range(36)))
    install.running(*(f"low-{n}" for n in range(36)))
    members = [f"job-{n}" for n in range(34)]

    install.create(*(pod_manifest(name, gang=("job", 34), **URGENT) for name in members))

    install.running(*members)
    assert len(install.bound()) == 36
    assert install.metric("berth_evictions_total", reason="Preempted") == 34


def test_the_end_of_a_long_backlog_is_gated_with_no_queue_and_all_of_it_runs(install):
    install.start(node_manifest("a", 1), webhook=True, ungatedBacklog=2)
    register(install, Settings())
    install.create(pod_manifest("first"))
    install.running("first")
    names = [f"p-{n:02}" for n in range(11)]
    for name in names[:8]:
        install.create(pod_manifest(name))
    install.refused("p-07", "Insufficient nvidia.com/gpu")

    install.create(*map(pod_manifest, names[8:]))

    install.until_explained("p-10", "longer than ungatedBacklog")
    gated = {
        name for name, pod in install.cluster.pods().items() if pod["spec"].get("schedulingGates")
    }
    assert gated == set(names[8:])
    install.add_nodes(node_manifest("b", 11))
    install.running(*names)
