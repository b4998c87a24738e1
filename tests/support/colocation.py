"""A fake cluster whose nodes lend idle capacity to batch pods.

Each node has 100 cores and 100 GiB, so that amounts read as percentages.
"""

from collections import Counter, deque

import numpy as np
from msgspec.structs import replace

from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import PodObject
from app.dialects.names import THROTTLES
from app.dialects.schedulers.koordinator import QOS
from app.settings import Settings
from app.settings.core_config import colocation_config
from app.simulate.builders import pod_manifest
from extender.colocation.node_pods import placed_key
from extender.colocation.node_usage import UsagePoll
from extender.engine.metric_events import put_usage
from extender.index.node_load import can_be_throttled, expected_use
from extender.model.resources import BATCH_CPU, BATCH_MEMORY
from extender.telemetry.readings import Poll
from tests.support.builders import a_node
from tests.support.fake_cluster import FakeCluster, job

UNITS = np.array([1000, 1 << 30])
COLOCATION_ON = Settings(colocation={"enabled": True})
SHORT_INTERVALS = {
    "pollSeconds": 1,
    "averageSeconds": 2,
    "maxAgeSeconds": 5,
    "pressureSeconds": 2,
    "cooldownSeconds": 10,
}


def lending_node(name="a", gpus=0, labels=(), **details):
    labels = {"pool": "web", **dict(labels)}
    return a_node(name, gpus, cpu="100", memory="100Gi", labels=labels, **details)


def batch(name, cpu=10, memory=1, *, gpus=0, queue="", labels=(), priority=5000, **details):
    limits = {BATCH_CPU: str(cpu * 1000), BATCH_MEMORY: f"{memory}Gi"}
    details |= {"labels": {QOS: "BE", **dict(labels)}, "limits": limits, "priority": priority}
    sidecar = details.pop("sidecar", "0")
    return job(queue, name, gpus, cpu=sidecar, memory="0", settings=COLOCATION_ON, **details)


def batches(number, cpu=10, **details):
    return [batch(f"b{each}", cpu, **details) for each in range(number)]


def service(name, cpu=1, *, gpus=0, queue="", qos="LS", age=1000, **details):
    labels = {QOS: qos} if qos else {}
    return job(
        queue, name, gpus, cpu=str(cpu), labels=labels, age=age, settings=COLOCATION_ON, **details
    )


def agent(node="a", namespace="kube-system", ready="True", **details):
    """Return the cgroup agent's pod on a node."""
    manifest = pod_manifest(f"agent-{node}", 0, cpu="0", memory="0", labels={THROTTLES: "true"})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "controller": True}
    manifest["metadata"] |= {"uid": f"agent-{node}", "namespace": namespace, **details}
    manifest["metadata"]["ownerReferences"], manifest["spec"]["nodeName"] = [owner], node
    manifest["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}
    return replace(PodReader(COLOCATION_ON).read(convert(manifest, PodObject)), since=1)


class ColocationCluster(FakeCluster):
    """A fake cluster that polls usage and writes the nodes' statuses at every step."""

    def __init__(self, *objects, pool=(), colocation=(), **config):
        pools = [{"nodeSelector": {"pool": "web"}, "forecast": False, **dict(pool)}]
        own = {"enabled": True, "pools": pools, **SHORT_INTERVALS, **dict(colocation)}
        own_config = colocation_config(Settings(colocation=own, telemetry={"settleSeconds": 3}))
        super().__init__(*objects, colocation=own_config, **config)
        self.load = dict.fromkeys(self.state.index.nodes, (10, 10))
        """What each node's services use. A node that is not here has no exporter."""
        self.uses = {}
        """What batch pods use, by name, if not what they ask for."""
        self.writes, self.poll_error, self.age = [], None, 0
        self.throttles = True
        """Whether a node's CPU ceiling is kept."""

    def tick(self, seconds=0):
        self.now += seconds
        if seconds:
            put_usage(self.state, self.usage(), self.now, self.now)
        super().tick()
        for batch_resources in self.state.batch_resources.due(self.now, 100):
            self.write(batch_resources)

    def usage(self):
        if self.poll_error:
            return UsagePoll([Poll(error=self.poll_error)] * 2)
        totals, pods = {name: np.array(own) * UNITS for name, own in self.load.items()}, {}
        for name, total in totals.items():
            uses = {
                self._key_of(pod): np.array(own) * UNITS
                if (own := self.uses.get(pod.name))
                else expected_use(pod.shape)
                for pod in self.pods.values()
                if pod.node == name and pod.shape.qos.batch
            }
            free = {self._key_of(p) for p in self.pods.values() if not can_be_throttled(p.shape)}
            others = sum(each[0] for key, each in uses.items() if key in free)
            wanted = sum(each[0] for each in uses.values()) - others
            share = self._share_left(name, total[0] + others, wanted)
            uses = {key: use * (1 if key in free else share, 1) for key, use in uses.items()}
            pods, totals[name] = pods | uses, total + sum(uses.values())
        ages = [self.age] * len(totals)
        polls = [Poll(list(totals), [each[at] for each in totals.values()], ages) for at in (0, 1)]
        return UsagePoll(polls, [{key: each[at] for key, each in pods.items()} for at in (0, 1)])

    def _share_left(self, name, services, wanted):
        node = self.state.index.nodes.get(name)
        if not (self.throttles and node and node.cpu_ceiling and wanted):
            return 1
        return min(max(node.cpu_ceiling - services, node.cpu_ceiling * 0.04) / wanted, 1)

    @staticmethod
    def _key_of(pod):
        """As with metrics-server, a pod's series does not name its node."""
        return pod.key

    def write(self, batch_resources):
        node, names = self.state.index.nodes[batch_resources.node], (BATCH_CPU, BATCH_MEMORY)
        kept = {key: amount for key, amount in node.allocatable.items() if key not in names}
        lent = dict(zip(names, batch_resources.amounts or (), strict=False))
        self.writes.append(batch_resources)
        self.state.batch_resources.written(batch_resources, self.now, succeeded=True)
        self.add(
            replace(
                node,
                allocatable=kept | lent,
                lending_reason=batch_resources.reason,
                cpu_ceiling=batch_resources.cpu_ceiling,
            )
        )

    def set_load(self, **load):
        self.load |= load
        return self

    def lent(self, name="a"):
        """Return the node's lending reason, then the cores and GiB that it lends, if any."""
        node = self.state.index.nodes[name]
        amounts = (node.allocatable.get(each) for each in (BATCH_CPU, BATCH_MEMORY))
        pairs = zip(amounts, UNITS, strict=True)
        return node.lending_reason.label, *(round(n / unit) for n, unit in pairs if n is not None)

    def refusals(self, pod):
        return {each.node: each.refusal for each in self.explain(pod).nodes}


class LaggingMetricsCluster(ColocationCluster):
    """A cluster polled as by Prometheus: CPU is an average, and a pod's memory outlives it."""

    _key_of = staticmethod(placed_key)

    def __init__(self, *objects, **config):
        super().__init__(*objects, colocation={"averageSeconds": 12}, **config)
        self._past = deque(maxlen=12)

    def usage(self):
        self._past.append(now := super().usage())
        nodes, cpu, memory = Counter(), Counter(), {}
        for each in self._past:
            nodes.update(dict(zip(*each.nodes[0][:2], strict=True)))
            cpu.update(each.pods[0])
            memory |= each.pods[1]
        means = [nodes[name] / len(self._past) for name in now.nodes[0].nodes]
        cpu = {key: total / len(self._past) for key, total in cpu.items()}
        return UsagePoll([now.nodes[0]._replace(values=means), now.nodes[1]], [cpu, memory])
