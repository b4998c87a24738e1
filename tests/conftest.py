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
# Or else each worker, and each Python that it starts, would compile the project again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_LONG_FOLDERS = ("simulate", "properties")


def pytest_collection_finish():
    """Spare full collections the many objects that Numba and the libraries leave."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Order the tests, and group them for xdist, whose workers take the groups in that order."""
    items.sort(key=lambda item: _turn_and_group(item)[0])
    for item in items:
        if group := _turn_and_group(item)[1]:
            item.add_marker(pytest.mark.xdist_group(group))


def _turn_and_group(item):
    """Return a test's place in the order, and the name of the tests that share its worker.

    A test with a control plane of its own is long, so it goes first and in no group. The other
    end-to-end tests follow, a file at a time, and then the other folders, long ones first.
    """
    folder = item.path.parent.name
    if item.get_closest_marker("own_lab"):
        return 0, None
    if folder == "e2e":
        return 1, item.path.stem
    return 2 if folder in _LONG_FOLDERS else 3, folder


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
