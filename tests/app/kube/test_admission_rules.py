"""One dry run stands for a large set only if no admission rule could tell its pods apart."""

import asyncio

import pytest
from aiohttp import web
from msgspec.structs import replace

from app.kube.admission_rules import uids_to_dry_run
from tests.app.kube.servers import client_of, refusal
from tests.support.builders import a_pod

PODS = [replace(a_pod(f"p{n}"), namespace="ab"[n % 2]) for n in range(32)]


def webhook(*resources, group=""):
    rules = [{"apiGroups": [group], "resources": resources}]
    return "validatingwebhookconfigurations", {"webhooks": [{"rules": rules}]}


def policy(*resources):
    rules = [{"apiGroups": ["*"], "resources": resources}]
    return "mutatingadmissionpolicies", {"spec": {"matchConstraints": {"resourceRules": rules}}}


@pytest.mark.parametrize(
    ("kind", "item", "dry_runs"),
    [
        (*webhook("pods", "*", "pods/eviction"), 2),
        (*webhook("*/*", group="apps"), 2),
        (*webhook("pods/binding"), 32),
        (*webhook("pods/*"), 32),
        (*policy("*/binding"), 32),
        (*policy("*/*"), 32),
        ("mutatingadmissionpolicies", 404, 2),
        ("mutatingwebhookconfigurations", 403, 32),
        ("mutatingwebhookconfigurations", {"webhooks": 1}, 32),
    ],
)
def test_how_many_bindings_are_dry_run(tmp_path, kind, item, dry_runs):
    def answer(request):
        if not request.path.endswith(kind):
            return web.json_response({"items": None})
        return refusal(item) if isinstance(item, int) else web.json_response({"items": [item]})

    async def ask():
        async with client_of(answer, tmp_path) as client:
            return await uids_to_dry_run(client, "binding", PODS)

    assert len(asyncio.run(ask())) == dry_runs
