import gc
from ctypes.util import find_library
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

from app.lab.builders import bridged_pairs
from tests.agent.node import GpuNode

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Numba and the libraries leave many objects that full collections need not walk."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With `-n 2`, one worker has the shared control plane and the other all the rest."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("lab" if "lab" in item.fixturenames else "other"))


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
