import pytest

from tests.support.http import NODES, PODS, serving


@pytest.fixture(scope="package")
def berth(tmp_path_factory):
    """`berth serve --snapshot`, shared by the tests that change nothing."""
    with serving(tmp_path_factory.mktemp("berth"), NODES + PODS) as client:
        yield client


@pytest.fixture
def own_berth(tmp_path):
    with serving(tmp_path, NODES + PODS) as client:
        yield client
