"""A node of 64 cores with the real cgroup agent, on a tree whose counters follow its quotas."""

import threading
import time
from contextlib import ExitStack

import pytest

from app.dialects.names import THROTTLES
from app.lab.fake_nodes.usage_exporter import LOAD, UsageExporter
from app.metrics_sources.usage_queries import node_queries
from app.settings.colocation import ColocationSettings
from app.simulate.builders import pod_manifest
from tests.support.cgroups import SimulatedKernel, add_cgroup, add_root, quota_of
from tests.support.e2e.waiting import wait_for
from tests.support.forks import ForkedBerth


class NodeWithAgent(ExitStack):
    """What runs on the node. Prometheus sees its batch pods use what their quotas allow."""

    def __init__(self, install, monitoring, name, folder):
        super().__init__()
        self._install, self._monitoring, self._name, self._folder = (
            install,
            monitoring,
            name,
            folder,
        )
        self._kernel, self._cgroups = SimulatedKernel(folder / "cgroup"), {}
        self._closed = threading.Event()
        add_root(self._kernel.root)
        kernel, cgroups = self._kernel, self._cgroups

        class Exporter(UsageExporter):
            def cores_of(self, uid, requested):
                if uid not in cgroups:
                    cgroups[uid] = add_cgroup(kernel.root, uid)
                    kernel.wants[cgroups[uid]] = requested
                return min(requested, quota_of(cgroups[uid]))

        self.enter_context(monitoring.metering(install.cluster, Exporter))
        (thread := threading.Thread(target=self._count)).start()
        self.callback(thread.join)
        self.callback(self._closed.set)

    def start_agent(self):
        """Run the agent with its own rights, and create its pod once the probe would pass."""
        ready = self._folder / "ready"
        options = {
            "cgroup-root": self._kernel.root,
            "ready-file": ready,
            "node": self._name,
            "kubeconfig": self._install.kubeconfig_of("berth-cgroups"),
            "interval": 0.4,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        self._agent = ForkedBerth(["agent", "--no-devices", *flags], self._folder / "agent.log")
        self.callback(self._agent.kill)
        self._agent.wait_until(ready.exists, "to be ready")
        details = {"cpu": "0", "memory": "0", "nodeName": self._name, "labels": {THROTTLES: "true"}}
        pod = pod_manifest("cgroup-agent", 0, **details)
        pod["metadata"]["namespace"] = "kube-system"
        self._install.create_temporary(pod)

    def stop_agent(self):
        self._agent.stop()

    def set_load(self, percent):
        self._kernel.services = 64 * percent / 100
        patch = {"metadata": {"annotations": {LOAD: f"{percent},20"}}}
        self._install.cluster.call("PATCH", f"/api/v1/nodes/{self._name}", patch)

    def until_quotas(self, *cores):
        def quotas():
            pods = self._install.cluster.pods().values()
            running = {self._cgroups.get(pod["metadata"]["uid"]) for pod in pods} - {None}
            self._kernel.wants = {each: self._kernel.wants[each] for each in running}
            return list(map(quota_of, running))

        wait_for(lambda: quotas() == pytest.approx(cores, rel=0.1), f"quotas of {cores}")

    def percent_in_use(self):
        query = node_queries(ColocationSettings(averageSeconds=4))[0].values
        found = {each["metric"]["instance"]: each for each in self._monitoring.query(query)}
        return float(found[f"{self._name}:9100"]["value"][1]) / 64 * 100

    def _count(self):
        counted_at = time.monotonic()
        while not self._closed.wait(0.01):
            now = time.monotonic()
            self._kernel.run_for(now - counted_at)
            counted_at = now
