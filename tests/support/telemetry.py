"""Telemetry policies, and an engine harness whose readings the test supplies."""

from msgspec.structs import replace

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import StatusObject
from app.dialects.schedulers.tas import read_policy
from app.settings.telemetry import TelemetrySettings
from app.simulate.builders import policy_manifest
from extender.engine.metric_events import put_policy, put_poll
from extender.model.telemetry import TelemetryPolicy
from extender.telemetry.readings import Poll
from extender.telemetry.status import policy_status
from tests.support.builders import a_node, a_pod
from tests.support.engine import EngineHarness

PERMISSIVE_SETTINGS = TelemetrySettings(
    trustedNamespaces=["ops", "infra"],
    allowedMetrics=["*"],
    signals={"relative": {"combine": [{"metricname": "x"}]}},
)


def rule(metric, sign, target=0, **more):
    operator = {"<": "LessThan", ">": "GreaterThan", "=": "Equals"}[sign]
    return {"metricname": metric, "operator": operator, "target": target, **more}


def all_of(*rules):
    return {"logicalOperator": "allOf", "rules": list(rules)}


def evicting(*rules, **more):
    return {"evict": True, "rules": [{"holdTime": "0"} | each for each in rules], **more}


def read(manifest, settings=PERMISSIVE_SETTINGS):
    return read_policy(convert(manifest, StatusObject), settings)


def a_policy(name="p", namespace="default", created="", **given):
    policy = read(policy_manifest(name, namespace, **given))
    assert not policy.error
    return replace(policy, created=created)


def policy_pod(name="pod", gpus=1, *, policy="default/p", **details):
    pod = a_pod(name, gpus, labels={"telemetry-policy": "p", "app": name[0]}, **details)
    shape = replace(pod.shape, policy=policy)
    return replace(pod, namespace=policy.partition("/")[0], shape=shape)


def nodes(names="abc", **details):
    return [a_node(name, **details) for name in names]


class TelemetryHarness(EngineHarness):
    def add(self, *objects):
        for each in objects:
            if isinstance(each, TelemetryPolicy):
                put_policy(self.state, each)
            else:
                super().add(each)

    def poll(self, metric="heat", /, *, age=0, error=None, **by_node):
        """Give the engine one poll of a metric. A list of values stands for several series."""
        series = [
            (node, value)
            for node, given in by_node.items()
            for value in (given if isinstance(given, list) else [given])
        ]
        names, values = zip(*series, strict=True) if series else ((), ())
        poll = Poll(names, values, [age] * len(names), error)
        put_poll(self.state, metric, poll, self.now, self.now)

    def refused(self, pod=None):
        verdicts = self.explain(pod or policy_pod()).nodes
        return {each.node: each.refusal for each in verdicts if each.refusal}

    def blocked(self, pod=None):
        """Return the names of the nodes that refuse the pod, joined, such as "ac"."""
        return "".join(sorted(self.refused(pod)))

    def summary(self, key="default/p"):
        telemetry = self.state.telemetry
        return policy_status(telemetry, self.state.index, telemetry.policy_states[key], self.now)

    def labels(self, key="ops/p"):
        columns = self.state.telemetry.policy_states[key].labels.items()
        found = {
            name: {k.rpartition("/")[2]: v for k, c in columns if (v := c.values[node_info.row])}
            for name, node_info in self.state.index.node_infos.items()
        }
        return {name: labels for name, labels in found.items() if labels}
