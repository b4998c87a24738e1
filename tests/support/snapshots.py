"""A Berth with some of everything that a snapshot has to keep."""

from pathlib import Path

from app.dialects.gpus.wiring import VISIBLE_DEVICES
from app.simulate.builders import H100, bridged_pairs, pod_manifest, policy_manifest
from app.simulate.builders import node_manifest as node
from app.simulate.builders import queue_manifest as queue
from extender.colocation.node_usage import UsagePoll
from extender.engine import events
from extender.engine.cycle import run_cycle
from extender.engine.lifecycle import back_off
from extender.engine.metric_events import put_poll, put_usage
from extender.telemetry.readings import Poll
from tests.support.builders import share
from tests.support.e2e.operators import template_of
from tests.support.in_process import InProcessBerth
from tests.support.manifest_cluster import QUEUE, running
from tests.support.telemetry import rule
from tests.support.workloads import an_object, reference_to

SECRET = "hunter2"
NOON = 1_798_372_800
SETTINGS = {
    "colocation": {
        "enabled": True,
        "pools": [{"nodeSelector": {"pool": "web"}, "forecast": False}],
    },
    "usageHalfLifeSeconds": 3600,
    "telemetry": {"allowedMetrics": ["heat"]},
}


def with_secrets(pod):
    pod["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = SECRET
    pod["spec"]["volumes"] = [{"name": "v", "secret": {"secretName": SECRET}}]
    pod["spec"]["imagePullSecrets"] = [{"name": SECRET}]
    variables = [{"name": "TOKEN", "value": SECRET}, {"name": VISIBLE_DEVICES, "value": SECRET}]
    pod["spec"]["containers"][0] |= {
        "env": variables + pod["spec"]["containers"][0].get("env", []),
        "command": [SECRET],
        "args": [SECRET],
        "image": SECRET,
        "volumeMounts": [{"name": "v", "mountPath": SECRET}],
    }
    return pod


def objects():
    spec = {"parallelism": 2, "template": with_secrets(template_of(8))}
    job = an_object("batch/v1", "Job", "train", spec, annotations={"berth.dev/gang-size": "2"})
    members = [with_secrets(pod_manifest(f"train-{n}", 8, labels={QUEUE: "b"})) for n in range(2)]
    for pod in members:
        pod["metadata"]["ownerReferences"] = reference_to(job)
    batch = {"kubernetes.io/batch-cpu": "70000", "kubernetes.io/batch-memory": "1Gi"}
    lent = {"kubernetes.io/batch-cpu": "50000", "kubernetes.io/batch-memory": "50Gi"}
    pods = [
        running("loan", "hgx", 8, labels={QUEUE: "b"}),
        pod_manifest("owed", 8, labels={QUEUE: "a"}),
        pod_manifest("bound", 1),
        pod_manifest("held", 1),
        with_secrets(pod_manifest("sharer", 0, annotations=share(0.5))),
        pod_manifest("watched", 1, labels={"telemetry-policy": "p"}),
        pod_manifest("batch", 0, cpu="0", memory="0", limits=batch),
        pod_manifest("resting", 1),
        *members,
    ]
    for pod in pods:
        pod["metadata"] |= {
            "uid": pod["metadata"]["name"],
            "creationTimestamp": "2026-12-27T11:58:00Z",
        }
    return [
        node("hgx", product=H100),
        node("pairs", 4, topology=bridged_pairs(4)),
        node("web", 0, cpu="100", memory="100Gi", labels={"pool": "web"}, others=lent),
        queue("a", 8),
        queue("b"),
        policy_manifest("p", dontschedule=[rule("heat", ">", 80, clearTarget=70)]),
        job,
        *pods,
    ]


def busy_berth(path):
    berth = InProcessBerth(path, *objects(), **SETTINGS)
    state, by_name = berth.state, {each["metadata"]["name"]: each for each in objects()}
    berth.runtime.freeze_clock(NOON)
    events.mark_synced(state, NOON)
    for age, heat in ((20, 90), (10, 75)):
        put_poll(state, "heat", Poll(["pairs", "hgx"], [heat, 40], [age] * 2), NOON, NOON)
    polls = [Poll(["web"], [each], [0]) for each in (10_000, 10 << 30)]
    put_usage(state, UsagePoll(polls), NOON, NOON)
    for name in ("bound", "sharer", "held", "owed"):
        passed = berth.get("/filter", body={"Pod": by_name[name], "NodeNames": ["hgx", "pairs"]})
        if name in ("bound", "sharer"):
            berth.get(
                "/bind", body={"PodName": name, "PodUID": name, "Node": passed["NodeNames"][0]}
            )
    back_off(state, state.store.pending["resting"], "a Binding failed", NOON)
    run_cycle(state, NOON)
    state.outbox.clear()
    return berth


def answers(berth):
    pods = sorted(pod.name for pod in berth.state.store.pods.values() if not pod.is_holder_pod)
    return {
        **{name: berth.explain(name) for name in [*pods, "train"]},
        "status": berth.get("/status"),
        "nodes": berth.get("/status/nodes"),
        "dry run": berth.dry_run(pod_manifest("new", 2)),
    }


VERSION_1 = Path(__file__).parents[1] / "data" / "snapshot-version-1.json"
"""Users have files like this one. Never write it again."""
VERSION_1_WITH_RULES = VERSION_1.with_name("snapshot-version-1-with-rules.json")
"""One that keeps only a part of its pods' volumes, affinity and spread, and has no storage."""
