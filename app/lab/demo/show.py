"""Run the demo and print what happened."""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import httpx
from rich import box
from rich.console import Console
from rich.table import Table

from app.dialects import names
from app.dialects.gpus.dcgm import TEMPERATURE
from app.dialects.gpus.mig import PRODUCT
from app.lab.control_plane.binaries import InstallError, control_plane_binaries
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.monitoring import Monitoring
from app.lab.control_plane.processes import LOOPBACK, Process, reserve_port, wait_for
from app.lab.control_plane.tunnel import publish_status
from app.lab.demo import teams, workloads
from app.lab.demo.heat import HeatDemo
from app.lab.demo.workloads import SNAPSHOT, DemoPlacement, manifests, name_of
from app.registration import scheduler_config
from app.settings import Settings
from app.simulate.builders import nodes_in


def run_demo(
    console: Console, kubernetes: str, port: int | None, *, once: bool, heat: bool
) -> None:
    with ExitStack() as stack:
        port = reserve_port(stack, port or 0)
        url = f"http://{LOOPBACK}:{port}"
        berth = stack.enter_context(httpx.Client(base_url=url, trust_env=False))
        check = (_with_heat if heat else _compared)(console, stack, kubernetes, berth, port)
        if once:
            console.print("\nStopping. Run without --once to try these.")
            return
        console.print("\nCtrl-C stops everything and cleans up.")
        while True:
            check()
            time.sleep(0.5)


def _compared(
    console: Console, stack: ExitStack, kubernetes: str, berth: httpx.Client, port: int
) -> Callable[[], None]:
    try:
        control_plane_binaries(kubernetes)
    except InstallError as error:
        console.print(f"No control plane: {error}", style="yellow", markup=False)
        console.print("Serving a bundled snapshot instead, with no kube-scheduler to compare.")
        return _on_snapshot(console, stack, berth, port)
    return _in_lab(console, stack.enter_context(Lab.running(kubernetes)), berth, port)


def _with_heat(
    console: Console, stack: ExitStack, kubernetes: str, berth: httpx.Client, port: int
) -> Callable[[], None]:
    monitoring = stack.enter_context(Monitoring.running())
    lab = stack.enter_context(Lab.running(kubernetes))
    scene = HeatDemo(console, lab, monitoring, berth)
    scene.start(port)
    scene.play()
    series = f"http://{monitoring.exporter.address}/{TEMPERATURE}?Hostname=hgx-2&gpu=0"
    _print_commands(
        console,
        f"curl -X PUT '{series}' -d 95",
        f"curl -s http://{LOOPBACK}:{port}/explain/default/notebook-3",
        f"{_kubectl(lab)} get events --field-selector reason=SickNode",
        f"# Prometheus is at {monitoring.url}",
    )
    return lab.check


def _kubectl(lab: Lab) -> str:
    return shlex.join([str(lab.binaries / "kubectl"), "--kubeconfig", str(lab.kubeconfig)])


def _in_lab(console: Console, lab: Lab, berth: httpx.Client, port: int) -> Callable[[], None]:
    url = f"http://{LOOPBACK}:{port}"
    with console.status("Starting the control plane and simulated kubelets"):
        lab.start_default_cluster(nodes_in(SNAPSHOT))
    _print_fleet(console)
    with console.status("Submitting the workloads to kube-scheduler alone"):
        alone = workloads.place_without_berth(lab.cluster)
        lab.cluster.remove_all_pods()
    with console.status("Starting Berth (the first start compiles its kernels)"):
        teams.create_queues(lab.cluster)
        lab.start_berth(port, flags=[f"--status-port={(status_port := lab.reserve_port())}"])
        publish_status(lab.cluster, status_port)
        lab.start_scheduler(scheduler_config(url, Settings()))
    with console.status("Submitting the same workloads to Berth"):
        placements = workloads.place_with_berth(lab.cluster, berth)
        teams.share_a_gpu(lab.cluster)
    _print_landings(console, placements, alone)
    console.print(f"Then {' and '.join(teams.SHARERS)} came, and share one GPU.")
    wait_for(lambda: berth.get("/status").json()["idleGpus"], "the simulated agent's idle GPU")
    _print_daily_work(console, url)
    kubectl = _kubectl(lab)
    _print_commands(
        console,
        *_questions("--kubeconfig", str(lab.kubeconfig)),
        *_curl_lines(url),
        f"{kubectl} get pods -o wide",
        f"{kubectl} delete pod finetune  # the sweep then starts by itself",
        f"# Logs are in {lab.folder}",
    )
    return lab.check


def _on_snapshot(
    console: Console, stack: ExitStack, berth: httpx.Client, port: int
) -> Callable[[], None]:
    url = f"http://{LOOPBACK}:{port}"
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="berth-demo-")))
    with console.status("Starting Berth (the first start compiles its kernels)"):
        arguments = ["serve", f"--snapshot={SNAPSHOT}", f"--port={port}"]
        process = Process.python("app", arguments, folder / "berth.log")
        stack.callback(process.kill)
        process.wait_until_ready(f"{url}/readyz")
    _print_fleet(console)
    _print_landings(console, workloads.place_on_snapshot(berth), None)
    _print_daily_work(console, url)
    _print_commands(console, *_questions("--url", url), *_curl_lines(url))
    return process.check


def _print_fleet(console: Console) -> None:
    table = Table("Node", "GPUs", "NVLink", box=box.SIMPLE_HEAD, title="The fleet (simulated)")
    for node in manifests("Node"):
        metadata = node["metadata"]
        matrix = metadata.get("annotations", {}).get(names.GPU_TOPOLOGY)
        links = "NVSwitch" if matrix is None else "in pairs" if "NV" in matrix else "none"
        gpus = node["status"]["capacity"][names.GPU_RESOURCE]
        table.add_row(name_of(node), f"{gpus} x {metadata['labels'][PRODUCT]}", links)
    console.print(table)


def _print_landings(
    console: Console, placements: dict[str, DemoPlacement], alone: dict[str, DemoPlacement] | None
) -> None:
    arms = {"With Berth": placements}
    if alone is not None:
        arms = {"kube-scheduler alone": alone, **arms}
    title = "Where the pods landed [GPUs]"
    table = Table("Pod", "Asks for", *arms, box=box.SIMPLE_HEAD, title=title)
    gpus = {}
    for pod in manifests("Pod"):
        name, annotations = name_of(pod), pod["metadata"].get("annotations", {})
        gpus[name] = int(pod["spec"]["containers"][0]["resources"]["limits"][names.GPU_RESOURCE])
        asks = [f"{gpus[name]} {'GPUs' if gpus[name] > 1 else 'GPU'}"]
        if names.NVLINK in annotations:
            asks.append("linked")
        if names.GANG in annotations:
            asks.append("gang")
        table.add_row(name, ", ".join(asks), *(_cell(arm[name]) for arm in arms.values()))
    console.print(table)
    for heading, arm in arms.items():
        idle = workloads.in_partial_gangs(arm)
        working = sum(gpus[name] for name in arm if arm[name].node and name not in idle)
        stuck = f", {sum(map(gpus.__getitem__, idle))} taken by half-started gangs" if idle else ""
        console.print(f"{heading}: {working} GPUs at work{stuck}")
    console.print("\nWhy Berth put them there:")
    for why, pods in groupby(placements, lambda name: placements[name].why):
        console.print(f"  {', '.join(pods)}: {why}")


def _print_daily_work(console: Console, url: str) -> None:
    """Show when the waiting job will start, which GPU is idle, and who has used how much."""
    for words in (["jobs"], ["usage", "--by", "queue,user"]):
        command = [sys.executable, "-m", "app", *words, "--url", url]
        shown = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        console.print(f"\n$ berth {' '.join(words)}", style="bold")
        console.print(shown.rstrip(), soft_wrap=True, markup=False, highlight=False)


def _cell(placement: DemoPlacement) -> str:
    if not placement.node:
        return "[yellow]waiting[/]"
    gpus = placement.gpus.replace("0,1,2,3,4,5,6,7", "0-7")
    return f"{placement.node} [{gpus}]"


def _questions(*where: str) -> list[str]:
    program = str(Path(sys.executable).with_name("berth"))
    commands = (["explain", "sweep"], ["status"], ["jobs"], ["usage", "--by", "user"])
    return [shlex.join([program, *each, *where]) for each in commands]


def _curl_lines(url: str) -> list[str]:
    pod = {"spec": {"containers": [{"resources": {"limits": {names.GPU_RESOURCE: 1}}}]}}
    offer = {"Pod": pod, "NodeNames": [name_of(node) for node in manifests("Node")]}
    return [
        f"curl -s '{url}/explain/default/sweep-1?limit=1'",
        f"curl -s {url}/filter -d {shlex.quote(json.dumps(offer, separators=(',', ':')))}",
        f"curl -s {url}/metrics | grep ^berth_gangs",
        f"# In a browser: {url}/ui/ for the status page, {url}/docs for the routes",
    ]


def _print_commands(console: Console, *lines: str) -> None:
    console.print("\nTry:")
    for line in lines:
        console.print(f"  {line}", soft_wrap=True, markup=False, highlight=False)
