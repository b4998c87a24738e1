import gc
import logging
from ctypes.util import find_library
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from app.simulate.builders import bridged_pairs
from tests.support.gpu_node import GpuNode
from tests.support.profiles import register_profiles

OWN_LABS = ("chaos", "demo_and_bench", "install")
SECOND_LAB = (
    "failover",
    "faults",
    "gangs",
    "gang_life_cycle",
    "mistakes",
    "eviction_safeguards",
    "workloads",
)

register_profiles()


def pytest_collection_finish():
    """Numba and the libraries leave many objects that full collections need not walk."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each of three workers takes one group of end-to-end tests, and folders as it is free."""
    items.sort(key=lambda item: item.path.parent.name != "e2e")
    for item in items:
        group, topic = item.path.parent.name, item.path.stem.removeprefix("test_")
        if group == "e2e":
            group = "own labs" if topic in OWN_LABS else f"lab {topic in SECOND_LAB}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def audible_logs():
    """A command that an earlier test ran in this process may have silenced them."""
    logging.disable(logging.NOTSET)


@pytest.fixture
def gpu_node(tmp_path, monkeypatch):
    """Four GPUs in two pairs. The socket has a folder of its own, as its path must be short."""
    if find_library("nvidia-ml"):
        pytest.skip("this machine has NVML, which the agent would ask first")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    with TemporaryDirectory() as folder:
        node = GpuNode(tmp_path, Path(folder, "kubelet.sock"), bridged_pairs(4), 4)
        yield node
        node.stop()
