"""What Berth makes of metrics-server's answer."""

import asyncio
from unittest.mock import AsyncMock

from msgspec.json import encode

from app.metrics_sources.metrics_server import MetricsServer
from tests.support.builders import a_node


def test_its_memory_is_marked_as_including_page_cache():
    client, item = AsyncMock(), {"metadata": {"name": "a"}, "usage": {"cpu": "2", "memory": "1Gi"}}
    client.request.side_effect = [encode({"items": [item]}), encode({"items": []})]

    usage = asyncio.run(MetricsServer(client).read({"a": a_node("a")}))

    assert [list(each.values) for each in usage.nodes] == [[2000], [1 << 30]]
    assert usage.includes_cache
