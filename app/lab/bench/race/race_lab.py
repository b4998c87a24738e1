"""Start a lab for the race, and connect to one. Any other cluster is refused.

The race deletes nodes and pods without asking. So it takes only a kubeconfig of the lab's own form,
and only a cluster with the ConfigMap that `running` creates.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import yaml

from app.errors import UserError
from app.lab.bench.etcd import store
from app.lab.bench.population import PODS_PER_NODE, Population
from app.lab.bench.race.trials import LargeCluster
from app.lab.control_plane.api_client import Cluster
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import LOOPBACK, LabError

_MARKER = {"name": "berth-race", "namespace": "kube-system"}
_MARKER_PATH = "/api/v1/namespaces/{namespace}/configmaps/{name}".format_map(_MARKER)
_ON_LOOPBACK = re.compile(rf"https?://{re.escape(LOOPBACK)}:\d+")


class RaceLab(NamedTuple):
    kubeconfig: Path
    cluster: Cluster
    etcd_url: str
    kubernetes: str
    large_nodes: int
    """The nodes of the large cluster if the lab holds that, or else 0."""


@contextmanager
def running(kubernetes: str, large_nodes: int = 0) -> Iterator[Lab]:
    """Run only etcd and the API server, so that nothing else competes for the processor."""
    with Lab.running(kubernetes) as lab:
        if large_nodes:
            store(lab, Population(large_nodes, large_nodes * PODS_PER_NODE, constrained=False))
            lab.cluster.create_all(LargeCluster(large_nodes).config_maps())
        data = {"etcd": lab.etcd_url, "kubernetes": kubernetes, "largeNodes": str(large_nodes)}
        marker = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": _MARKER, "data": data}
        lab.cluster.create(marker)
        yield lab


@contextmanager
def connected(kubeconfig: Path) -> Iterator[RaceLab]:
    cluster = _client(kubeconfig)
    with closing(cluster.http):
        try:
            data = cluster.call("GET", _MARKER_PATH)["data"]
            found = data["etcd"], data["kubernetes"], int(data["largeNodes"])
        except httpx.TransportError as error:
            raise UserError(f"the lab of {kubeconfig} does not answer: {error}") from error
        except (LabError, KeyError, ValueError) as error:
            raise _refusal(kubeconfig) from error
        lab = RaceLab(kubeconfig.resolve(), cluster, *found)
        if not _ON_LOOPBACK.fullmatch(lab.etcd_url):
            raise _refusal(kubeconfig)
        yield lab


def _client(kubeconfig: Path) -> Cluster:
    """Read a kubeconfig as the lab writes it. No other is used, even to ask what it leads to."""
    try:
        text = kubeconfig.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {kubeconfig}: {error.strerror}") from error
    try:
        config = yaml.safe_load(text)
        [cluster], [user] = config["clusters"], config["users"]
        server, authority = (cluster["cluster"][key] for key in ("server", "certificate-authority"))
        if cluster["name"] == "lab" and _ON_LOOPBACK.fullmatch(server):
            return Cluster(server, user["user"]["token"], Path(authority))
    except (yaml.YAMLError, KeyError, TypeError, ValueError, OSError) as error:
        raise _refusal(kubeconfig) from error
    raise _refusal(kubeconfig)


def _refusal(kubeconfig: Path) -> UserError:
    return UserError(
        f"{kubeconfig} is not the kubeconfig of a running `berth lab race`."
        " The race deletes nodes and pods, so it runs against no other cluster"
    )
