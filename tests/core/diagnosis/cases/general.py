"""Cases for nodes, gangs, queues, devices and telemetry."""

from app.dialects.decoding.objects import Metadata, WorkloadObject
from app.dialects.workloads.catalog import GroupKind, ObjectRef, Workload
from app.dialects.workloads.resource_claims import TEMPLATE
from app.simulate.builders import (
    H100,
    node_manifest,
    pod_manifest,
    policy_manifest,
    reservation_manifest,
    topo_matrix,
)
from app.simulate.builders import queue_manifest as queue
from extender.diagnosis.result import ExternalCause
from extender.engine.lifecycle import set_backoff
from extender.model.refusal import PodRefusal, Refusal
from extender.state.units import Backoff
from tests.core.diagnosis.cases.case import Case, recreate_as_new, refused
from tests.support.builders import (
    label_term,
    node_affinity,
    report,
    share,
    with_port,
    within,
)
from tests.support.fake_cluster import START
from tests.support.manifest_cluster import QUEUE, job, running, with_agent
from tests.support.telemetry import rule

node = node_manifest
RACK = "example.com/rack"
LINKED, ALIGNED = {"berth.dev/nvlink": "required"}, {"berth.dev/numa": "required"}
WATCHED, BEST_EFFORT = {"telemetry-policy": "p"}, {"koordinator.sh/qosClass": "BE"}
TAINT = {"key": "team", "value": "vision", "effect": "NoSchedule"}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
REPLICAS = {"nvidia.com/gpu.replicas": "4"}
MPS = REPLICAS | {"nvidia.com/gpu.sharing-strategy": "mps"}
HOT = policy_manifest("p", dontschedule=[rule("heat", ">", 80)])


def racks(**sizes):
    return [node(f"{r}{n}", labels={RACK: r}) for r, size in sizes.items() for n in range(size)]


def lender(gpus=0, **labels):
    return node("a", gpus, cpu="100", memory="100Gi", labels={"pool": "web", **labels})


def batch(cores):
    limits = {"kubernetes.io/batch-cpu": str(cores * 1000), "kubernetes.io/batch-memory": "1Gi"}
    return {"cpu": "0", "memory": "0", "limits": limits, "labels": BEST_EFFORT}


def guaranteed(cores):
    return {"cpu": str(cores), "limits": {"cpu": str(cores), "memory": "1Gi"}}


def reading(metric, **by_node):
    return lambda cluster: cluster.readings.update({metric: by_node})


def annotating(**annotations):
    return lambda cluster: cluster.edit_job(
        lambda pod: pod["metadata"]["annotations"].update(annotations)
    )


def hold_for_another(cluster):
    cluster.apply(pod_manifest("other", 8))
    cluster.filter(cluster.pod("other"))
    cluster.apply(*job(8))


def hold_for_a_gang(cluster):
    cluster.apply(*(pod_manifest(f"other-{n}", 4, gang=("other", 2)) for n in range(2)))
    cluster.filter(cluster.pod("other-0"))
    cluster.apply(*job(8))


def start_a_sharer(cluster):
    cluster.apply(pod_manifest("first", 0, annotations=share(0.7)))
    cluster.run(1).apply(*job(0, annotations=share(0.5)))


def start_batch_work(cluster):
    cluster.run(1).apply(running("sweep", "a", **batch(1)), *job(1, preemptionPolicy="Never"))


def back_off(cluster):
    pod_refusal = PodRefusal(Refusal.BACKED_OFF, "a Binding failed")
    pending = cluster.state.store.pending[cluster.pod().uid]
    set_backoff(cluster.state, pending, Backoff(cluster.now + 5, 1, pod_refusal))


def start_preempting(cluster):
    cluster.filter(cluster.pod())
    cluster.tick(1)


def start_binding_the_others(cluster):
    cluster.tick()
    cluster.apply(pod_manifest("job-2", gang=("job", 2)))
    cluster.uids["job-0"], cluster.uids["job-2"] = cluster.uids["job-2"], cluster.uids["job-0"]


def withhold(cluster):
    cluster.filter(cluster.pod(), ["full"])


def adding(kind, name, **spec):
    def add(cluster):
        source = WorkloadObject(Metadata(name=name, namespace="default"), spec)
        catalog = cluster.reader.grouper.catalog
        catalog.objects[kind][ObjectRef(kind, "default", name)] = Workload.read(kind, source)
        cluster.edit_job(lambda pod: None)

    return add


_KEEP = {"karpenter.sh/do-not-disrupt": "1h"}

CASES = {
    "too few GPUs": Case(
        [node("a", 4), node("cpu", 0), *job(8)],
        Refusal.TOO_FEW_GPUS,
        "needs 8 GPUs on one node; the largest node has 4",
        "request_less add_nodes",
        by_hand=lambda scene: scene.apply(node("new")),
    ),
    "busy GPUs, on nodes that lack CPU too": Case(
        [node("a"), node("b"), running("x", "a", 6, cpu="64"), running("y", "b", 7), *job(4)],
        Refusal.GPUS_BUSY,
        "needs 4 free GPUs on one node; the best node has 2 (3 are free in all, on 2 nodes)",
        "end_pods add_nodes",
    ),
    "GPUs that another scheduler's pods have": Case(
        [node("a"), *(running(f"x{n}", "a", 2, schedulerName="other") for n in range(4)), *job(3)],
        Refusal.GPUS_BUSY,
        "needs 3 free GPUs on one node; the best node has 0",
        "end_pods add_nodes",
    ),
    "cordoned": Case(
        [node("a", unschedulable=True), node("b", unschedulable=True), node("c", 0), *job()],
        Refusal.CORDONED,
        "needs 1 GPU; each of the 2 nodes that could take it (a and b) is cordoned",
        "uncordon add_nodes",
    ),
    "reserved for maintenance": Case(
        [node("a"), reservation_manifest("repair", START - 1, START + 3600), *job()],
        Refusal.RESERVED,
        "(a) is reserved:"
        " Reservation repair has node a for maintenance until 1970-01-12 14:46:40 UTC",
        "",
    ),
    "the one selected node is cordoned": Case(
        [
            node("a", unschedulable=True),
            node("b", unschedulable=True),
            node("c"),
            *job(nodeSelector={"kubernetes.io/hostname": "b"}),
        ],
        Refusal.CORDONED,
        "needs 1 GPU; the 1 node that could take it (b) is cordoned",
        "drop_selector uncordon add_nodes",
    ),
    "tainted, beside nodes with no GPU": Case(
        [node("a", taints=[TAINT]), node("cpu", 0), *job()],
        Refusal.TAINTED,
        "could take it (a) has a taint that it does not tolerate: team=vision:NoSchedule",
        "tolerate add_nodes",
    ),
    "not ready": Case(
        [node("a", taints=[NOT_READY]), *job()],
        Refusal.TAINTED,
        "node.kubernetes.io/not-ready:NoSchedule",
        "make_ready add_nodes",
    ),
    "a selector": Case(
        [node("a", labels={"disk": "ssd"}), *job(nodeSelector={"disk": "ssd", "model": "h200"})],
        Refusal.NOT_SELECTED,
        "needs a node that matches the label model=h200; no node does",
        "drop_selector add_nodes",
    ),
    "node affinity": Case(
        [node("a"), *job(affinity=node_affinity(required=[label_term("zone", "In", "b")]))],
        Refusal.NOT_SELECTED,
        "matches its required node affinity",
        "drop_node_affinity add_nodes",
    ),
    "a little too much CPU": Case(
        [node("a"), running("x", "a", cpu="4"), *job(2, cpu="64")],
        Refusal.NOT_ENOUGH_CPU,
        "needs 64 CPUs as well as 2 GPUs; the 1 node that would otherwise do (a) has 60 free",
        "request_less end_pods add_nodes",
    ),
    "far too much memory": Case(
        [
            node("a"),
            node("b"),
            running("x", "a", memory="500Gi"),
            running("y", "b", memory="412Gi"),
            *job(memory="256Gi"),
        ],
        Refusal.NOT_ENOUGH_MEMORY,
        "needs 256Gi of memory as well as 1 GPU;"
        " the best of the 2 nodes that would otherwise do has 100Gi free",
        "end_pods add_nodes",
    ),
    "no place for a pod": Case(
        [node("a", others={"pods": "1"}), running("x", "a", 0), *job()],
        Refusal.TOO_MANY_PODS,
        "has as many pods as kubelet allows",
        "end_pods add_nodes",
    ),
    "an extended resource": Case(
        [
            node("a", others={"rdma/hca": "2"}),
            running("x", "a", limits={"rdma/hca": "1"}),
            *job(limits={"rdma/hca": "2"}),
        ],
        Refusal.NOT_ENOUGH_OTHER,
        "needs 2 rdma/hca as well as 1 GPU; the 1 node that would otherwise do (a) has 1 free",
        "end_pods request_less add_nodes",
    ),
    "a resource that no node has": Case(
        [node("a"), *job(limits={"rdma/hca": "2"})],
        Refusal.TOO_SMALL,
        "needs 2 rdma/hca as well as 1 GPU; no node offers any",
        "request_less add_nodes",
    ),
    "more CPUs than any node has, on a full cluster": Case(
        [node("a"), running("x", "a", 8), *job(cpu="640")],
        Refusal.TOO_SMALL,
        "needs 640 CPUs as well as 1 GPU; the largest node has 64",
        "request_less+end_pods add_nodes",
    ),
    "the one node that is large enough is busy": Case(
        [node("a", cpu="200"), node("b", cpu="16"), running("x", "a", 8), *job(cpu="64")],
        Refusal.GPUS_BUSY,
        "needs 1 free GPU on one node; the best node that it may use has 0",
        "end_pods add_nodes",
    ),
    "the free node is cordoned": Case(
        [node("a", unschedulable=True), node("b"), running("x", "b", 8), *job(8)],
        Refusal.GPUS_BUSY,
        "the best node that it may use has 0; 1 node with room is cordoned",
        "end_pods uncordon add_nodes",
    ),
    "the free nodes are not selected": Case(
        [*racks(a=1, b=2), *job(8, 2, nodeSelector={RACK: "a"})],
        Refusal.GANG_DOES_NOT_FIT,
        "the cluster has 1; 2 nodes with room are ruled out by its node selector or affinity",
        "drop_selector fewer_pods request_less",
    ),
    "held": Case(
        [node("a")],
        Refusal.HELD,
        "(a) is held for default/other",
        "add_nodes",
        hold_for_another,
    ),
    "held for a gang": Case(
        [node("a")],
        Refusal.HELD,
        "(a) is held for",
        "add_nodes",
        hold_for_a_gang,
    ),
    "unknown links": Case(
        [node("a"), *job(2, annotations=LINKED)],
        Refusal.LINKS_UNKNOWN,
        "needs 2 linked GPUs; the 1 node with room for it (a) has no known GPU topology",
        "prefer_nvlink request_less add_nodes",
    ),
    "no links": Case(
        [
            node("a", 4, topology=topo_matrix(4)),
            node("b", product=H100),
            running("x", "b", 8),
            *job(2, annotations=LINKED),
        ],
        Refusal.NOT_LINKED,
        "(a) would give it GPUs that NVLink does not connect",
        "prefer_nvlink end_pods request_less",
    ),
    "a host port": Case(
        [node("a"), with_port(running("x", "a")), *map(with_port, job())],
        Refusal.PORT_TAKEN,
        "(a) has a pod on host port 29500",
        "drop_host_port end_pods add_nodes",
    ),
    "two things at once": Case(
        [
            node("a", 4, topology=topo_matrix(4), taints=[TAINT]),
            *job(2, annotations=LINKED, nodeSelector={"kubernetes.io/hostname": "a"}),
        ],
        Refusal.TAINTED,
        "team=vision",
        "prefer_nvlink+tolerate add_nodes",
    ),
    "an invalid pod": Case(
        [node("a"), *job(nvlink="yes")],
        Refusal.BAD_POD,
        "annotation berth.dev/nvlink is 'yes'; use one of required, preferred, ignore",
        "fix_pod",
        by_hand=annotating(**{"berth.dev/nvlink": "ignore"}),
    ),
    "members that do not exist": Case(
        [node("a"), *job(1, 4)[:3]],
        Refusal.GANG_INCOMPLETE,
        "needs all of its pods to exist; 3 of 4 are here",
        "create_pods fewer_pods",
    ),
    "a member that is invalid": Case(
        [node("a"), job(1, 2)[0], job(1, 2, nvlink="yes")[1]],
        Refusal.BAD_POD,
        "1 of 2 are here; pod default/job-1 is not counted: the pod is invalid",
        "fix_pod",
        by_hand=annotating(**{"berth.dev/nvlink": "ignore"}),
    ),
    "members that disagree": Case(
        [node("a"), job(1, 2)[0], job(1, 3)[1]],
        Refusal.GANG_DISAGREES,
        "disagree on the gang size: 2 or 3",
        "agree",
        by_hand=annotating(**{"berth.dev/gang-size": "2"}),
    ),
    "levels that disagree": Case(
        [
            *racks(a=1),
            job(1, 2, annotations=within(RACK))[0],
            job(1, 2, annotations=within("kubernetes.io/hostname"))[1],
        ],
        Refusal.LEVELS_DISAGREE,
        f"{RACK} required or kubernetes.io/hostname required",
        "agree",
        by_hand=annotating(**within(RACK)),
    ),
    "an unknown level": Case(
        [node("a0"), *job(1, 2, annotations=within(RACK))],
        Refusal.UNKNOWN_LEVEL,
        f"no node has the label {RACK}",
        "fix_level",
        by_hand=lambda scene: scene.apply(*racks(a=1)),
    ),
    "a gang on a full cluster": Case(
        [*racks(a=4), running("x", "a0"), *job(8, 4)],
        Refusal.GANG_DOES_NOT_FIT,
        "needs 4 nodes with 8 free GPUs; the cluster has 3",
        "end_pods fewer_pods request_less",
    ),
    "a gang that CPU limits": Case(
        [node("a"), *job(1, 4, cpu="20")],
        Refusal.GANG_DOES_NOT_FIT,
        "needs room for 4 pods with 1 GPU and 20 CPUs each; the cluster has room for 3",
        "request_less fewer_pods add_nodes",
    ),
    "no rack is large enough": Case(
        [*racks(a=3, b=2), *job(8, 4, annotations=within(RACK))],
        Refusal.OUTSIDE_DOMAIN,
        "needs 4 nodes with 8 free GPUs in one rack; the best rack has 3",
        "prefer_topology fewer_pods request_less",
    ),
    "no rack is free enough": Case(
        [
            *racks(a=2, b=2),
            running("x", "a0"),
            running("y", "b0"),
            running("z", "b1"),
            *job(8, 2, annotations=within(RACK)),
        ],
        Refusal.GANG_DOES_NOT_FIT,
        "needs 2 nodes with 8 free GPUs in one rack; the best rack has 1",
        "end_pods fewer_pods request_less",
    ),
    "one of several cordoned nodes would do": Case(
        [node("a"), *(node(name, unschedulable=True) for name in "bcd"), *job(8, 2)],
        Refusal.CORDONED,
        "the cluster has 1; it cannot use nodes b, c and d, each of which is cordoned",
        "fewer_pods request_less uncordon",
    ),
    "a cordoned node outside the best rack": Case(
        [
            *racks(a=2),
            node("b0", labels={RACK: "b"}, unschedulable=True),
            *job(8, 5, annotations=within(RACK)),
        ],
        Refusal.CORDONED,
        "in one rack; the best rack has 2; it cannot use node b0, which is cordoned",
        "add_nodes",
        new_nodes=("in one rack", racks(a=5)),
    ),
    "free GPUs on only some of the nodes": Case(
        [*map(node, "abc"), *map(running, "xyz", "abc", (7, 7, 8)), *job(4)],
        Refusal.GPUS_BUSY,
        "the best node has 1 (2 are free in all, on 2 nodes)",
        "end_pods add_nodes",
    ),
    "a member that the gang starts without": Case(
        [node("a"), *job(1, 2)],
        Refusal.GANG_QUEUED,
        "other members are being bound",
        "wait",
        start_binding_the_others,
    ),
    "victims that are leaving": Case(
        [node("a"), running("x", "a", 8), *job(8, priority=10)],
        Refusal.VICTIMS_LEAVING,
        "has room held for it on a, and waits for 1 pod to leave a",
        "wait",
        start_preempting,
    ),
    "a gang's victims, on several nodes": Case(
        [
            *map(node, "abc"),
            *(running("x", "b", 8), running("y", "c", 4), running("z", "c", 4)),
            *job(8, 3, priority=10),
        ],
        Refusal.VICTIMS_LEAVING,
        "has room held for it on a, b and c, and waits for 3 pods to leave b and c",
        "wait",
        start_preempting,
    ),
    "backing off": Case(
        [node("a"), *job()],
        Refusal.BACKED_OFF,
        "for 5 s more, as a Binding failed",
        "wait",
        back_off,
    ),
    "a node that kube-scheduler withholds": Case(
        [node("a"), node("full"), running("x", "full", 8), *job()],
        Refusal.PLANNED_ELSEWHERE,
        "(a) was ruled out by kube-scheduler",
        "end_pods add_nodes",
        withhold,
    ),
    "a PodGroup that does not exist": Case(
        [node("a"), *job(labels={"scheduling.x-k8s.io/pod-group": "g"})],
        Refusal.GANG_UNKNOWN,
        "PodGroup g is not there",
        "create_object",
        by_hand=adding(GroupKind("scheduling.x-k8s.io", "PodGroup"), "g", minMember=1),
    ),
    "a claim's template that does not exist": Case(
        [node("a"), *job(0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])],
        Refusal.CLAIM_UNKNOWN,
        "ResourceClaimTemplate t is not there",
        "create_object",
        by_hand=adding(TEMPLATE, "t"),
    ),
    "a mistyped queue": Case(
        [node("a"), queue("research"), *job(labels={QUEUE: "reserch"})],
        Refusal.UNKNOWN_QUEUE,
        "there is no Queue reserch",
        "use_queue",
    ),
    "no such queue, for a pod that cannot borrow": Case(
        [node("a"), queue("research"), *job(2, labels={QUEUE: "ads"}, priority=100)],
        Refusal.UNKNOWN_QUEUE,
        "there is no Queue ads",
        "use_queue+make_preemptible create_queue",
    ),
    "another namespace's queue": Case(
        [node("a"), queue("q", namespaces=["lab"]), *job(labels={QUEUE: "q"})],
        Refusal.QUEUE_CLOSED,
        "Queue q does not allow the namespace default",
        "allow_namespace",
    ),
    "more time than the queue allows": Case(
        [
            *(node("a"), queue("q", maxRuntime="2h")),
            *job(labels={QUEUE: "q"}, annotations={"berth.dev/runtime": "3h"}),
        ],
        Refusal.QUEUE_CLOSED,
        "Queue q has a maxRuntime of 2h",
        "state_less",
    ),
    "a queue with children": Case(
        [node("a"), queue("top"), queue("leaf", parent="top"), *job(labels={QUEUE: "top"})],
        Refusal.QUEUE_CLOSED,
        "Queue top has children",
        "use_queue",
    ),
    "a broken queue": Case(
        [node("a"), queue("q", parent="top"), *job(labels={QUEUE: "q"})],
        Refusal.QUEUE_CLOSED,
        "its parent top does not exist",
        "mend_queue",
        by_hand=lambda scene: scene.apply(queue("top")),
    ),
    "two limits": Case(
        [
            node("a"),
            queue("top", limit=5),
            queue("q", limit=4, parent="top"),
            running("x", "a", 3, labels={QUEUE: "q"}),
            *job(3, labels={QUEUE: "q"}),
        ],
        Refusal.OVER_LIMIT,
        "needs 3 GPUs; Queue q uses 3 of its limit of 4",
        "end_pods raise_limit+raise_limit",
    ),
    "the limit for each user": Case(
        [
            *(node("a"), queue("q", limitPerUser={"nvidia.com/gpu": 4})),
            running("x", "a", 3, labels={QUEUE: "q"}, annotations={"berth.dev/user": "ann"}),
            running("y", "a", 1, labels={QUEUE: "q"}, annotations={"berth.dev/user": "bo"}),
            *job(2, labels={QUEUE: "q"}, annotations={"berth.dev/user": "ann"}),
        ],
        Refusal.OVER_USER_LIMIT,
        "needs 2 GPUs; Queue q allows each user 4, and ann uses 3",
        "end_pods raise_user_limit",
    ),
    "a spent budget": Case(
        [node("a"), queue("q", budget={"gpuHours": 0}), *job(labels={QUEUE: "q"})],
        Refusal.BUDGET_SPENT,
        "Queue q has spent its budget of 0 GPU-hours a month, so new jobs wait until",
        "raise_budget",
        then=lambda cluster: cluster.tick(1),
    ),
    "a pause": Case(
        [node("a"), *job(annotations={"berth.dev/paused": "true"})],
        Refusal.PAUSED,
        "is paused, and keeps its place in line",
        "resume",
    ),
    "a limit on a full cluster": Case(
        [node("a"), queue("q", limit=2), running("x", "a", 8), *job(4, labels={QUEUE: "q"})],
        Refusal.OVER_LIMIT,
        "needs 4 GPUs; Queue q uses 0 of its limit of 2",
        "end_pods+raise_limit add_nodes+raise_limit",
    ),
    "the quota": Case(
        [node("a"), queue("q", 2), *job(4, labels={QUEUE: "q"}, priority=100)],
        Refusal.OVER_QUOTA,
        "needs 4 GPUs and is not preemptible, so it must stay within the quota;"
        " such pods of Queue q use 0 of its quota of 2",
        "make_preemptible raise_quota",
    ),
    "the quota, for an annotation": Case(
        [node("a"), queue("q", 2), *job(4, labels={QUEUE: "q"}, annotations=_KEEP)],
        Refusal.OVER_QUOTA,
        "of its quota of 2; its annotation karpenter.sh/do-not-disrupt forbids borrowing",
        "make_preemptible raise_quota",
    ),
    "the quota, for one member's annotation": Case(
        [
            node("a"),
            queue("q", 2),
            *job(1, 4, labels={QUEUE: "q"})[:3],
            job(1, 4, labels={QUEUE: "q"}, annotations=_KEEP)[3],
        ],
        Refusal.OVER_QUOTA,
        "a gang member's annotation karpenter.sh/do-not-disrupt forbids borrowing",
        "make_preemptible raise_quota",
        then=lambda cluster: cluster.tick(),
    ),
    "a model's limit": Case(
        [
            node("a", product=H100),
            queue("q", limits={f"nvidia.com/gpu/{H100}": "1"}),
            *job(2, labels={QUEUE: "q"}),
        ],
        Refusal.MODEL_USED_UP,
        f"needs 2 {H100} GPUs; Queue q uses 0 of its limit of 1",
        "raise_limit",
    ),
    "no agent": Case(
        [node("a", 2), *job(0, annotations=share(0.5))],
        Refusal.CANNOT_SHARE,
        "needs 0.5 of a GPU; the 1 node that could take it (a) lacks a working Berth agent",
        "run_agent add_nodes",
    ),
    "an agent that refuses sharers": Case(
        [
            node("a", 2, annotations=report(2, cannotShare="the spec is by index")),
            *job(0, annotations=share(0.5)),
        ],
        Refusal.CANNOT_SHARE,
        "needs 0.5 of a GPU; the 1 node that could take it (a) cannot share its GPUs: on a, the",
        "allow_sharing add_nodes",
    ),
    "small GPUs": Case(
        [with_agent(), *job(0, annotations=share("40Gi"))],
        Refusal.GPU_TOO_SMALL,
        "needs 40Gi of a GPU; the largest GPU has 24Gi",
        "smaller_share add_nodes",
    ),
    "no room for a share": Case(
        [with_agent(gpus=1)],
        Refusal.NO_SHARE,
        "needs 0.5 of a GPU; the best node has 0 whole GPUs free,"
        " and the emptiest shared GPU has 0.3 left",
        "end_pods smaller_share add_nodes",
        start_a_sharer,
    ),
    "a faulty GPU": Case(
        [with_agent(faulty=[1]), *job()],
        Refusal.GPU_UNSAFE,
        "a GPU that is unhealthy",
        "repair_gpus add_nodes",
    ),
    "MPS": Case(
        [node("a", labels=MPS), *job(2)],
        Refusal.ONE_REPLICA,
        "allows a pod 1 replica",
        "request_less add_nodes",
    ),
    "unknown zones": Case(
        [node("a"), *job(annotations=ALIGNED)],
        Refusal.NUMA_UNKNOWN,
        "has no known NUMA zones",
        "prefer_numa add_nodes",
    ),
    "too large for a zone": Case(
        [with_agent(gpus=4, policy="none"), *job(3, annotations=ALIGNED)],
        Refusal.NOT_ALIGNED,
        "needs 3 GPUs; the 1 node with room for it (a) has no single NUMA zone with that room",
        "prefer_numa request_less add_nodes",
    ),
    "the Topology Manager": Case(
        [with_agent(gpus=4, policy="single-numa-node"), *job(1, **guaranteed(10))],
        Refusal.NUMA_REJECTED,
        "has a Topology Manager that would reject the pod",
        "request_less add_nodes",
    ),
    "a new policy": Case(
        [node("a"), HOT, *job(labels=WATCHED)],
        Refusal.READINGS_AWAITED,
        "awaits the first readings of the policy default/p",
        "drop_policy add_nodes",
    ),
    "no reading": Case(
        [node("a"), HOT | {"spec": HOT["spec"] | {"onUnknown": "Block"}}, *job(labels=WATCHED)],
        Refusal.NO_READING,
        "(a) has no current reading, so the policy default/p blocks it",
        "drop_policy add_nodes",
        reading("heat", elsewhere=1),
    ),
    "a policy": Case(
        [node("a"), HOT, *job(labels=WATCHED)],
        Refusal.POLICY_VIOLATED,
        "violates the policy default/p: on a, heat is 91 (rule: > 80)",
        "drop_policy add_nodes",
        reading("heat", a=91),
    ),
    "a hot GPU": Case(
        [node("a"), node("b"), *job()],
        Refusal.GPU_SICK,
        "has an unhealthy GPU: on a, berth_gpu_temperature is 95",
        "cure_gpus add_nodes",
        lambda scene: scene.readings.update(
            berth_gpu_temperature={"a": 95, "b": 90}, berth_gpu_xid={}, berth_gpu_remap_failed={}
        ),
        config={"health": True},
    ),
    "no reading of use": Case(
        [lender(), *job(0, **batch(10))],
        Refusal.NO_USAGE,
        "lends nothing, as its use is not known",
        "not_batch add_nodes",
        lambda scene: scene.load.clear(),
    ),
    "pressure": Case(
        [lender(), *job(0, **batch(10))],
        Refusal.UNDER_PRESSURE,
        "lends nothing until its load has fallen",
        "not_batch add_nodes",
        lambda scene: scene.set_load(a=(95, 10)).wait(2),
    ),
    "too little is lent": Case(
        [lender(), *job(0, **batch(60))],
        Refusal.NOT_ENOUGH_LENT,
        "needs 60 batch CPUs; the 1 node that would otherwise do (a) has 50 left to lend",
        "not_batch request_less add_nodes",
        lambda scene: scene.wait(1),
    ),
    "a hot node": Case(
        [lender(), *job(0, labels={"koordinator.sh/qosClass": "LS"})],
        Refusal.NODE_HOT,
        "is too loaded for a latency-critical pod, at 70% or more",
        "not_critical add_nodes",
        lambda scene: scene.set_load(a=(70, 10)).wait(1),
    ),
    "replicas": Case(
        [lender(8, **REPLICAS)],
        Refusal.REPLICAS_MIXED,
        "might put batch work and a service on the same GPU",
        "allow_batch end_pods add_nodes",
        start_batch_work,
    ),
    "another's gate": Case(
        [node("a"), *job(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])],
        ExternalCause.SCHEDULING_GATE,
        "has the scheduling gate kueue.x-k8s.io/admission",
        "remove_gates",
    ),
    "another scheduler": Case(
        [node("a"), *job(schedulerName="bert")],
        ExternalCause.OTHER_SCHEDULER,
        "names the scheduler bert",
        "set_scheduler",
    ),
    "a plugin that Berth lacks": Case(
        [node("a"), *refused("0/2 nodes are available: 1 Insufficient cpu, 1 no licence.", job())],
        ExternalCause.KUBE_SCHEDULER,
        "kube-scheduler refuses it by a rule of its own: 1 no licence",
        "satisfy_scheduler",
        by_hand=recreate_as_new,
    ),
    "no nodes": Case(job(), ExternalCause.NO_NODES, "the cluster has 0", "add_nodes"),
}
