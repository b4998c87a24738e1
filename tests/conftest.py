import gc
import logging
import os
from ctypes.util import find_library
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from app.simulate.builders import bridged_pairs
from tests.support.gpu_node import GpuNode
from tests.support.loading import state_of
from tests.support.profiles import register_profiles

register_profiles()

# Several control planes run at once. With these, their Go programs take a third less CPU time.
os.environ.setdefault("GOGC", "300")
os.environ.setdefault("GOMAXPROCS", "1")


def pytest_collection_finish():
    """Spare full collections the many objects that Numba and the libraries leave."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Order the tests, and group them for xdist, whose workers take the groups in that order.

    A test with a control plane of its own is long, so it goes first and in no group. The other
    end-to-end tests follow, a file at a time. The short tests fill the end, a folder at a time.
    """

    def has_own_lab(item):
        return item.get_closest_marker("own_lab") is not None

    def is_end_to_end(item):
        return item.path.parent.name == "e2e"

    items.sort(key=lambda item: (not has_own_lab(item), not is_end_to_end(item)))
    for item in items:
        if not has_own_lab(item):
            group = item.path.stem if is_end_to_end(item) else item.path.parent.name
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_configure(config):
    config.addinivalue_line("markers", "own_lab: the test starts a control plane of its own")


@pytest.fixture
def load(tmp_path):
    """A function from API objects, and settings, to the engine's state."""
    return partial(state_of, tmp_path)


@pytest.fixture(autouse=True)
def enabled_logs():
    """Enable logging, which a command that an earlier test ran in this process may disable."""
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
