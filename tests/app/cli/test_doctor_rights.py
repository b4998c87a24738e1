"""What `berth doctor` says of the storage kinds that an account may not read."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from app.dialects.core.storage import STORAGE_KINDS
from app.doctor import permissions
from app.doctor.installation import Installation
from app.kube.client import ApiError
from app.settings import Settings

CONSEQUENCE = "so Berth evicts for a pod with a PersistentVolumeClaim only on nodes that"


@pytest.fixture
def check(monkeypatch):
    monkeypatch.setattr(permissions, "path_of", AsyncMock(side_effect=ApiError(404, "not served")))

    def check(*denied, deployment=None):
        def review(method, path, body):
            asked = body["spec"]["resourceAttributes"]
            return {"status": {"allowed": f"{asked['verb']} {asked['resource']}" not in denied}}

        api = AsyncMock(call=AsyncMock(side_effect=review))
        installed = Installation(Settings(), "berth", deployment, account="berth")
        return asyncio.run(permissions.check_permissions(api, installed))

    return check


def test_it_names_the_kind_and_what_follows(check):
    found = check("watch csinodes", "list persistentvolumes", "watch persistentvolumes")

    named = "berth may not list or watch persistentvolumes, watch csinodes.storage.k8s.io"
    assert found.verdict == "failed"
    assert found.message.startswith(f"{named}, {CONSEQUENCE}")


def test_no_storage_kind_is_cut_from_a_long_list(check):
    plurals = [kind.plural for kind in STORAGE_KINDS]

    found = check("list nodes", *(f"list {each}" for each in plurals))

    assert found.message.startswith("berth may not list nodes; it also may not list persistent")
    assert [each for each in plurals if f"list {each}" not in found.message] == []


def test_other_rights_have_no_such_consequence(check):
    assert check().verdict == "ok"
    assert check("list nodes").message == "berth may not list nodes"


@pytest.mark.parametrize("on_openshift", [True, False])
def test_holders_need_an_scc_only_on_openshift(check, on_openshift):
    annotations = {"openshift.io/required-scc": "restricted-v2"} if on_openshift else {}
    deployment = {"spec": {"template": {"metadata": {"annotations": annotations}, "spec": {}}}}

    found = check("use securitycontextconstraints", deployment=deployment)

    assert ("may not use securitycontextconstraints" in found.message) == on_openshift
