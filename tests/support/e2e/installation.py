"""Berth and kube-scheduler in the lab, and what a test does to the cluster and asks of it."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from app.lab.control_plane.api_client import collection_of, why_unscheduled
from app.lab.control_plane.processes import LOOPBACK, reserve_port
from app.lab.control_plane.proxy import Proxy
from app.lab.control_plane.replicas import LEASE
from app.lab.fake_nodes.kubelets import ALLOCATED
from tests.support.e2e.chart import ChartRbac, file_of, flags_of, rendered, token_of
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import write_certificate


def total_in(text, name, labels):
    """Return the sum of a metric's series that have those labels, from the text of a scrape."""
    # Tests poll for metrics, and parsing every line would take most of their time.
    lines = "".join(line for line in text.splitlines(keepends=True) if line.startswith(name))
    samples = (each for family in text_string_to_metric_families(lines) for each in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def metric_at(url, name, **labels):
    return total_in(httpx.get(f"{url}/metrics", trust_env=False, verify=False).text, name, labels)


class LabInstallation:
    """One Berth with its kube-scheduler. `cleanup` ends all that it starts and creates."""

    def __init__(self, lab, cleanup):
        self.lab = lab
        self.cluster = lab.cluster
        self.cleanup = self._lasting_cleanup = cleanup
        self.port = reserve_port(cleanup)
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.http = cleanup.enter_context(httpx.Client(base_url=self.url, trust_env=False))
        self.token_file = lab.folder / f"token-{self.port}"
        self.berth = self.scheduler = self.kubeconfig = self.chart = self._proxy = None
        self._settings, self._flags, self._elects = {}, [], False
        self.webhook_port, self.status_port = reserve_port(cleanup), reserve_port(cleanup)
        self.certificates = lab.folder / f"tls-{self.port}"

    def start(self, *nodes, config=None, webhook=False, flags=(), values=(), **settings):
        """Run both as the chart would, unless kube-scheduler's `config` is given.

        Nodes come first, so that Berth and kube-scheduler both know them when ready.
        """
        authority = write_certificate(self.certificates).decode() if webhook else ""
        self.cluster.create_all(nodes)
        if config:
            hook = [f"--webhook-port={self.webhook_port}", f"--webhook-certs={self.certificates}"]
            self._settings, self._flags = settings, [*flags, *(hook if webhook else ())]
            self.start_berth()
            return self.start_scheduler(config)
        own = {"enabled": webhook, "port": self.webhook_port, "secret": "own"}
        urls = [flag.partition("=")[2] for flag in flags if "--prometheus-url" in flag]
        given = {"webhook": own | {"caBundle": authority}, "prometheus.url": "".join(urls)}
        account = self.install_chart(given | dict(values), flags, **settings)
        self.start_berth()
        self.cleanup.callback(self.cluster.http.delete, LEASE)
        self.start_scheduler(file_of(self.chart, "scheduler.yaml"), account, elect=True)
        self._elects = True
        return self.until_it_leads()

    def install_chart(self, values, flags=(), **settings):
        """Give Berth the chart's rights, settings and flags. Return its account's kubeconfig."""
        ports = {"port": self.port, "status.port": self.status_port}
        settings = {"shareRuntimeClass": ""} | settings
        self.chart = rendered({"agent.enabled": False, "config": settings} | ports | values)
        ChartRbac(self.lab).grant(self.chart)
        self._settings = file_of(self.chart, "berth.yaml")
        self._flags = [*flags_of(self.chart, self.certificates), *flags]
        if self._proxy:
            self._proxy.upstream = ChartRbac(self.lab).client
        account = self.kubeconfig_of("berth")
        self.kubeconfig = self.kubeconfig or account
        return account

    def start_berth(self):
        settings = {"logLevel": "debug", **self._settings}
        self.berth = self.lab.start_berth(self.port, settings, self.kubeconfig, self._flags)
        self.cleanup.callback(self.stop_berth, self.berth)
        if self._elects:
            self.until_it_leads()

    def restart_berth(self):
        """Start Berth again, to run for as long as the installation does."""
        own, self.cleanup = self.cleanup, self._lasting_cleanup
        self.start_berth()
        self.cleanup = own

    def until_it_leads(self):
        wait_for(lambda: self.metric("berth_leader"), "Berth to lead")

    def start_scheduler(self, *arguments, **options):
        self.scheduler = self.lab.start_scheduler(*arguments, **options)
        self.cleanup.callback(self.scheduler.kill)

    def behind_proxy(self):
        """Make Berth, and only Berth, reach the API server through a proxy."""
        proxy = self._proxy = Proxy(self.cluster.http)
        self.cleanup.callback(proxy.close)
        self.token_file.write_text(f"{proxy.token}\n")
        user = {"tokenFile": str(self.token_file)}
        self.kubeconfig = self.lab.write_kubeconfig(f"proxy-{self.port}", user, proxy.url)
        return proxy

    def kubeconfig_of(self, account):
        user = {"token": token_of(self.cluster, account)}
        return self.lab.write_kubeconfig(f"{account}-{self.port}", user)

    def create(self, *items):
        for item in items:
            self.cluster.create(item)

    def create_temporary(self, *items):
        """Create objects of any kind, and delete them after the test. `create` is for pods."""
        created = []
        for item in items:
            created.append(self.cluster.create(item))
            if item["kind"] != "Pod":
                path = f"{collection_of(item)}/{item['metadata']['name']}"
                query = {"propagationPolicy": "Background"}
                self.cleanup.callback(self.cluster.http.delete, path, params=query)
        return created

    def add_nodes(self, *nodes):
        """Add nodes while Berth runs, and wait until it has them."""
        self.cluster.create_all(nodes)
        count = len(self.cluster.call("GET", "/api/v1/nodes")["items"])
        wait_for(lambda: self.metric("berth_objects", kind="node") == count, f"{count} nodes")

    def until_empty(self):
        """Wait until no pod or node is left. A controller may create a pod after its owner went."""

        def is_empty():
            self.cluster.remove_all_pods()
            return not (self.cluster.pods() or self.metric("berth_objects"))

        wait_for(is_empty, "the cluster to be empty")

    def delete(self, name, **query):
        self.cluster.call("DELETE", f"/api/v1/namespaces/default/pods/{name}", None, **query)

    def patch(self, name, patch):
        self.cluster.call("PATCH", f"/api/v1/namespaces/default/pods/{name}", patch)

    def bound(self):
        """Return the node of each bound pod, by the pod's name."""
        pods = self.cluster.pods().items()
        return {name: pod["spec"]["nodeName"] for name, pod in pods if "nodeName" in pod["spec"]}

    def running(self, *names):
        """Wait for the pods to run, and return each one's node and the GPUs it really got."""

        def all_running():
            pods = self.cluster.pods()
            chosen = [pods[name] for name in names]
            return chosen if all(pod["status"]["phase"] == "Running" for pod in chosen) else None

        pods = wait_for(all_running, f"{names} to run")
        return [
            (pod["spec"]["nodeName"], pod["metadata"]["annotations"].get(ALLOCATED, ""))
            for pod in pods
        ]

    def refused(self, name, text):
        """Wait until the pod's own status gives that reason."""
        wait_for(lambda: text in why_unscheduled(self.cluster.pods()[name]), f"{name}: {text}")

    def until_explained(self, name, text):
        def summary():
            return self.http.get(f"/explain/default/{name}").json().get("summary", "")

        wait_for(lambda: text in summary(), f"/explain to say {text!r} of {name}")

    def event(self, name, reason):
        """Wait for an Event with that reason on the object, and return the latest message."""

        def latest():
            selector = f"involvedObject.name={name},reason={reason}"
            return self.cluster.call("GET", "/api/v1/events", fieldSelector=selector)["items"]

        return wait_for(latest, f"an Event {reason} on {name}")[-1]["message"]

    def metric(self, name, **labels):
        return total_in(self.http.get("/metrics").text, name, labels)

    def until_readiness(self, ready):
        wait_for(lambda: self.http.get("/readyz").is_success == ready, f"/readyz to be {ready}")

    @staticmethod
    def stop_berth(berth):
        """Kill Berth, and fail the test if it has logged an error."""
        berth.kill()
        log = berth.log.read_text()
        print(log[-8000:])
        assert '"level": "error"' not in log


def empty_cluster_on_exit(cleanup, cluster):
    cleanup.callback(cluster.call, "DELETE", "/api/v1/namespaces/default/events")
    cleanup.callback(cluster.call, "DELETE", "/api/v1/nodes")
    cleanup.callback(cluster.remove_all_pods, "kube-system")
    cleanup.callback(cluster.remove_all_pods)
