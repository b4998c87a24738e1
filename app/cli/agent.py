"""`berth agent`: its flags, and which of them go together."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Option

from app.cli.options import InClusterKubeconfig
from app.errors import UserError
from app.files import check_output
from app.logs import configure_logs


def agent(
    node: Annotated[str, Option(envvar="NODE_NAME", help="This node's name.", metavar="NAME")] = "",
    kubeconfig: InClusterKubeconfig = None,
    pod_resources: Annotated[
        Path, Option(envvar="BERTH_POD_RESOURCES", help="kubelet's socket.", metavar="FILE")
    ] = Path("/var/lib/kubelet/pod-resources/kubelet.sock"),
    kubelet_config: Annotated[
        Path, Option(envvar="BERTH_KUBELET_CONFIG", help="kubelet's --config.", metavar="FILE")
    ] = Path("/var/lib/kubelet/config.yaml"),
    kubelet_config_dir: Annotated[
        Path | None,
        Option(envvar="BERTH_KUBELET_CONFIG_DIR", help="kubelet's --config-dir.", metavar="DIR"),
    ] = None,
    hami_core_dir: Annotated[
        Path,
        Option(
            envvar="BERTH_HAMI_CORE_DIR",
            help="Where HAMi-core's library is, if installed.",
            metavar="DIR",
        ),
    ] = Path("/usr/local/vgpu"),
    nri: Annotated[
        bool,
        Option(
            "--nri", envvar="BERTH_NRI", help="Containers get GPUs from the toolkit's NRI plugin."
        ),
    ] = False,
    host_root: Annotated[Path, Option(help="Where sys, proc and var are.", metavar="DIR")] = Path(
        "/"
    ),
    interval: Annotated[
        float, Option(min=0.05, max=10, help="Seconds between questions to kubelet.")
    ] = 1,
    once: Annotated[bool, Option("--once", help="Print what it finds, and write nothing.")] = False,
    cgroup_root: Annotated[
        Path | None,
        Option(help="Limit and throttle batch pods in this cgroup v2 tree.", metavar="DIR"),
    ] = None,
    ready_file: Annotated[
        Path | None, Option(help="Exists while it can throttle them.", metavar="FILE")
    ] = None,
    devices: Annotated[bool, Option(help="Without them, it does only that.")] = True,
) -> None:
    """Publish this node's GPUs and NUMA zones, and which pod has which."""
    if not (node or once):
        raise UserError("give this node's name as --node or $NODE_NAME, or try --once")
    if not (devices or cgroup_root) or (once and not devices):
        raise UserError("--no-devices needs --cgroup-root, and leaves --once nothing to print")
    if ready_file and not cgroup_root:
        raise UserError("--ready-file needs --cgroup-root")
    check_output(ready_file)
    configure_logs("info")
    from app.agent import daemon
    from app.agent.cgroups import Cgroups
    from app.agent.host import HostFiles
    from app.agent.kubelet_config import KubeletConfig
    from app.agent.runtime import RuntimeFiles

    host = HostFiles(host_root, KubeletConfig(host_root, kubelet_config, kubelet_config_dir))
    sources = daemon.NodeSources(pod_resources, host, RuntimeFiles(host_root, hami_core_dir, nri))
    cgroups = Cgroups(cgroup_root, ready_file) if cgroup_root else None
    if once:
        asyncio.run(daemon.show(sources))
    else:
        asyncio.run(daemon.run(sources if devices else None, cgroups, node, kubeconfig, interval))
