"""What `berth doctor` says of nodes whose agents refuse sharers."""

import asyncio
from unittest.mock import AsyncMock

from msgspec.json import encode

from app.doctor.checks import _check_sharing
from app.doctor.installation import Installation
from app.settings import Settings
from app.simulate.builders import node_manifest
from tests.support.builders import report


def check(**causes):
    api = AsyncMock()
    nodes = [node_manifest(n, annotations=report(8, cannotShare=why)) for n, why in causes.items()]
    api.client.request_once.return_value = encode({"metadata": {}, "items": nodes})
    return asyncio.run(_check_sharing(api, Installation(Settings(), "berth")))


def test_a_node_that_cannot_share_is_named_with_the_cause():
    assert check(a="").verdict == "ok"
    assert check(a="", b="no spec")[:2] == ("warning", "no GPU of b can be shared: no spec")
