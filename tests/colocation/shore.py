"""A town whose nodes lend. They have 100 cores and 100 GiB, so that amounts are percentages."""

from collections import Counter, deque

import numpy as np
from msgspec.structs import replace

from app.dialects.koordinator import QOS
from app.dialects.lending import terms_in
from app.settings import Settings
from extender.engine.lending import put_usage
from extender.index.load import footprint
from extender.model.resources import BATCH_CPU, BATCH_MEMORY
from extender.signals.gauges import Usage
from extender.signals.occupants import placed_key
from extender.signals.readings import Poll
from tests.builders import a_node
from tests.queues.town import Town, job

UNITS = np.array([1000, 1 << 30])
ON = Settings(colocation={"enabled": True})
QUICK = {
    "pollSeconds": 1,
    "averageSeconds": 2,
    "maxAgeSeconds": 5,
    "pressureSeconds": 2,
    "cooldownSeconds": 10,
}


def lender(name="a", gpus=0, labels=(), **details):
    labels = {"pool": "web", **dict(labels)}
    return a_node(name, gpus, cpu="100", memory="100Gi", labels=labels, **details)


def batch(name, cpu=10, memory=1, *, gpus=0, queue="", labels=(), priority=5000, **details):
    limits = {BATCH_CPU: str(cpu * 1000), BATCH_MEMORY: f"{memory}Gi"}
    details |= {"labels": {QOS: "BE", **dict(labels)}, "limits": limits, "priority": priority}
    return job(queue, name, gpus, cpu="0", memory="0", settings=ON, **details)


def batches(number, cpu=10, **details):
    return [batch(f"b{each}", cpu, **details) for each in range(number)]


def service(name, cpu=1, *, gpus=0, queue="", qos="LS", age=1000, **details):
    labels = {QOS: qos} if qos else {}
    return job(queue, name, gpus, cpu=str(cpu), labels=labels, age=age, settings=ON, **details)


class Shore(Town):
    """Every second there is a poll, and the nodes' statuses are written."""

    def __init__(self, *objects, pool=(), colocation=(), **config):
        pools = [{"nodeSelector": {"pool": "web"}, "forecast": False, **dict(pool)}]
        own = {"enabled": True, "pools": pools, **QUICK, **dict(colocation)}
        terms = terms_in(Settings(colocation=own, telemetry={"settleSeconds": 3}))
        super().__init__(*objects, colocation=terms, **config)
        self.load = dict.fromkeys(self.engine.index.nodes, (10, 10))
        """What each node's services use. A node that is not here has no exporter."""
        self.uses = {}
        """What batch pods use, by name, if not what they ask for."""
        self.writes, self.trouble, self.age = [], None, 0

    def tick(self, seconds=0):
        self.now += seconds
        if seconds:
            put_usage(self.engine, self.usage(), self.now, self.now)
        super().tick()
        for loan in self.engine.loans.due(self.now, 100):
            self.write(loan)

    def usage(self):
        if self.trouble:
            return Usage([Poll(trouble=self.trouble)] * 2)
        totals, pods = {name: np.array(own) * UNITS for name, own in self.load.items()}, {}
        for pod in self.pods.values():
            if pod.node in totals and pod.demand.qos.batch:
                own = self.uses.get(pod.name)
                use = np.array(own) * UNITS if own else footprint(pod.demand)
                pods[self._key_of(pod)], totals[pod.node] = use, totals[pod.node] + use
        ages = [self.age] * len(totals)
        polls = [Poll(list(totals), [each[at] for each in totals.values()], ages) for at in (0, 1)]
        return Usage(polls, [{key: each[at] for key, each in pods.items()} for at in (0, 1)])

    @staticmethod
    def _key_of(pod):
        """As with metrics-server, a pod's series does not name its node."""
        return pod.key

    def write(self, loan):
        node, names = self.engine.index.nodes[loan.node], (BATCH_CPU, BATCH_MEMORY)
        kept = {key: amount for key, amount in node.allocatable.items() if key not in names}
        lent = dict(zip(names, loan.amounts or (), strict=False))
        self.writes.append(loan)
        self.engine.loans.written(loan, self.now, succeeded=True)
        self.add(replace(node, allocatable=kept | lent, footing=loan.footing))

    def carry(self, **load):
        self.load |= load
        return self

    def lent(self, name="a"):
        node = self.engine.index.nodes[name]
        amounts = (node.allocatable.get(each) for each in (BATCH_CPU, BATCH_MEMORY))
        pairs = zip(amounts, UNITS, strict=True)
        return node.footing.label, *(round(n / unit) for n, unit in pairs if n is not None)

    def refusals(self, pod):
        return {each.node: each.refusal for each in self.explain(pod).nodes}


class Lagging(Shore):
    """Its polls are as Prometheus's: CPU is an average, and a pod's memory outlives the pod."""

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
        return Usage([now.nodes[0]._replace(values=means), now.nodes[1]], [cpu, memory])
