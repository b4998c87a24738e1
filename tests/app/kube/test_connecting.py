"""The client connects wherever kubectl does: proxies, authorities and credential plugins."""

import asyncio
import json
import os
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
import uvloop
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.certificates import issue
from app.errors import UserError
from app.kube.client import ApiError
from app.kube.kubeconfig import load_configuration, namespace_of
from app.kube.proxies import proxy_for
from tests.app.kube import servers
from tests.app.kube.servers import LOOPBACK, client_of, proxy, write_kubeconfig

V1 = "client.authentication.k8s.io/v1"
PEM = serialization.Encoding.PEM

EXEMPT = [
    ("10.96.0.0/12", "https://10.96.0.1", True),
    ("10.96.0.0/12", "https://10.112.0.1", False),
    ("a.test, 10.96.0.5/12 ,", "https://10.96.0.1:6443", True),
    ("fd00::/8", "https://[fd00::1]:443", True),
    ("fd00::/8", "https://10.96.0.1", False),
    ("fd00::1", "https://[fd00:0::1]", True),
    ("[fd00::1]:443", "https://[fd00::1]", True),
    ("10.96.0.1:443", "https://10.96.0.1", True),
    ("10.96.0.1:443", "https://10.96.0.1:6443", False),
    ("0.1", "https://10.96.0.1", False),
    ("10.96.0.0/12", "https://api.test", False),
    ("Corp.Test", "https://api.corp.test", True),
    ("corp.test", "https://corp.test", True),
    ("corp.test", "https://notcorp.test", False),
    (".corp.test", "https://corp.test", False),
    ("*.corp.test", "https://api.corp.test", True),
    ("corp.test:6443", "https://corp.test:6443", True),
    ("corp.test:6443", "https://corp.test", False),
    ("a.test,*", "https://10.96.0.1", True),
    ("", "https://api.test.", False),
    ("", "https://127.0.0.2:6443", True),
    ("", "https://localhost", True),
]


@pytest.mark.parametrize(("no_proxy", "server", "is_exempt"), EXEMPT)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, no_proxy, server, is_exempt):
    variables = {"HTTPS_PROXY": "proxy.test:3128", "https_proxy": "other", "no_proxy": no_proxy}
    monkeypatch.setattr(os, "environ", variables)

    assert proxy_for(server) == (None if is_exempt else "http://proxy.test:3128")


def certify(name, issuer=None, *, is_ca=False):
    """Return a certificate with no key identifiers, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signing_key = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(signer, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.BasicConstraints(is_ca, None), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    return builder.sign(signing_key, hashes.SHA256()), key


def tls_of(folder, name="localhost", authority=None):
    """Return a server's context, and the cluster's entry that trusts it."""
    authority = authority or certify("ca", is_ca=True)
    certificate, key = certify(name, authority)
    private = key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "server.pem").write_bytes(certificate.public_bytes(PEM) + private)
    (folder / "ca.crt").write_bytes(authority[0].public_bytes(PEM))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return context, {"certificate-authority": "ca.crt"}


async def token_seen(folder, **options):
    def echo(request):
        return web.Response(text=request.headers.get("Authorization", ""))

    async with client_of(echo, folder, host="localhost", **options) as client:
        return (await client.request("GET", "/")).decode()


@pytest.mark.parametrize("is_intermediate", [False, True])
def test_an_authority_needs_no_key_identifiers_and_need_be_no_root(tmp_path, is_intermediate):
    root = certify("root", is_ca=True) if is_intermediate else None
    tls, cluster = tls_of(tmp_path, authority=certify("ca", root, is_ca=True))

    assert asyncio.run(token_seen(tmp_path, tls=tls, cluster=cluster)) == "Bearer t"


@pytest.mark.parametrize("wrong", ["name", "tls-server-name", "authority"])
def test_a_wrong_certificate_is_refused_unless_the_kubeconfig_says_not_to_look(tmp_path, wrong):
    tls, cluster = tls_of(tmp_path, "other" if wrong == "name" else "localhost")
    if wrong == "authority":
        tls_of(tmp_path)
    if wrong == "tls-server-name":
        cluster[wrong] = "other"

    with pytest.raises(ApiError, match="certificate verify failed"):
        asyncio.run(token_seen(tmp_path, tls=tls, cluster=cluster))
    assert asyncio.run(token_seen(tmp_path, tls=tls, cluster={"insecure-skip-tls-verify": True}))


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize(
    ("prefix", "handshake", "expected"),
    [
        ("http://", servers.http_connect, ["localhost"]),
        ("socks5://", servers.socks5, ["localhost"]),
        ("socks5://me:p%40ss@", servers.socks5, ["me:p@ss", "localhost"]),
    ],
)
def test_a_proxy_carries_tls_and_resolves_the_name(tmp_path, run, prefix, handshake, expected):
    tls, cluster = tls_of(tmp_path, "kubernetes")

    async def through_it():
        async with proxy(handshake) as (address, asked):
            added = {"proxy-url": prefix + address, "tls-server-name": "kubernetes"}
            return await token_seen(tmp_path, tls=tls, cluster=cluster | added), asked

    assert run(through_it()) == ("Bearer t", expected)


@pytest.mark.parametrize(
    ("scheme", "error", "words"),
    [
        ("http", ApiError, "the proxy answers 407"),
        ("socks5", ApiError, "cannot reach the API server"),
        ("ftp", UserError, "must begin with http://, https:// or socks5://"),
    ],
)
def test_a_proxys_failure_is_named_without_its_password(tmp_path, scheme, error, words):
    tls, cluster = tls_of(tmp_path)

    async def through_it():
        async with proxy(servers.refusing) as (address, _):
            added = {"proxy-url": f"{scheme}://me:hunter2@{address}"}
            await token_seen(tmp_path, tls=tls, cluster=cluster | added)

    with pytest.raises(error, match=words) as failure:
        asyncio.run(through_it())
    assert "hunter2" not in str(failure.value)


def plugin(folder, script, **options):
    """Return a user whose plugin is a shell script beside the kubeconfig."""
    (folder / "login").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "login").chmod(0o700)
    return {"exec": {"apiVersion": V1, "command": "./login", "env": None} | options}


def printing(api_version=V1, **status):
    reply = {"apiVersion": api_version, "kind": "ExecCredential", "status": status}
    return f"cat <<END\n{json.dumps(reply)}\nEND"


@pytest.fixture
def terminal():
    """Make standard input a terminal, and return the descriptor that types on it."""
    before, (keyboard, device) = os.dup(0), os.openpty()
    os.dup2(device, 0)
    yield keyboard
    os.dup2(before, 0)
    for each in (before, keyboard, device):
        os.close(each)


@pytest.mark.parametrize(
    ("mode", "token"), [("IfAvailable", "true-123"), ("Always", "true-123"), ("Never", "false-")]
)
def test_a_plugin_prompts_on_the_terminal(tmp_path, capfd, terminal, mode, token):
    script = (
        'echo "Code?" >&2; read code; told=$(echo "$KUBERNETES_EXEC_INFO" | grep -Eo "true|false")'
    )
    user = plugin(tmp_path, f"{script}\n{printing(token='$told-$code')}", interactiveMode=mode)
    os.write(terminal, b"123\n")

    assert asyncio.run(token_seen(tmp_path, user=user)) == f"Bearer {token}"
    assert "Code?" in capfd.readouterr().err


@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_plugin_is_told_of_the_cluster_if_it_asks(tmp_path, is_wanted):
    tls, cluster = tls_of(tmp_path)
    cluster["extensions"] = [{"name": "client.authentication.k8s.io/exec", "extension": {"a": 1}}]
    options = {"args": [str(tmp_path / "told")], "env": [{"name": "WHO", "value": "me"}]}
    script = f'echo "$KUBERNETES_EXEC_INFO" > "$1"\n{printing(token="$WHO")}'
    user = plugin(tmp_path, script, provideClusterInfo=is_wanted, **options)

    assert asyncio.run(token_seen(tmp_path, tls=tls, cluster=cluster, user=user)) == "Bearer me"

    written = json.loads((tmp_path / "kubeconfig").read_text())["clusters"][0]["cluster"]
    authority = b64encode((tmp_path / "ca.crt").read_bytes()).decode()
    info = {
        "server": written["server"],
        "certificate-authority-data": authority,
        "config": {"a": 1},
    }
    told = json.loads((tmp_path / "told").read_text())
    assert told["spec"].get("cluster") == (info if is_wanted else None)


@pytest.mark.parametrize(
    ("own", "seen"),
    [
        ({"token": "own"}, "Bearer own"),
        ({"tokenFile": "token"}, "Bearer filed"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"client-certificate": "own.crt", "client-key": "own.key"}, ""),
        ({"token": "own", "exec": None}, "Bearer own"),
    ],
)
def test_a_user_with_credentials_of_its_own_runs_no_plugin(tmp_path, own, seen):
    (tls, cluster), user = tls_of(tmp_path), plugin(tmp_path, "exit 1") | own
    contents = (b"filed", *issue([LOOPBACK]))
    for name, content in zip(("token", "own.crt", "own.key"), contents, strict=True):
        (tmp_path / name).write_bytes(content)

    assert asyncio.run(token_seen(tmp_path, tls=tls, cluster=cluster, user=user)) == seen


def test_a_null_is_read_as_an_absent_field(tmp_path):
    nulls = dict.fromkeys(("args", "installHint", "interactiveMode", "provideClusterInfo"))
    script = printing(token="t", clientCertificateData=None, clientKeyData=None)
    user = plugin(tmp_path, script, env=[{"name": "A", "value": None}], **nulls) | {"token": None}

    assert asyncio.run(token_seen(tmp_path, user=user)) == "Bearer t"


def test_a_plugin_may_give_a_client_certificate(tmp_path):
    (tls, cluster), (certificate, key) = tls_of(tmp_path), issue([LOOPBACK])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=certificate.decode())
    script = printing(clientCertificateData=certificate.decode(), clientKeyData=key.decode())
    user = plugin(tmp_path, script)

    assert asyncio.run(token_seen(tmp_path, tls=tls, cluster=cluster, user=user)) == ""


@pytest.mark.parametrize(
    ("script", "options", "words"),
    [
        ("exit 3", {}, "plugin ./login ended with status 3"),
        ("echo hello", {}, "printed no ExecCredential"),
        (printing(), {}, "neither a token nor a certificate"),
        (printing("v0", token="t"), {}, "answered in v0"),
        ("", {"command": "./absent", "installHint": "Get it."}, "No such file.* Get it."),
        ("", {"interactiveMode": "Always"}, "standard input is not a terminal"),
        ("", {"interactiveMode": "Often"}, "cannot use the kubeconfig.*interactiveMode"),
    ],
)
def test_a_plugins_failure_is_named(tmp_path, monkeypatch, script, options, words):
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)

    with pytest.raises(UserError, match=words):
        asyncio.run(token_seen(tmp_path, user=plugin(tmp_path, script, **options)))


@pytest.mark.parametrize(("context", "chosen"), [(None, "first"), ("second", "second")])
def test_of_several_kubeconfigs_the_first_names_the_context(tmp_path, monkeypatch, context, chosen):
    paths = [
        write_kubeconfig(tmp_path / name, {"server": f"https://{name}.test"}, context=name)
        for name in ("first", "second")
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", *paths])))

    assert asyncio.run(load_configuration(None, context)).host == f"https://{chosen}.test"
    assert namespace_of(None, context) == f"of-{chosen}"
