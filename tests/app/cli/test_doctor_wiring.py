"""Which waiting pods `berth doctor` calls unwired."""

import asyncio
from unittest.mock import Mock

from app.doctor.installation import Installation
from app.doctor.wiring import check_wiring
from app.settings import Settings
from app.simulate.builders import pod_manifest
from tests.support.builders import share

FINE = [
    pod_manifest("whole"),
    pod_manifest("wired", 0, annotations=share(0.5)),
    pod_manifest("theirs", 0, annotations=share(0.5), wired=False, schedulerName="kai-scheduler"),
]


def check(*pods):
    async def each(*_, **__):
        for pod in pods:
            yield pod

    return asyncio.run(check_wiring(Mock(each=each), Installation(Settings(), "berth", None)))


def test_it_names_only_berths_sharers_that_lack_the_variable():
    found = check(*FINE, pod_manifest("bare", 0, annotations=share(0.5), wired=False))

    assert (found.verdict, found.message.rpartition(": ")[2]) == ("warning", "default/bare")
    assert check(*FINE).verdict == "ok"
