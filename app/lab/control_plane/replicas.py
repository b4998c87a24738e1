"""What one of the chart's pods runs: Berth, and a kube-scheduler that stands for election.

All of the lab has one host name, so a proxy gives each kube-scheduler its own in the Lease.
"""

import socket
from collections.abc import Sequence

import httpx

from app.lab.control_plane.api_client import Json
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import LOOPBACK, Process
from app.lab.control_plane.proxy import Proxy
from app.registration import scheduler_config
from app.settings import Settings

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth"


class LabReplica:
    berth: Process
    scheduler: Process

    def __init__(
        self,
        lab: Lab,
        name: str,
        settings: Json,
        flags: Sequence[str] = ("--follow-lease=kube-system/berth",),
        upstream: httpx.Client | None = None,
    ) -> None:
        self.name, self.port = name, lab.reserve_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.proxy, self.schedulers_proxy = (Proxy(upstream or lab.cluster.http) for _ in range(2))
        self.schedulers_proxy.disguise = f'"{socket.gethostname()}_'.encode(), f'"{name}_'.encode()
        self.schedulers_proxy.token = None
        self.token_file = lab.folder / f"token-{self.port}"
        self.token_file.write_text(self.proxy.token or "")
        self._lab, self._settings = lab, settings
        self._flags = [*flags, f"--lease-host={name}"]

    def start_berth(self, *, wait: bool = True) -> None:
        user = {"tokenFile": str(self.token_file)}
        own = self._lab.write_kubeconfig(f"berth-{self.port}", user, self.proxy.url)
        self.berth = self._lab.start_berth(self.port, self._settings, own, self._flags, wait=wait)

    def start_scheduler(self, *, wait: bool = True) -> None:
        config = scheduler_config(self.url, Settings(**self._settings))
        config["clientConnection"]["contentType"] = "application/json"
        own = self._lab.write_kubeconfig(f"scheduler-{self.port}", {}, self.schedulers_proxy.url)
        self.scheduler = self._lab.start_scheduler(config, own, elect=True, wait=wait)

    def holds_the_lease(self) -> bool:
        holder = self._lab.cluster.call("GET", LEASE)["spec"].get("holderIdentity", "")
        return bool(holder.startswith(self.name))

    def close(self) -> None:
        self.proxy.close()
        self.schedulers_proxy.close()
