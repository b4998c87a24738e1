"""Start Berth and its kube-scheduler for the race, in a lab that another process may own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from app.lab.bench.race.race_lab import RaceLab
from app.lab.control_plane.binaries import control_plane_binaries
from app.lab.control_plane.processes import LOOPBACK, Process, reserve_port
from app.registration import scheduler_config
from app.settings import Settings

_SETTINGS = {"evictionsPerMinute": 100_000}
_CLIENT_QPS = 5000
_SYNC_SECONDS = 900


@contextmanager
def berth_running(lab: RaceLab) -> Iterator[list[int]]:
    """Run both with their defaults, but for the rate limits. Give their process IDs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="berth-race-")))
        port = reserve_port(stack)
        url = f"http://{LOOPBACK}:{port}"
        config = scheduler_config(url, Settings(), kubeconfig=lab.kubeconfig)
        config["clientConnection"] |= {"qps": _CLIENT_QPS, "burst": _CLIENT_QPS}
        config["leaderElection"]["leaderElect"] = False
        config_file, settings_file = folder / "scheduler.yaml", folder / "berth.yaml"
        config_file.write_text(yaml.safe_dump(config))
        settings_file.write_text(yaml.safe_dump(_SETTINGS))

        flags = [f"--port={port}", f"--kubeconfig={lab.kubeconfig}", f"--config={settings_file}"]
        berth = Process.python("app", ["serve", *flags], folder / "berth.log")
        stack.callback(berth.kill)
        berth.wait_until_ready(f"{url}/readyz", _SYNC_SECONDS)

        program = control_plane_binaries(lab.kubernetes) / "kube-scheduler"
        flags = [f"--config={config_file}", "--secure-port=0"]
        scheduler = Process([program, *flags], folder / "kube-scheduler.log")
        stack.callback(scheduler.kill)
        yield [berth.pid, scheduler.pid]
