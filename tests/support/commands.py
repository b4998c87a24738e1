"""Run `berth` and `helm` as a user does."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from app.lab.control_plane.binaries import fetch
from tests.support.forks import ForkedBerth

ROOT = Path(__file__).parents[2]

_COMMAND_SECONDS = 400


def berth(*arguments, **environment):
    """Run the command in a process of its own, and return its status and what it printed."""
    with TemporaryDirectory() as folder:
        output, errors = Path(folder, "stdout"), Path(folder, "stderr")
        environment = {"COLUMNS": "120"} | environment
        process = ForkedBerth(arguments, output, errors=errors, environment=environment)
        try:
            status = process.wait(_COMMAND_SECONDS)
        finally:
            process.kill()
        assert status is not None, f"berth {arguments} ran for over {_COMMAND_SECONDS} s"
        printed = output.read_text(), errors.read_text()
        return subprocess.CompletedProcess(arguments, status, *printed)


def scheduler_config(*options):
    return yaml.safe_load(berth("scheduler-config", *options).stdout)


def render_chart(*options, version="v1.34.3"):
    """Return the objects that `helm template` makes of the chart."""
    helm = fetch("helm", ["kubernetes-helm"]) / "helm"
    command = [helm, "template", "berth", ROOT / "manifests", "--namespace=kube-system"]
    command += [f"--kube-version={version}", f"--kubeconfig={os.devnull}", *options]
    rendered = subprocess.check_output(command, stderr=subprocess.PIPE, text=True)
    return list(filter(None, yaml.load_all(rendered, yaml.CSafeLoader)))


def of_kind(items, kind):
    """Return the object of that kind, or of several the one with the shortest name."""
    found = (item for item in items if item["kind"] == kind)
    return min(found, key=lambda item: len(item["metadata"]["name"]))
