"""The command as the image has it: without the lab and py-rattler."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import app

ROOT = Path(app.__file__).parents[1]


@pytest.fixture(scope="module")
def python_in_image(tmp_path_factory):
    image = tmp_path_factory.mktemp("image")
    shutil.copytree(ROOT / "app", image / "app")
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("app/"):
            shutil.rmtree(image / line)
    (image / "rattler.py").write_text("raise ModuleNotFoundError('rattler')")
    (image / "extender").symlink_to(ROOT / "extender")
    environment = os.environ | {"PYTHONPATH": str(image)}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=image, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("arguments", [["demo", "--once"], ["bench"], ["lab", "chaos", "--seed=2"]])
def test_a_command_of_the_lab_says_where_to_get_it(python_in_image, arguments):
    result = python_in_image("-m", "app", *arguments)

    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"berth: {arguments[0]} is not in the image; run `uv run berth ")


def test_the_simulator_runs(python_in_image):
    result = python_in_image("-m", "app", "simulate", "pack", "--load=0.05", "--json")

    assert result.returncode == 0, result.stderr
    assert list(json.loads(result.stdout)["policies"]) == ["berth"]


def test_the_dockerfile_leaves_out_rattler_and_imports_every_kernel(python_in_image):
    dockerfile = (ROOT / "Dockerfile").read_text()
    compiling = re.search(r'python -c "(.*)"', dockerfile)[1]

    result = python_in_image("-c", f"{compiling}; import sys; print(*sys.modules)")

    kernels = {f"extender.kernels.{path.stem}" for path in ROOT.glob("extender/kernels/[a-z]*.py")}
    assert kernels <= set(result.stdout.split()), result.stderr
    assert "--no-install-package py-rattler" in dockerfile
