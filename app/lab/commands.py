"""The commands that need no cluster of your own: lab and demo."""

import asyncio
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

from app.errors import UserError
from app.lab import DEFAULT_KUBERNETES
from app.logs import configure_logs

Kubernetes = Annotated[
    str, Option(envvar="BERTH_LAB_KUBERNETES", help="The control plane's minor version.")
]

commands = typer.Typer()


@commands.callback(invoke_without_command=True)
def lab(
    context: typer.Context,
    nodes: Annotated[
        Path | None,
        Option(help="Create the nodes in this file, not the demo's fleet.", metavar="FILE"),
    ] = None,
    url: Annotated[
        str | None, Option(help="Also run a second kube-scheduler that calls Berth here.")
    ] = None,
    config: Annotated[
        Path | None, Option(help="Berth's settings, for that kube-scheduler.", metavar="FILE")
    ] = None,
    prometheus: Annotated[
        bool, Option("--prometheus", help="Also run Prometheus, and an exporter that you set.")
    ] = False,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
) -> None:
    """Run a real control plane on loopback, with simulated nodes, until Ctrl-C."""
    if context.invoked_subcommand:
        return
    from app.lab.control_plane.lab import Lab
    from app.lab.control_plane.monitoring import Monitoring
    from app.lab.demo.workloads import SNAPSHOT
    from app.lab.fake_nodes.usage_exporter import LOAD
    from app.registration import scheduler_config
    from app.settings import load_settings
    from app.simulate.builders import nodes_in

    console = Console(highlight=False, markup=False, soft_wrap=True)
    manifests = nodes_in(nodes or SNAPSHOT)
    second = scheduler_config(url, load_settings(config)) if url else None
    monitored = Monitoring.running() if prometheus else nullcontext()
    with (
        until_interrupted(),
        monitored as monitoring,
        Lab.running(kubernetes) as running,
        monitoring.metering(running.cluster) if monitoring else nullcontext(),
    ):
        with console.status("Starting the control plane and simulated kubelets"):
            running.start_default_cluster(manifests)
            if second:
                running.start_scheduler(second)
        console.print(f"The lab is up with {len(manifests)} nodes. Logs are in {running.folder}.")
        console.print(f'  export KUBECONFIG={running.kubeconfig} PATH="{running.binaries}:$PATH"')
        if monitoring:
            series = f"http://{monitoring.exporter.address}/node_load1?node=NODE"
            console.print(f"Give berth serve --prometheus-url {monitoring.url}. To set a metric:")
            console.print(f"  curl -X PUT '{series}' -d 50")
            console.print("To set the percentages of a node's CPU and memory that services use:")
            console.print(f"  kubectl annotate --overwrite node NODE {LOAD}=20,30")
        if second is None:
            console.print("Without --url, only the default scheduler runs: Berth's pods will wait.")
        console.print("Ctrl-C stops everything and cleans up.")
        while True:
            running.check()
            time.sleep(0.5)


@commands.command()
def install(kubernetes: Kubernetes = DEFAULT_KUBERNETES) -> None:
    """Fetch the control plane if it is not here yet, and print its folder."""
    from app.lab.control_plane.binaries import control_plane_binaries

    print(control_plane_binaries(kubernetes))


@commands.command()
def chaos(
    seed: Annotated[int, Option(help="Fixes the faults' order, and the jobs.")] = 1,
    faults: Annotated[int, Option(min=1, help="Only those that strike are counted.")] = 200,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
) -> None:
    """Run two replicas under faults, and check the cluster from outside."""
    from app.lab.chaos.report import keep_evidence, print_outcome
    from app.lab.chaos.run import run_chaos
    from app.lab.control_plane.lab import Lab

    console, passed = Console(highlight=False, markup=False, soft_wrap=True), False
    with until_interrupted(), Lab.running(kubernetes) as running:
        console.print(f"Seed {seed}, Kubernetes {kubernetes}. Logs are in {running.folder}.")
        outcome = run_chaos(running, seed, faults, console.print)
        print_outcome(console, outcome)
        if outcome.violations:
            raise UserError(f"a rule was broken; the logs are kept in {keep_evidence(running)}")
        passed = True
    raise typer.Exit(not passed)


@commands.command()
def differential(
    pairs: Annotated[int, Option(min=1, help="How many pods to try, 50 on each cluster.")] = 5000,
    seed: Annotated[int, Option(help="The first cluster's. Each next one has 1 more.")] = 1,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
) -> None:
    """Compare the nodes that Berth's rules pass with those that kube-scheduler offers."""
    from app.lab.control_plane.lab import Lab
    from app.lab.differential.generator import clusters_for
    from app.lab.differential.report import Report
    from app.lab.differential.run import compare

    console, passed = Console(highlight=False, markup=False, soft_wrap=True), False
    with until_interrupted(), Lab.running(kubernetes) as running:
        report = Report(console, kubernetes)
        asyncio.run(compare(running, clusters_for(pairs, seed, kubernetes), report.add))
        report.print_totals()
        passed = not report.disagreements
    raise typer.Exit(not passed)


@commands.command()
def race(
    large: Annotated[
        int | None,
        Option(min=100, help="Load the large cluster, with so many nodes of 35 pods each."),
    ] = None,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
) -> None:
    """Run a control plane with no scheduler, for `berth bench --only race`, until Ctrl-C."""
    from app.lab.bench.race.race_lab import running

    console = Console(highlight=False, markup=False, soft_wrap=True)
    with until_interrupted(), running(kubernetes, large or 0) as lab:
        console.print(f"The lab is up. Logs are in {lab.folder}.")
        console.print(f'  export KUBECONFIG={lab.kubeconfig} PATH="{lab.binaries}:$PATH"')
        console.print("Apply your scheduler's CRDs, start it with that kubeconfig, and then run:")
        options = f"--kubeconfig {lab.kubeconfig} --scheduler NAME --pid PID"
        console.print(f"  berth bench --only race {options}")
        console.print("Ctrl-C stops the lab and cleans up.")
        while True:
            lab.check()
            time.sleep(0.5)


@commands.command()
def kubelets(
    kubeconfig: Annotated[Path, Option(help="A cluster with no real kubelets.", metavar="FILE")],
) -> None:
    """Play kubelet, NVIDIA's device plugin and Berth's agent for every node of a cluster."""
    from app.lab.fake_nodes.kubelets import run_kubelets

    configure_logs("info")
    asyncio.run(run_kubelets(kubeconfig))


def demo(
    once: Annotated[bool, Option("--once", help="Exit after showing the result.")] = False,
    heat: Annotated[
        bool, Option("--heat", help="Show a node heating up instead, and work avoiding it.")
    ] = False,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Berth's port. Default: any free one.")
    ] = None,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
) -> None:
    """Place example workloads with and without Berth, on a real local control plane."""
    from app.lab.demo.show import run_demo

    with until_interrupted():
        run_demo(Console(highlight=False), kubernetes, port, once=once, heat=heat)


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Unwind on Ctrl-C, SIGTERM or a closed terminal, and let no second signal cut that short."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in signals:
        signal.signal(number, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        print("\nStopped and cleaned up.")
