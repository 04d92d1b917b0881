"""Connecting as a pod's ServiceAccount, which is how every installed operator connects."""

import asyncio
import json
import os
import threading

import pytest

from guard_defaults.cluster.connecting import connect
from guard_defaults.cluster.loops import wait_until
from guard_defaults.connection import credentials
from guard_defaults.connection.client import ApiError
from guard_defaults.connection.credentials import CredentialLoader
from guard_defaults.controller.certificates import pki
from tests.support import connecting
from tests.support.connecting import AUTHORITY

OTHER_AUTHORITY = pki.new_authority(3600)
# An address for documentation. It is only ever sent to a proxy that tunnels to loopback.
SERVICE_IP = "2001:db8::1"


@pytest.fixture
def account(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    ca = pki.pem_of(AUTHORITY.chain)
    return connecting.as_pod(monkeypatch, tmp_path, "127.0.0.1", 1, "first", ca)


@pytest.fixture
def api(account, monkeypatch, request):
    """A server that answers with the token that it got. `/held` waits for `api.release`."""

    class Api(connecting.QuietHandler):
        holding, release = threading.Event(), threading.Event()

        def do_GET(self):
            if self.path == "/held":
                self.holding.set()
                self.release.wait(10)
            token = self.headers["Authorization"].split()[1]
            self.answer(401 if token == "revoked" else 200, json.dumps({"token": token}))

    host = getattr(request, "param", "127.0.0.1")
    with connecting.listening(Api, connecting.server_tls(host)) as Api.port:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(Api.port))
        yield Api
        Api.release.set()


@pytest.fixture
def a_minute_between_requests(monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_FILE_SECONDS", 0)


async def test_the_namespace_is_the_pods(account, monkeypatch):
    assert (await CredentialLoader().load()).namespace == "from-the-file"
    monkeypatch.setenv("POD_NAMESPACE", "from-the-variable")
    assert (await CredentialLoader().load()).namespace == "from-the-variable"


@pytest.mark.parametrize("missing", ["token", "ca.crt"])
async def test_a_pod_without_its_files_is_told_so(account, missing):
    (account / missing).unlink()
    with pytest.raises(ApiError, match="cannot use the pod's ServiceAccount"):
        await CredentialLoader().load()


async def test_a_rotated_token_is_used_and_a_missing_file_keeps_the_last(
    account, api, a_minute_between_requests
):
    async with connect(CredentialLoader()) as cluster:
        assert await cluster.get("/") == {"token": "first"}
        (account / "token").write_text("second")
        assert await cluster.get("/") == {"token": "second"}
        (account / "token").unlink()
        assert await cluster.get("/") == {"token": "second"}


async def test_a_refused_token_is_read_again_at_once(account, api):
    (account / "token").write_text("revoked")
    async with connect(CredentialLoader()) as cluster:
        (account / "token").write_text("second")
        assert await cluster.get("/") == {"token": "second"}


async def test_only_the_pods_ca_is_trusted_and_a_new_one_is_picked_up(
    account, api, a_minute_between_requests
):
    (account / "ca.crt").write_bytes(pki.pem_of(OTHER_AUTHORITY.chain))
    async with connect(CredentialLoader()) as cluster:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await cluster.get("/")
        (account / "ca.crt").write_bytes(pki.pem_of(AUTHORITY.chain))
        assert await cluster.get("/") == {"token": "first"}


async def test_a_request_in_flight_outlasts_a_rotation_of_the_ca(
    account, api, a_minute_between_requests
):
    async with connect(CredentialLoader()) as cluster:
        in_flight = asyncio.create_task(cluster.get("/held"))
        await asyncio.wait_for(wait_until(api.holding.is_set), 10)
        (account / "ca.crt").write_bytes(pki.pem_of([*OTHER_AUTHORITY.chain, *AUTHORITY.chain]))
        await cluster.get("/")
        api.release.set()
        assert await in_flight == {"token": "first"}


@pytest.mark.parametrize("api", [SERVICE_IP], indirect=True)
async def test_an_ipv6_service_is_reached_through_a_proxy_with_a_password(api, monkeypatch):
    with connecting.http_proxy(api.port, "Basic dXNlcjpodW50ZXIy") as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:hunter2@127.0.0.1:{port}")
        async with connect(CredentialLoader()) as cluster:
            assert cluster.server == f"https://[{SERVICE_IP}]:{api.port}"
            assert await cluster.get("/") == {"token": "first"}


@pytest.mark.parametrize(
    ("variables", "proxy"),
    [
        ({}, "http://upper.example"),
        ({"NO_PROXY": "2001:db8::/32"}, None),
        ({"no_proxy": SERVICE_IP}, None),
        ({"https_proxy": "lower.example"}, "http://upper.example"),
    ],
)
async def test_a_pod_chooses_its_proxy_as_kubectl_does(account, monkeypatch, variables, proxy):
    usual = {"KUBERNETES_SERVICE_HOST": SERVICE_IP, "HTTPS_PROXY": "upper.example"}
    for name, value in (usual | variables).items():
        monkeypatch.setenv(name, value)
    chosen = (await CredentialLoader().load()).endpoint.proxy
    assert (chosen and chosen.url) == proxy
