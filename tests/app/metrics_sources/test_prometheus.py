"""Answers that a sound Prometheus does not give on request. tests/e2e has the real one."""

import asyncio
import json
import ssl
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from app.errors import UserError
from app.metrics_sources.prometheus import Endpoint, Prometheus
from app.metrics_sources.replies import SourceError
from app.metrics_sources.sources import MetricSources
from app.settings.telemetry import TelemetrySettings
from extender.model.telemetry import PollErrorCause
from tests.support.builders import a_node
from tests.support.e2e.webhook import write_certificate

SETTINGS = TelemetrySettings(timeoutSeconds=5, signals={"s": {"query": "sum(x)"}})


def vector(*samples, **more):
    data = {"resultType": "vector", "result": list(samples)}
    return json.dumps({"status": "success", "data": data, **more})


def sample(value="1", **labels):
    return {"metric": labels or {"node": "a"}, "value": [1.5, value]}


def poll(handler, settings=SETTINGS, tls=None, **credentials):
    """Return the poll, or its trouble."""

    async def run():
        server = RawTestServer(handler, host="127.0.0.1")
        await server.start_server(ssl=tls)
        prometheus = Prometheus(Endpoint(f"{server.make_url('/prefix/')}", **credentials), 5)
        try:
            return await MetricSources(settings, prometheus, None).poll("s", {"a": a_node("a")})
        except SourceError as error:
            return error.failure
        finally:
            await prometheus.close()
            await server.close()

    return asyncio.run(run())


def answering(text, status=200, **headers):
    async def handler(request):
        assert request.path == "/prefix/api/v1/query"
        return web.Response(text=text, status=status, headers=headers)

    return handler


SCALAR = json.dumps({"status": "success", "data": {"resultType": "scalar", "result": [1, "1"]}})
ERROR = json.loads(vector(sample())) | {"status": "error", "error": "too many samples"}
ANSWERS = {
    "a proxy's page": (["<html>", 502], PollErrorCause.REFUSED, "HTTP 502"),
    "a login page": (["<html>"], PollErrorCause.UNREADABLE, "not one of Prometheus's"),
    "a reply cut short": ([vector(sample())[:-9]], PollErrorCause.UNREADABLE, "not one of"),
    "a word for a value": ([vector(sample("high"))], PollErrorCause.UNREADABLE, "not one of"),
    "an error that has data": (
        [json.dumps(ERROR), 422],
        PollErrorCause.REFUSED,
        "too many samples",
    ),
    "a scalar": ([SCALAR], PollErrorCause.UNREADABLE, "gives a scalar"),
    "no series": ([vector()], PollErrorCause.NO_SERIES, "no series"),
    "no node": ([vector(sample(job="a"))], PollErrorCause.NO_SERIES, "none of its 1 series"),
    "too much": ([" " * (33 << 20)], PollErrorCause.UNREADABLE, "over 32 MiB"),
}


@pytest.mark.parametrize(("answer", "cause", "words"), ANSWERS.values(), ids=ANSWERS.keys())
def test_an_answer_that_is_of_no_use_says_why(answer, cause, words):
    found = poll(answering(*answer))

    assert found[0] is cause
    assert words in found[1]


def test_a_redirect_is_not_followed():
    assert poll(answering("", 307, Location="/elsewhere"))[1] == "Prometheus answered HTTP 307"


def test_warnings_make_an_answer_partial_and_a_histogram_has_no_number():
    histogram = {"metric": {"node": "a"}, "histogram": [1.5, {"count": "1"}]}

    found = poll(answering(vector(sample("2e3"), histogram, warnings=["a store is down"])))

    assert (found.nodes, str(found.values)) == (["a", "a"], "[2000.0, nan]")
    assert found.error == (
        PollErrorCause.PARTIAL,
        "Prometheus's answer is partial: a store is down",
    )


def test_a_server_that_says_nothing_is_given_up_on():
    async def silent(request):
        with suppress(ConnectionError):
            await request.read()
            await asyncio.Event().wait()

    assert (
        poll(silent, SETTINGS.model_copy(update={"timeout_seconds": 0.1}))[0]
        is PollErrorCause.TIMEOUT
    )


def test_the_token_is_sent_only_to_a_server_that_the_ca_vouches_for(tmp_path):
    write_certificate(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    (token := tmp_path / "token").write_text("secret\r\n")
    seen = []

    async def handler(request):
        seen.append(request.headers["Authorization"])
        return web.Response(text=vector(sample()))

    assert "not trusted; see --prometheus-ca" in poll(handler, tls=tls, token_file=token)[1]
    assert poll(handler, tls=tls, token_file=token, authority=tmp_path / "tls.crt").values == [1]
    assert seen == ["Bearer secret"]


@pytest.mark.parametrize(
    ("url", "file", "content", "words"),
    [
        ("localhost:9090", "token_file", "t", "give one like http://prometheus:9090"),
        ("http://127.0.0.1:9", "token_file", "", "must hold a bearer token"),
        ("http://127.0.0.1:9", "token_file", "a\nb", "must hold a bearer token"),
        ("http://me:pw@127.0.0.1:9", "token_file", "t", "not both"),
        ("http://127.0.0.1:9", "authority", "", "begins with https://"),
        ("https://127.0.0.1:9", "authority", "no certificate", "as a PEM CA"),
    ],
)
def test_a_bad_flag_is_named_at_the_start(tmp_path, url, file, content, words):
    (tmp_path / "file").write_text(content)

    with pytest.raises(UserError, match=words):
        Prometheus(Endpoint(url, **{file: tmp_path / "file"}), 5)
