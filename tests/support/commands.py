"""Run `berth` and `helm` as a user does."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from app.lab.control_plane.binaries import fetch

ROOT = Path(__file__).parents[2]


def berth(*arguments, **environment):
    command = [sys.executable, "-m", "app", *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "120"} | environment
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=400)


def scheduler_config(*options):
    return yaml.safe_load(berth("scheduler-config", *options).stdout)


def render_chart(*options, version="v1.34.3"):
    helm = fetch("helm", ["kubernetes-helm"]) / "helm"
    command = [helm, "template", "berth", ROOT / "manifests", "--namespace=kube-system"]
    command += [f"--kube-version={version}", f"--kubeconfig={os.devnull}", *options]
    rendered = subprocess.check_output(command, stderr=subprocess.PIPE, text=True)
    return list(filter(None, yaml.safe_load_all(rendered)))


def of_kind(items, kind):
    """Of several, return the one with the shortest name."""
    found = (item for item in items if item["kind"] == kind)
    return min(found, key=lambda item: len(item["metadata"]["name"]))
