"""The control plane that a worker's end-to-end tests share, and their installations of Berth."""

import os
from contextlib import ExitStack

import pytest

from app.lab import DEFAULT_KUBERNETES
from app.lab.control_plane.monitoring import Monitoring
from tests.support.e2e.installation import LabInstallation, empty_cluster_on_exit
from tests.support.e2e.operators import install_crd, manifests
from tests.support.forks import ForkingLab

PRIORITY = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 1000,
}


@pytest.fixture(scope="package")
def lab():
    """The real control plane and simulated kubelets. Tests bring their own schedulers."""
    with ForkingLab.running(os.environ.get("BERTH_LAB_KUBERNETES", DEFAULT_KUBERNETES)) as lab:
        lab.start_controller_manager()
        lab.start_kubelets()
        lab.cluster.create(PRIORITY)
        yield lab


@pytest.fixture(scope="package")
def prometheus(lab):
    """A real Prometheus, and the CRD of the policies that read it."""
    with Monitoring.running(scrape_seconds=0.2) as monitoring:
        install_crd(lab.cluster, *manifests("crds/taspolicy"))
        yield monitoring


@pytest.fixture
def monitoring(prometheus):
    """That Prometheus, with none of an earlier test's series."""
    prometheus.exporter.failing = False
    prometheus.exporter.drop()
    prometheus.wait_for("scrape_samples_scraped == 0 and up == 1")
    return prometheus


@pytest.fixture
def install(lab):
    """An installation for one test, which starts it. Such tests go before any that share one."""
    with ExitStack() as cleanup:
        empty_cluster_on_exit(cleanup, lab.cluster)
        yield LabInstallation(lab, cleanup)


@pytest.fixture(scope="module")
def module_install(lab, request):
    """One Berth and kube-scheduler for a whole module, with its `SETTINGS`."""
    with ExitStack() as cleanup:
        install = LabInstallation(lab, cleanup)
        install.start(**getattr(request.module, "SETTINGS", {}))
        yield install


@pytest.fixture
def shared_install(module_install):
    """The module's installation, with a count of this test's evictions, emptied afterwards."""
    before = module_install.metric("berth_evictions_total")
    module_install.evicted = lambda: module_install.metric("berth_evictions_total") - before
    with ExitStack() as module_install.cleanup:
        module_install.cleanup.callback(module_install.until_empty)
        empty_cluster_on_exit(module_install.cleanup, module_install.cluster)
        yield module_install
