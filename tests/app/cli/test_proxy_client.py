"""What the commands advise when the API server cannot reach Berth."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from app.cli.proxy_client import ProxyClient
from app.errors import UserError
from app.kube.client import ApiError, SilenceError


@pytest.mark.parametrize(
    ("error", "may_be_a_firewall"),
    [
        (ApiError(503, "error trying to reach service: i/o timeout"), True),
        (SilenceError(0, "the API server did not answer in time"), True),
        (ApiError(0, "cannot reach the API server"), False),
        (ApiError(403, "forbidden"), False),
    ],
)
def test_a_closed_status_port_is_suggested(error, may_be_a_firewall):
    berth = ProxyClient(AsyncMock(request=AsyncMock(side_effect=error)), "berth/status", "default")

    with pytest.raises(UserError) as failure:
        asyncio.run(berth.request("/status", {}))

    assert ("status.port" in str(failure.value)) == may_be_a_firewall
