"""The chart's release in the lab. No kubelet runs its pods, so tests run their commands."""

import json
from functools import cache, cached_property

import yaml

from app.lab.control_plane.api_client import Cluster, collection_of
from app.lab.control_plane.processes import LOOPBACK
from tests.support.commands import of_kind, render_chart

_GRANTED_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
_GRANTED_KINDS += ("PriorityClass",)


def rendered(values):
    return render_chart(*(f"--set-json={key}={json.dumps(each)}" for key, each in values.items()))


def pod_of(items):
    return of_kind(items, "Deployment")["spec"]["template"]


def file_of(items, name):
    return yaml.safe_load(of_kind(items, "ConfigMap")["data"][name])


def flags_of(items, certificates, address=LOOPBACK):
    """Return the Berth container's flags, less `--config` and with local paths and addresses."""
    serve, config, *flags = pod_of(items)["spec"]["containers"][0]["args"]
    assert (serve, config) == ("serve", "--config=/etc/berth/berth.yaml")
    folder = f"--webhook-certs={certificates}"
    return [
        folder if "--webhook-certs" in flag else flag.replace("$(POD_IP)", address)
        for flag in flags
    ]


@cache
class ChartRbac:
    """The chart's accounts and roles, one set for each lab. Only what differs is written again."""

    def __init__(self, lab):
        self._lab, self._granted = lab, {}

    @cached_property
    def client(self):
        """A client with Berth's rights. It stays open, as a proxy may still be reading from it."""
        return client_of(self._lab, token_of(self._lab.cluster)).http

    def grant(self, items):
        cluster = self._lab.cluster
        wanted = {
            f"{collection_of(item)}/{item['metadata']['name']}": item
            for item in items
            if item["kind"] in _GRANTED_KINDS
        }
        for path in self._granted.keys() - wanted.keys():
            cluster.call("DELETE", path)
        for path, item in wanted.items():
            if path not in self._granted:
                cluster.create(item)
            elif item != self._granted[path]:
                cluster.call("PUT", path, item)
        self._granted = wanted


def token_of(cluster, account="berth", namespace="kube-system", **spec):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    return cluster.call("POST", path, {"spec": spec})["status"]["token"]


def client_of(lab, token):
    return Cluster(f"https://{LOOPBACK}:{lab.port}", token, lab.certificate)
