"""The chart's status Service in the lab, and the accounts and tokens of those who ask it."""

from app.lab.control_plane.tunnel import POD_ADDRESS
from app.registration import TOKEN_AUDIENCE, TOKEN_SECONDS
from tests.support.commands import of_kind
from tests.support.e2e.chart import pod_of, token_of
from tests.support.e2e.waiting import wait_for

READER = {"kind": "ServiceAccount", "name": "user", "namespace": "kube-system"}
FOR_BERTH = {"audiences": [TOKEN_AUDIENCE], "expirationSeconds": TOKEN_SECONDS}
PROXIED = "/api/v1/namespaces/kube-system/services/berth-status:http/proxy"


def account(install, name):
    """Create a service account, and return the option that makes a command run as it."""
    metadata = {"name": name, "namespace": "kube-system"}
    install.create_temporary({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    return f"--kubeconfig={install.kubeconfig_of(name)}"


def bearer(install, name="berth-status-reader", spec=FOR_BERTH):
    return {"Authorization": f"Bearer {token_of(install.cluster, name, **spec)}"}


def publish_service(install, node):
    """Create the chart's status Service, with a pod that stands in for the Berth on loopback."""
    template = pod_of(install.chart)
    metadata = template["metadata"] | {"name": "berth", "namespace": "kube-system"}
    spec = template["spec"] | {"nodeName": node}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    install.create_temporary(of_kind(install.chart, "Service"), pod)
    address = {"status": {"podIP": POD_ADDRESS}}
    install.cluster.call("PATCH", "/api/v1/namespaces/kube-system/pods/berth/status", address)
    wait_for(lambda: install.cluster.http.get(f"{PROXIED}/readyz").is_success, "the Service")
