"""What Berth does for Volcano's controllers, in the place of its scheduler."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from app.dialects.decoding.lenient import convert
from app.dialects.schedulers import volcano
from app.dialects.workloads.detaching import detach_patch, reattach_patch
from app.doctor import permissions
from app.doctor.installation import Installation
from app.kube.client import ApiError
from app.settings import Settings
from app.watches.volcano import PendingPodGroups, PodGroupObject
from app.writers import pod_group_phases
from tests.support.operator_workloads import jobset, kubeflow_job, replicated, volcano_job
from tests.support.workloads import GrouperHarness, reference_to

BERTH, ALIASED = ["berth"], ["berth", "volcano"]
UNNAMED = kubeflow_job("PyTorchJob", schedulerName=None)


def writes_for(monkeypatch, owner, names, *, phase="", synced=True, status=200):
    """Run the writer for three rounds over one PodGroup, and return the bodies that it sent."""
    runtime = Mock(reader=GrouperHarness(owner).reader, settings=Settings(schedulerNames=names))
    runtime.scheduler.synced = synced
    watch, patcher = PendingPodGroups(runtime, Mock()), Mock(write=AsyncMock(return_value=status))
    metadata = {"name": "group", "namespace": "default", "uid": "group", "resourceVersion": "7"}
    metadata["ownerReferences"] = reference_to(owner)
    watch.put(convert({"metadata": metadata, "status": {"phase": phase}}, PodGroupObject), "")
    pauses = AsyncMock(side_effect=[None, None, None, asyncio.CancelledError])
    monkeypatch.setattr(pod_group_phases, "asyncio", Mock(sleep=pauses))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(pod_group_phases.PodGroupPhaseWriter(runtime, patcher, watch.objects).run())

    return [call.args[3] for call in patcher.write.await_args_list]


ADMITTED = [{"metadata": {"resourceVersion": "7"}, "status": {"phase": "Inqueue"}}]
CASES = {
    "a Job for Volcano, whose name Berth has": (volcano_job(), ALIASED, {}, ADMITTED),
    "a Job that names Berth": (volcano_job(schedulerName="berth"), BERTH, {}, ADMITTED),
    "a Job for the real Volcano": (volcano_job(), BERTH, {}, []),
    "a Job for a third scheduler": (volcano_job(schedulerName="other"), ALIASED, {}, []),
    "a PyTorchJob that its operator gives to Volcano": (UNNAMED, ALIASED, {}, ADMITTED),
    "and the same beside the real Volcano": (UNNAMED, BERTH, {}, []),
    "a PaddleJob that names Berth": (kubeflow_job("PaddleJob"), BERTH, {}, ADMITTED),
    "an owner that waits for no phase": (jobset(replicated("a")), ALIASED, {}, []),
    "a Pending group": (volcano_job(), ALIASED, {"phase": "Pending"}, ADMITTED),
    "a Running group": (volcano_job(), ALIASED, {"phase": "Running"}, []),
    "a replica that does not lead": (volcano_job(), ALIASED, {"synced": False}, []),
    "a write that fails": (volcano_job(), ALIASED, {"status": 500}, ADMITTED * 2),
}


@pytest.mark.parametrize(("owner", "names", "state", "expected"), CASES.values(), ids=CASES)
def test_which_pod_groups_are_admitted(monkeypatch, owner, names, state, expected):
    assert writes_for(monkeypatch, owner, names, **state) == expected


@pytest.mark.parametrize(("shadow", "verdict"), [(False, "failed"), (True, "ok")])
def test_doctor_wants_the_right_to_admit_them(monkeypatch, shadow, verdict):
    async def path_of(client, kind):
        if kind != volcano.POD_GROUP:
            raise ApiError(404, "not served")
        return f"/apis/{volcano.API}/podgroups"

    def review(method, path, body):
        asked = body["spec"]["resourceAttributes"]
        return {"status": {"allowed": (asked["verb"], asked["resource"]) != ("patch", "podgroups")}}

    monkeypatch.setattr(permissions, "path_of", path_of)
    api = AsyncMock(call=AsyncMock(side_effect=review))
    installed = Installation(Settings(shadow=shadow), "berth", account="berth")

    found = asyncio.run(permissions.check_permissions(api, installed))

    assert found.verdict == verdict
    assert ("may not patch podgroups.scheduling.volcano.sh" in found.message) is not shadow


def test_a_victim_passes_for_a_pod_of_an_earlier_version_of_its_job():
    def live(annotations):
        metadata = {"resourceVersion": "7", "annotations": annotations}
        return {"metadata": metadata, "status": {"phase": "Running"}}

    detached = detach_patch(live({"volcano.sh/job-version": "2"}))["metadata"]["annotations"]

    assert detached["volcano.sh/job-version"] == "-1"
    assert detach_patch(live(detached)) is None
    restored = reattach_patch(live(detached))["metadata"]["annotations"]
    assert restored == {"volcano.sh/job-version": "2", "berth.dev/detached": None}
