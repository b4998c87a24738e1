"""A fake cluster made of manifests, which applies a suggestion as a user would: by editing them."""

import json
from copy import deepcopy
from itertools import count, product

from msgspec.structs import replace

from app.dialects.core.conditions import read_scheduler_message
from app.dialects.core.nodes import NodeExtras, read_node
from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, PodObject, StatusObject
from app.dialects.dra.inventory import TYPES
from app.dialects.gpus.dcgm import health_policy
from app.dialects.queues import BERTH, read_queue, resource_name
from app.dialects.reservations import read_reservation
from app.dialects.workloads.catalog import GroupKind, Workload, type_of
from app.dialects.workloads.resource_claims import DEVICE_CLASS
from app.lab.builders import HOST, bound_claim, volume_manifest
from app.settings.telemetry import TelemetrySettings
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support import dra
from tests.support.builders import report, storage
from tests.support.colocation import COLOCATION_ON, ColocationCluster
from tests.support.fake_cluster import START
from tests.support.telemetry import TelemetryHarness, read

GPU, QUEUE = "nvidia.com/gpu", "berth.dev/queue"
_NUMBERS = count()


def job(gpus=1, size=0, **details):
    """The pods that wait. With a `size`, they are a gang."""
    gang = ("job", size) if size else None
    return [pod_manifest(f"job-{n}", gpus, gang=gang, **details) for n in range(size or 1)]


def running(name, node, gpus=1, **details):
    return pod_manifest(name, gpus, nodeName=node, **details)


def with_agent(name="a", gpus=2, **reported):
    return node_manifest(name, gpus, annotations=report(gpus, **reported))


class ManifestCluster(TelemetryHarness, ColocationCluster):
    """A fake cluster with telemetry and co-location. Nodes with the label `pool: web` lend."""

    def __init__(self, *manifests, health=False, **config):
        super().__init__(**config)
        self.manifests, self.uids, self.readings = {}, {}, {}
        self.reader = PodReader(COLOCATION_ON)
        if health:
            self.add(health_policy(TelemetrySettings(gpuHealth={"clearSeconds": 0})))
        self.apply(*manifests)

    def apply(self, *manifests):
        """Create or replace objects. A pod that exists is deleted and created again."""
        extras = NodeExtras(dra=self.reader.grouper.devices)
        for each in map(deepcopy, manifests):
            kind, name = each["kind"], each["metadata"]["name"]
            self.manifests[kind, name] = each
            if kind == "Node":
                self.add(read_node(convert(each, NodeObject), "", extras))
                self.load.setdefault(name, (10, 10))
            elif kind == "Queue":
                self.add(read_queue(BERTH, convert(each, StatusObject)))
            elif kind == "Reservation":
                self.add(read_reservation(convert(each, StatusObject)))
            elif kind == "TASPolicy":
                self.add(read(each))
            elif kind == "Pod":
                self._create(each)
            elif each["apiVersion"] == dra.API:
                self._put_dra(each)
            else:
                self.add(*storage(each))

    def bind(self, pod, node=None):
        """Like kube-scheduler, first allocate the pod's claims."""
        node_info = self.state.index.node_infos[node or self.holds[pod.uid]]
        for key, devices in node_info.assignment.claims.predicted.get(pod.uid, {}).items():
            names = (node_info.node.dra.names[each.position].device for each in devices)
            status = dra.allocated(*names, node=node_info.node.name, to=[pod.name])
            self.apply(self.manifests["ResourceClaim", key.partition("/")[2]] | {"status": status})
        super().bind(pod, node)

    def _put_dra(self, manifest):
        kind, grouper = GroupKind.of(dra.API, manifest["kind"]), self.reader.grouper
        source, devices = convert(manifest, type_of(kind)), grouper.devices
        source.metadata.namespace = "default"
        put = {"ResourceSlice": devices.put_slice, "ResourceClaim": devices.put_claim}
        change = put.get(kind.name, devices.put_class)(source)
        grouper.catalog.put(Workload.read(kind, source))
        grouper.catalog.listed |= {kind, DEVICE_CLASS}
        self.apply(*filter(None, (self.manifests.get(("Node", name)) for name in change.nodes)))
        if TYPES in change.topics:
            self.edit_job(lambda pod: None)

    def remove(self, name):
        del self.manifests["Pod", name]
        self.delete(self.uids.pop(name))
        for (kind, _), each in list(self.manifests.items()):
            if (
                kind == "ResourceClaim"
                and each["status"].get("reservedFor", [{}])[0].get("name") == name
            ):
                self.apply(each | {"status": {}})

    def pod(self, name="job-0"):
        return self.pods[self.uids[name]]

    def tick(self, seconds=0):
        for metric, by_node in self.readings.items():
            self.poll(metric, **by_node)
        super().tick(seconds)

    def has_started(self):
        return all(pod.node for pod in map(self.pod, self._members()))

    def apply_suggestion(self, change):
        if edit := _POD_EDITS.get(change.action):
            self.edit_job(lambda pod: edit(pod, change))
        elif edit := _NODE_EDITS.get(change.action):
            for node in (self.manifests["Node", name] for name in change.targets):
                edit(node)
                self.apply(node)
        else:
            getattr(self, f"_do_{change.action}")(change)

    def edit_job(self, edit):
        pods = [self.manifests["Pod", name] for name in self._members()]
        for pod in pods:
            self.remove(pod["metadata"]["name"])
            edit(pod)
        self.apply(*pods)

    def _schedule(self, pod):
        """Like kube-scheduler, try no node for a pod whose claim is missing or being deleted."""
        claims = map(self.state.index.storage.claim_of, pod.volume_claims)
        if all(claim and not claim.defect for claim in claims):
            super()._schedule(pod)

    def _members(self):
        return [name for name in self.uids if name.startswith("job-")]

    def _create(self, manifest):
        name, number = manifest["metadata"]["name"], next(_NUMBERS)
        self.delete(*[self.uids[name]] if name in self.uids else [])
        source = convert(manifest, PodObject)
        source.metadata.uid = self.uids[name] = f"{name}.{number}"
        self.add(replace(self.reader.read(source), created=number, since=START - 100))
        if pending := self.state.store.pending.get(self.uids[name]):
            pending.scheduler_message = read_scheduler_message(source)

    def _do_wait(self, change):
        self.run(6)

    def _do_end_pods(self, change):
        for key in change.targets:
            self.remove(key.partition("/")[2])

    def _do_fewer_pods(self, change):
        for name in self._members()[int(change.value) :]:
            self.remove(name)
        self.edit_job(lambda pod: _annotate(pod, {"berth.dev/gang-size": change.value}))

    def _do_create_pods(self, change):
        for number in range(int(change.value)):
            pod = deepcopy(self.manifests["Pod", "job-0"])
            pod["metadata"]["name"] = f"job-new-{number}"
            self.apply(pod)

    def _do_create_claim(self, change):
        for key in change.targets:
            self.apply(*bound_claim(key.partition("/")[2]))

    _do_bind_claim = _do_replace_claim = _do_create_claim

    def _do_create_volume(self, change):
        for node, _ in product(change.targets, self._members()):
            name = f"new-{next(_NUMBERS)}"
            self.apply(volume_manifest(name, change.value, within=(HOST, node), size="1Ti"))

    def _do_cure_gpus(self, change):
        self.readings["berth_gpu_temperature"] |= dict.fromkeys(change.targets, 40)

    def _do_raise_limit(self, change, field="limit"):
        queue = self.manifests["Queue", change.targets[0]]
        queue["spec"].setdefault(field, {})[resource_name(change.targets[1])] = change.value
        self.apply(queue)

    def _do_raise_quota(self, change):
        self._do_raise_limit(change, "quota")

    def _do_raise_user_limit(self, change):
        self._do_raise_limit(change, "limitPerUser")

    def _do_raise_budget(self, change):
        for queue in (self.manifests["Queue", name] for name in change.targets):
            queue["spec"]["budget"]["gpuHours"] += 100
            self.apply(queue)

    def _do_create_queue(self, change):
        self.apply(queue_manifest(change.targets[0], float(change.value)))

    def _do_state_less(self, change):
        self.edit_job(lambda pod: _annotate(pod, {"berth.dev/runtime": change.value}))

    def _do_allow_namespace(self, change):
        for queue in (self.manifests["Queue", name] for name in change.targets):
            queue["spec"]["namespaces"].append(change.value)
            self.apply(queue)


def _annotate(pod, annotations):
    pod["metadata"]["annotations"] |= annotations


def _make_preemptible(pod, change):
    pod["metadata"]["annotations"].pop(change.value, None)
    if "berth.dev/preemptible" in change.text:
        _label(pod, {"berth.dev/preemptible": "true"})


def _label(pod, labels):
    pod["metadata"]["labels"] |= labels


def _main(pod):
    return pod["spec"]["containers"][0]


def _request_less(pod, change):
    name = resource_name(change.targets[0])
    for amounts in _main(pod)["resources"].values():
        amounts |= {name: change.value} if name in amounts else {}


def _not_batch(pod, _):
    asked = _main(pod)["resources"]["limits"]
    cpu, memory = (asked.pop(f"kubernetes.io/batch-{each}") for each in ("cpu", "memory"))
    _main(pod)["resources"]["requests"] = {"cpu": f"{cpu}m", "memory": memory}
    del pod["metadata"]["labels"]["koordinator.sh/qosClass"]


def _tolerate(pod, change):
    for pair, effect in (each.split(":") for each in change.targets):
        key, _, value = pair.partition("=")
        pod["spec"].setdefault("tolerations", []).append(
            {"key": key, "value": value, "effect": effect}
        )


def _prefer_topology(pod, change):
    del pod["metadata"]["annotations"]["berth.dev/topology-required"]
    _annotate(pod, {"berth.dev/topology-preferred": change.targets[0]})


def _smaller_share(pod, change):
    _annotate(pod, {"gpu-memory" if change.value.endswith("i") else "gpu-fraction": change.value})


_POD_EDITS = {
    "prefer_nvlink": lambda pod, _: _annotate(pod, {"berth.dev/nvlink": "preferred"}),
    "prefer_numa": lambda pod, _: _annotate(pod, {"berth.dev/numa": "preferred"}),
    "prefer_topology": _prefer_topology,
    "drop_anti_affinity": lambda pod, _: pod["spec"].get("affinity", {}).pop("podAntiAffinity", 0),
    "drop_pod_affinity": lambda pod, _: pod["spec"].get("affinity", {}).pop("podAffinity", 0),
    "drop_spread": lambda pod, _: pod["spec"].pop("topologySpreadConstraints"),
    "drop_node_affinity": lambda pod, _: pod["spec"]["affinity"].pop("nodeAffinity"),
    "drop_host_port": lambda pod, _: _main(pod).pop("ports"),
    "drop_selector": lambda pod, change: pod["spec"]["nodeSelector"].pop(change.targets[0]),
    "drop_policy": lambda pod, _: pod["metadata"]["labels"].pop("telemetry-policy"),
    "tolerate": _tolerate,
    "not_critical": lambda pod, _: pod["metadata"]["labels"].pop("koordinator.sh/qosClass"),
    "not_batch": _not_batch,
    "allow_batch": lambda pod, _: _annotate(pod, {"berth.dev/allow-batch": "true"}),
    "request_less": _request_less,
    "smaller_share": _smaller_share,
    "make_preemptible": _make_preemptible,
    "use_queue": lambda pod, change: _label(pod, {QUEUE: change.targets[0]}),
    "resume": lambda pod, _: pod["metadata"]["annotations"].pop("berth.dev/paused"),
    "remove_gates": lambda pod, _: pod["spec"].pop("schedulingGates"),
    "set_scheduler": lambda pod, change: pod["spec"].update(schedulerName=change.value),
}


def _report_healthy_gpus(node):
    annotations, gpus = node["metadata"]["annotations"], int(node["status"]["capacity"][GPU])
    before = json.loads(annotations.get("berth.dev/devices", "{}"))
    annotations |= report(gpus, pods=before.get("pods"))


_NODE_EDITS = {
    "uncordon": lambda node: node.update(spec={}),
    "make_ready": lambda node: node.update(spec={}),
    "run_agent": _report_healthy_gpus,
    "allow_sharing": _report_healthy_gpus,
    "repair_gpus": _report_healthy_gpus,
}
