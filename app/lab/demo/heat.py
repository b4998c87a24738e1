"""`berth demo --heat`: a node heats up, work avoids it, and a waiting gang starts once it cools."""

import time
from functools import partial

import httpx
from rich.console import Console

from app.dialects.gpus.dcgm import TEMPERATURE
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.monitoring import Monitoring
from app.lab.control_plane.processes import LOOPBACK, wait_for
from app.registration import scheduler_config
from app.settings import Settings
from app.simulate.builders import H100, node_manifest, pod_manifest

_NODES = ("hgx-1", "hgx-2", "hgx-3")
_SETTINGS = {"telemetry": {"pollSeconds": 0.5, "gpuHealth": {"enabled": True, "clearSeconds": 0}}}


class HeatDemo:
    def __init__(
        self, console: Console, lab: Lab, monitoring: Monitoring, berth: httpx.Client
    ) -> None:
        self._say = partial(console.print, markup=False)
        self._console, self._lab, self._monitoring, self._berth = console, lab, monitoring, berth

    def start(self, port: int) -> None:
        lab, url = self._lab, f"http://{LOOPBACK}:{port}"
        for node in _NODES:
            self._monitoring.exporter.set(TEMPERATURE, 60, Hostname=node, gpu="0")
        with self._console.status("Starting the control plane, Prometheus and Berth"):
            lab.start_default_cluster([node_manifest(name, product=H100) for name in _NODES])
            self._monitoring.wait_for(TEMPERATURE)
            lab.start_berth(port, _SETTINGS, flags=[f"--prometheus-url={self._monitoring.url}"])
            lab.start_scheduler(scheduler_config(url, Settings()))

    def play(self) -> None:
        self._say("Three simulated nodes of 8 GPUs, all at 60 °C, and a real Prometheus.")
        self._say("GPU health is on: it blocks a node above 85 °C, until it is down to 80 °C.\n")
        first = self._run(_notebook(1))
        self._say(f"notebook-1 (2 GPUs) lands on {first}")
        self._heat(first, 75)
        self._say(f"notebook-2 (2 GPUs) is packed beside it, on {self._run(_notebook(2))}")
        self._heat(first, 91)
        self._say(f"notebook-3 (2 GPUs) avoids it, and lands on {self._run(_notebook(3))}")
        gang = [pod_manifest(f"train-{n}", 4, gang=("train", 4)) for n in range(4)]
        self._lab.cluster.create_all(gang)
        self._say(f"train (4 pods of 4 GPUs) waits: {wait_for(self._refusal, 'the refusal')}")
        self._heat(first, 83)
        self._say(f"train still waits: {self._explain(first)['breaches'][0]}")
        self._heat(first, 70)
        began = time.monotonic()
        nodes = ", ".join(sorted({self._node_of(pod) for pod in gang}))
        self._say(f"train is woken, and runs {time.monotonic() - began:.1f} s later on {nodes}")

    def _heat(self, node: str, degrees: int) -> None:
        self._monitoring.exporter.set(TEMPERATURE, degrees, Hostname=node, gpu="0")
        wait_for(lambda: degrees in self._explain(node)["readings"].values(), "the reading")
        blocked = self._explain(node)["breaches"]
        words = f"{node} is at {degrees} °C" + (", and blocked" if blocked else "")
        self._say(f"  {words}", style="red" if blocked else "green")

    def _explain(self, node: str) -> Json:
        reply = self._berth.post("/explain", json={"Pod": _notebook(0), "NodeNames": [node]})
        return dict(reply.json()["nodes"][0])

    def _refusal(self) -> str:
        summary = str(self._berth.get("/explain/default/train-3").json().get("summary"))
        return summary if "does not fit" in summary else ""

    def _run(self, pod: Json) -> str:
        self._lab.cluster.create(pod)
        return self._node_of(pod)

    def _node_of(self, pod: Json) -> str:
        name = pod["metadata"]["name"]
        return str(wait_for(lambda: self._lab.cluster.pods()[name]["spec"].get("nodeName"), name))


def _notebook(number: int) -> Json:
    return pod_manifest(f"notebook-{number}", 2)
