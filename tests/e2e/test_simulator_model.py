"""The simulator's model of the default scheduler, against the real one."""

import random

from app.dialects.core.nodes import read_node
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject
from app.lab.control_plane.api_client import why_unscheduled
from app.simulate.builders import node_manifest, pod_manifest
from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.models import DefaultSchedulerModel
from app.simulate.day.scenario import Assumptions, JobKind
from app.simulate.day.script import Script, SimulatedJob
from tests.support.builders import read_pod
from tests.support.e2e.waiting import wait_for

SIZES = [(8, 96, 384), (4, 64, 512), (4, 40, 96), (2, 24, 200), (0, 52, 150)]
NODES = [
    node_manifest(f"node-{number}", gpus, cpu=str(cores), memory=f"{size}Gi")
    for number, (gpus, cores, size) in enumerate(SIZES)
]


def some_pods(count):
    rng, stock = random.Random(1), {"schedulerName": "default-scheduler"}
    for number in range(count):
        gpus, cores, size = rng.choice([0, 0, 1, 1, 2]), rng.randint(1, 14), rng.randint(1, 60)
        yield pod_manifest(f"pod-{number:02}", gpus, cpu=str(cores), memory=f"{size}Gi", **stock)
    yield pod_manifest("urgent", 3, cpu="20", priority=1000, priorityClassName="urgent", **stock)


def modelled(pods):
    """Return each pod's node, or None, as it was before the next pod came; and the victims."""
    script = Script(1, 60 * len(pods), [read_node(convert(each, NodeObject)) for each in NODES])
    for minute, pod in enumerate(map(read_pod, pods)):
        script.jobs.append(SimulatedJob(pod.name, "", JobKind.WEB, (pod,), arrives=minute * 60))
    world = SimulatedCluster(script, Assumptions())
    nodes = [
        next((pod.node for pod in world.runs[-1].placed.values()), None)
        for _ in world.play(DefaultSchedulerModel(world))
    ]
    return nodes, {run.job.name for run in world.runs if run.evictions}


def test_the_model_places_refuses_and_preempts_as_kube_scheduler_does(install):
    pods, nodes = list(some_pods(30)), []
    install.cluster.create_all(NODES)
    install.start_scheduler()

    def is_settled(name):
        pod = install.cluster.pods()[name]
        return "nodeName" in pod["spec"] or (name != "urgent" and why_unscheduled(pod))

    for pod in pods:
        install.create(pod)
        name = pod["metadata"]["name"]
        wait_for(lambda name=name: is_settled(name), f"a decision on {name}")
        nodes.append(install.bound().get(name))

    victims = {pod["metadata"]["name"] for pod in pods} - install.cluster.pods().keys()
    assert (nodes, victims) == modelled(pods)
    assert (len(set(nodes)), bool(victims)) == (len(NODES) + 1, True)
