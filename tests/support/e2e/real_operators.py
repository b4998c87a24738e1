"""Other projects' real controllers in the lab. docs/design/development.md describes their folder.

Each gets the lab's kubeconfig and no other environment. Its webhook listens on loopback, and its
metrics and probes are off.
"""

import base64
import os
from ipaddress import ip_address
from pathlib import Path

import pytest
import yaml

from app.lab.control_plane.processes import LOOPBACK, Process, reserve_port
from tests.support.e2e.operators import install_crd
from tests.support.e2e.webhook import write_certificate

VARIABLE = "BERTH_OPERATORS"
FOLDER = Path(os.environ[VARIABLE]).resolve() if os.environ.get(VARIABLE) else None

_OFF = "0"
_NO_LISTENERS = [f"--metrics-bind-address={_OFF}", f"--health-probe-bind-address={_OFF}"]
_KUEUE_SECRET = {"name": "kueue-webhook-server-cert", "namespace": "kube-system"}
_KUEUE_KINDS = ["batch/job", "jobset.x-k8s.io/jobset", "leaderworkerset.x-k8s.io/leaderworkerset"]
_NEEDS = {"trainer": ["jobset"], "kueue": ["jobset", "lws"], "training-operator": ["volcano"]}


def objects_in(path):
    return list(filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)))


class RealOperators:
    """The operators of one lab. Each starts when a test first needs it, and ends with `cleanup`."""

    def __init__(self, lab, cleanup):
        self._lab, self._cleanup = lab, cleanup
        self._processes = {}

    def need(self, *names):
        for name in names:
            if not (FOLDER / name / "manager").exists():
                pytest.skip(f"${VARIABLE} has no {name}/manager")
            self.need(*_NEEDS.get(name, ()))
            if name not in self._processes:
                self._start(name)
            self._processes[name].check()

    def _start(self, name):
        home, port = self._lab.folder / name, reserve_port(self._cleanup)
        # The folder in which controller-runtime looks by default, under $TMPDIR.
        certificates = home / "k8s-webhook-server" / "serving-certs"
        certificates.parent.mkdir(parents=True)
        authority = base64.b64encode(write_certificate(certificates)).decode()
        client = {"url": f"https://{LOOPBACK}:{port}", "caBundle": authority}
        self._install_crds(name, client)
        environment = [f"KUBECONFIG={self._lab.kubeconfig}", f"TMPDIR={home}", f"HOME={home}"]
        arguments = self._arguments(name, home, port, certificates)
        command = ["env", "-i", *environment, FOLDER / name / "manager", *arguments]
        process = self._processes[name] = Process(command, home / f"{name}.log")
        self._cleanup.callback(process.kill)
        if (hooks := FOLDER / name / "webhooks.yaml").exists():
            process.wait_until(process.listening_addresses, "to serve its webhook")
            self._register(name, objects_in(hooks), client)
        if open_to := [a for a in process.listening_addresses() if not ip_address(a).is_loopback]:
            process.kill()
            pytest.fail(f"{name} listens on {open_to}, and must keep to loopback")

    def _install_crds(self, name, client):
        for path in sorted((FOLDER / name / "crds").glob("*_*.yaml")):
            for crd in objects_in(path):
                spec = crd["spec"]
                spec["versions"] = [each for each in spec["versions"] if each["storage"]]
                if name == "kueue":
                    # It waits until it has given these its CA. With one version, none is called.
                    hook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
                    spec["conversion"] = {"strategy": "Webhook", "webhook": hook}
                install_crd(self._lab.cluster, crd)

    def _register(self, name, configurations, client):
        for each in configurations:
            each["metadata"] = {"name": f"lab-{name}"}
            for hook in each["webhooks"]:
                path = hook["clientConfig"]["service"]["path"]
                hook["clientConfig"] = client | {"url": client["url"] + path}
            self._lab.cluster.create(each)

    def _arguments(self, name, home, port, certificates):
        kubeconfig = f"--kubeconfig={self._lab.kubeconfig}"
        if name == "volcano":
            controllers = "job-controller,pg-controller,queue-controller"
            return [kubeconfig, "--leader-elect=false", f"--controllers={controllers}"]
        if name == "kuberay":
            off = [f"--metrics-addr={_OFF}", f"--health-probe-bind-address={_OFF}"]
            return [kubeconfig, *off, "--enable-leader-election=false"]
        if name == "training-operator":
            own = [f"--webhook-server-port={port}", "--gang-scheduler-name=volcano"]
            return [kubeconfig, *_NO_LISTENERS, *own]
        config = {
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": _OFF},
            "metrics": {"bindAddress": _OFF},
            "leaderElection": {"leaderElect": False},
            "webhook": {"host": LOOPBACK, "port": port, "certDir": str(certificates)},
        }
        flags = [kubeconfig, f"--config={home / 'config.yaml'}"]
        if name == "trainer":
            del config["webhook"]["certDir"]
            config["apiVersion"] = "config.trainer.kubeflow.org/v1alpha1"
            config["certManagement"] = {"enable": False}
        elif name == "kueue":
            # Without its own certificates, it insists on some for its metrics, under /etc.
            self._lab.cluster.create(
                {"apiVersion": "v1", "kind": "Secret", "metadata": _KUEUE_SECRET}
            )
            config["apiVersion"] = "config.kueue.x-k8s.io/v1beta2"
            config["namespace"] = _KUEUE_SECRET["namespace"]
            config["integrations"] = {"frameworks": _KUEUE_KINDS}
            config["featureGates"] = {"VisibilityOnDemand": False}
        else:
            config["apiVersion"] = f"config.{name}.x-k8s.io/v1alpha1"
            config["internalCertManagement"] = {"enable": False}
            flags += _NO_LISTENERS
        (home / "config.yaml").write_text(yaml.safe_dump(config))
        return flags
