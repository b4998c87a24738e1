import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With `-n 2`, one worker has the shared control plane and the other all the rest."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("lab" if "lab" in item.fixturenames else "other"))
