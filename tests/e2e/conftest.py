import os
from contextlib import ExitStack

import pytest

from app.lab import DEFAULT_KUBERNETES
from app.lab.control_plane import Lab
from tests.e2e.rig import Rig

PRIORITY = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 1000,
}


@pytest.fixture(scope="package")
def lab():
    """The real control plane and simulated kubelets. Each test runs its own schedulers."""
    with Lab.running(os.environ.get("BERTH_LAB_KUBERNETES", DEFAULT_KUBERNETES)) as lab:
        lab.start_controller_manager()
        lab.start_kubelets()
        lab.cluster.create(PRIORITY)
        yield lab


@pytest.fixture
def rig(lab):
    with ExitStack() as cleanup:
        cleanup.callback(lab.cluster.call, "DELETE", "/api/v1/namespaces/default/events")
        cleanup.callback(lab.cluster.call, "DELETE", "/api/v1/nodes")
        cleanup.callback(lab.cluster.remove_all_pods)
        yield Rig(lab, cleanup)
