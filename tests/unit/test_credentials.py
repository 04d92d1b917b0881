"""Reading a kubeconfig as kubectl does. tests/e2e/test_connecting.py compares with the real one."""

import asyncio
import contextlib
import json
import os
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
from kubernetes.aio.config import incluster_config

from guard_defaults.cluster.connecting import connect
from guard_defaults.connection import addresses, exec_plugin
from guard_defaults.connection.client import ApiError
from guard_defaults.connection.credentials import CredentialLoader
from tests.support import connecting
from tests.support.command import run
from tests.support.connecting import CA_DATA, kubeconfig, plugin

SERVER = {"server": "https://127.0.0.1:1"}
SECRET = "hunter2"
LOGIN = f"user:{SECRET}"
BASIC = "dXNlcjpodW50ZXIy"
"""LOGIN in base64."""
ROTATED = {"id_token": connecting.jwt(4_000_000_000), "refresh_token": "second"}
REFRESHED = "Authorization", f"Bearer {ROTATED['id_token']}"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("KUBE"):
            monkeypatch.delenv(name)


@pytest.fixture
def loader(tmp_path):
    def loader(user, cluster=None):
        return CredentialLoader(
            str(kubeconfig(tmp_path / "config", SERVER | (cluster or {}), user))
        )

    return loader


@pytest.fixture
def api():
    """A server that takes only the token `new`, answers with the headers, and lives in 2001."""

    class Api(connecting.QuietHandler):
        def do_GET(self):
            status = 200 if self.headers["Authorization"] == "Bearer new" else 401
            self.answer(status, json.dumps(dict(self.headers)))

        def date_time_string(self):
            return "Sat, 03 Feb 2001 04:05:06 GMT"

    with connecting.listening(Api, connecting.server_tls()) as port:
        yield {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": CA_DATA}


@pytest.mark.parametrize(
    ("cluster", "user", "says"),
    [
        ({}, {"as-groups": ["a"]}, 'but no "as"'),
        ({}, {"as-uid": "7"}, 'but no "as"'),
        ({}, {"as-user-extra": {"a": ["b"]}}, 'but no "as"'),
        ({}, {"as": "a\nImpersonate-Group: b"}, "control character"),
        ({}, {"auth-provider": {"name": "azure"}}, 'auth-provider "azure"'),
        ({}, connecting.oidc_user("http://127.0.0.1:1"), "issuer must use https"),
        ({}, {"client-certificate-data": "YQ=="}, "no client-key"),
        ({"proxy-url": "socks4://127.0.0.1:1"}, {}, "proxy-url must start with"),
        ({"server": ""}, {}, "has no server"),
    ],
)
async def test_a_field_that_cannot_be_honoured_is_refused(loader, cluster, user, says):
    with pytest.raises(ApiError, match=says):
        await loader(user, cluster).load()


async def test_empty_fields_and_other_contexts_play_no_part(tmp_path):
    mine = kubeconfig(tmp_path / "a", SERVER | {"proxy-url": ""}, {"as": "", "exec": None}, "a")
    other = kubeconfig(tmp_path / "b", SERVER, {"as": "viewer"}, "b")
    loaded = await CredentialLoader(f"{mine}{os.pathsep}{other}").load()
    assert (loaded.context, loaded.headers) == ("a", [])


@pytest.mark.parametrize(
    ("server", "user", "authorization"),
    [
        ("https://127.0.0.1:1", {"username": "user", "password": SECRET}, f"Basic {BASIC}"),
        (f"https://{LOGIN}@127.0.0.1:1", {}, f"Basic {BASIC}"),
        (f"https://{LOGIN}@127.0.0.1:1", {"token": "a"}, "Bearer a"),
        ("http://127.0.0.1:1", {"token": "a"}, None),
        (f"http://{LOGIN}@localhost:1", {}, None),
        ("http://api.invalid", {"token": "a"}, None),
    ],
)
async def test_which_authorization_is_sent(loader, server, user, authorization):
    loaded = await loader(user, {"server": server}).load()
    assert dict(loaded.headers).get("Authorization") == authorization
    assert SECRET not in repr(loaded)


async def test_a_plain_http_server_gets_no_token_and_the_user_is_told_why(loader):
    received = []

    class Plain(connecting.QuietHandler):
        def do_GET(self):
            received.append(str(self.headers))
            self.answer(401)

    with connecting.listening(Plain) as port:
        plain = loader({"token": SECRET}, {"server": f"http://127.0.0.1:{port}"})
        async with connect(plain) as cluster:
            with pytest.raises(ApiError, match="sent only over https"):
                await cluster.get("/")
    assert received
    assert not any(SECRET in headers for headers in received)


@contextlib.contextmanager
def piped(file):
    """The path that a shell gives for `<(cat FILE)`."""
    with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
        yield f"/dev/fd/{cat.stdout.fileno()}"


async def test_a_kubeconfig_from_a_pipe_is_kept_with_the_tokens_that_it_has_refreshed(tmp_path):
    with connecting.oidc_issuer(ROTATED) as issuer:
        file = kubeconfig(tmp_path / "config", SERVER, connecting.oidc_user(issuer))
        with piped(file) as pipe:
            loader = CredentialLoader(pipe)
            first = await loader.load()
        assert (await loader.load()).headers == first.headers == [REFRESHED]


async def test_a_kubeconfig_of_countless_small_values_is_refused(tmp_path):
    (tmp_path / "config").write_text(f"x: [{'[],' * 600_000}]")
    with pytest.raises(ApiError, match="config has over 500,000 values"):
        await CredentialLoader(str(tmp_path / "config")).load()


async def test_an_endless_kubeconfig_is_refused():
    with pytest.raises(ApiError, match="zero is over 32 MiB"):
        await CredentialLoader("/dev/zero").load()


async def test_commands_that_start_together_spend_the_refresh_token_once(loader, tmp_path):
    with connecting.oidc_issuer(ROTATED) as issuer:
        loaders = [loader(connecting.oidc_user(issuer)) for _ in range(2)]
        loaded = await asyncio.gather(*(each.load() for each in loaders))
    assert [each.headers for each in loaded] == [[REFRESHED], [REFRESHED]]
    assert [file.name for file in tmp_path.iterdir()] == ["config"]


async def test_a_kubeconfig_that_kubectl_has_locked_is_left_alone(loader, tmp_path, monkeypatch):
    monkeypatch.setattr("guard_defaults.connection.kubeconfig._LOCK_WAIT_SECONDS", 0)
    (lock := tmp_path / "config.lock").touch()
    with connecting.oidc_issuer(ROTATED) as issuer:
        locked = loader(connecting.oidc_user(issuer))
        before = (tmp_path / "config").read_text()
        with pytest.raises(ApiError, match=f"delete {lock}"):
            await locked.load()
        assert (tmp_path / "config").read_text() == before
        lock.unlink()
        assert (await locked.load()).headers == [REFRESHED]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({}, "printed no token or certificate"),
        ({"command": "./absent", "installHint": "brew install it"}, "brew install it"),
    ],
)
async def test_a_plugin_that_gives_nothing_is_named(loader, tmp_path, fields, says):
    with pytest.raises(ApiError, match=says):
        await loader(plugin(tmp_path, "", {}, **fields)).load()


async def test_requests_that_are_refused_together_run_the_plugin_once(loader, api, tmp_path):
    count = f"echo run >> {tmp_path}/runs"
    async with connect(loader(plugin(tmp_path, count, {"token": "old"}), api)) as cluster:
        plugin(tmp_path, count, {"token": "new"})
        await asyncio.gather(*(cluster.get("/") for _ in range(3)))
    assert (tmp_path / "runs").read_text() == "run\nrun\n"


def test_a_plugin_that_is_interrupted_as_it_starts_ends_quietly(caplog):
    entry = {"apiVersion": connecting.EXEC_VERSION, "command": "true"}

    async def interrupt():
        running = asyncio.create_task(exec_plugin.run(entry, SERVER))
        await asyncio.sleep(0)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    # The plugin's own end races with the interrupt, so one round shows little.
    for _ in range(200):
        asyncio.run(interrupt())
    assert caplog.messages == []


async def test_a_plugin_runs_again_when_its_token_expires(loader, api, tmp_path):
    expired = {"token": "new", "expirationTimestamp": "2001-01-01T00:00:00Z"}
    count = f"echo run >> {tmp_path}/runs"
    async with connect(loader(plugin(tmp_path, count, expired), api)) as cluster:
        plugin(tmp_path, count, {"token": "new"})
        for _ in range(3):
            await cluster.get("/")
    assert (tmp_path / "runs").read_text() == "run\nrun\n"


async def test_loading_again_never_leads_to_another_server(loader):
    first = loader({})
    await first.load()
    loader({}, {"server": "https://127.0.0.1:2"})
    with pytest.raises(ApiError, match="its server has changed"):
        await first.load()


async def test_a_pod_uses_its_account_unless_a_context_is_named(tmp_path, monkeypatch):
    for name in ("SERVICE_TOKEN_FILENAME", "SERVICE_CERT_FILENAME"):
        monkeypatch.setattr(incluster_config, name, str(tmp_path / "token"))
    monkeypatch.setenv("POD_NAMESPACE", "ours")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))
    loader = CredentialLoader(as_user="viewer")
    for token in ("first", "rotated"):
        (tmp_path / "token").write_text(f"{token}\n")
        loaded = await loader.load()
        assert (loaded.endpoint.server.url, loaded.namespace) == (SERVER["server"], "ours")
        assert loaded.context is None
        assert dict(loaded.headers) == {
            "Authorization": f"bearer {token}",
            "Impersonate-User": "viewer",
        }
        assert loaded.renew_at <= time.monotonic() + 60
    with pytest.raises(ApiError, match="no kubeconfig"):
        await CredentialLoader(context="staging").load()


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("192.0.2.1:443", "example.org, 192.0.2.0/24", True),
        ("192.0.2.1:443", "198.51.100.0/24", False),
        ("[2001:db8::1]:443", "2001:db8::/32", True),
        ("api.example.com", ".example.com", True),
        ("api.example.com", "*.example.com", True),
        ("api.example.com:6443", "api.example.com:443", False),
        ("api.example.com", "*", True),
        ("api.example.com", "", False),
        ("127.0.0.1:6443", "", True),
        ("localhost", "", True),
    ],
)
def test_the_environments_proxy_is_chosen_as_in_go(monkeypatch, host, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    server = addresses.Address(f"https://{host}")
    expected = None if direct else addresses.Address("http://proxy.example:3128")
    assert addresses.proxy_for(server) == expected
    assert addresses.proxy_for(server, "http://named.example").url == "http://named.example"


async def test_with_a_kubeconfig_the_uppercase_proxy_variable_wins(loader, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "upper.example")
    monkeypatch.setenv("https_proxy", "lower.example")
    loaded = await loader({}, {"server": "https://api.invalid"}).load()
    assert loaded.endpoint.proxy.url == "http://upper.example"


async def test_the_time_is_the_api_servers_once_it_has_answered(loader, api):
    async with connect(loader({"token": "new"}, api)) as cluster:
        assert abs(cluster.now() - datetime.now(UTC)) < timedelta(minutes=1)
        await cluster.get("/")
        elapsed = cluster.now() - datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)
    assert timedelta(0) < elapsed < timedelta(minutes=1)


async def test_the_date_of_an_error_is_not_taken(loader, api):
    async with connect(loader({"token": "old"}, api)) as cluster:
        with pytest.raises(ApiError, match="refused our credentials"):
            await cluster.get("/")
        assert abs(cluster.now() - datetime.now(UTC)) < timedelta(minutes=1)


def assert_fails_without_credentials(file, says):
    ran = run("report", f"--kubeconfig={file}")
    assert (ran.code, ran.out) == (2, ""), ran.err
    assert says in ran.err
    assert SECRET not in ran.err
    assert BASIC not in ran.err


@pytest.mark.parametrize(
    ("status", "scheme", "setting"),
    [
        (403, "https", "HTTPS_PROXY"),
        (407, "https", "HTTPS_PROXY"),
        (502, "https", "HTTPS_PROXY"),
        (407, "https", "proxy-url"),
        (407, "http", "HTTP_PROXY"),
    ],
)
def test_a_proxy_that_refuses_draws_out_no_password(tmp_path, monkeypatch, status, scheme, setting):
    # The server's name is only ever sent to the proxy below, which forwards nothing.
    cluster = {"server": f"{scheme}://{LOGIN}@api.invalid", "insecure-skip-tls-verify": True}
    with connecting.refusing_proxy(status) as port:
        url = f"http://{LOGIN}@127.0.0.1:{port}"
        if setting == "proxy-url":
            cluster[setting] = url
        else:
            monkeypatch.setenv(setting, url)
        file = kubeconfig(tmp_path / "config", cluster, {"token": SECRET})
        assert_fails_without_credentials(file, f"answered {status}")


def test_a_socks_proxy_that_refuses_draws_out_no_password(tmp_path):
    with connecting.socks_proxy(None, login=(b"user", b"other")) as port:
        cluster = SERVER | {"proxy-url": f"socks5://{LOGIN}@127.0.0.1:{port}"}
        file = kubeconfig(tmp_path / "config", cluster, {})
        assert_fails_without_credentials(file, "the SOCKS proxy failed")


@pytest.mark.parametrize(
    ("cluster", "user", "says"),
    [
        ({"server": f"https://{LOGIN}/x@127.0.0.1:1"}, {}, "its server is not a URL"),
        ({"proxy-url": f"http://{LOGIN}#x@127.0.0.1:1"}, {}, "proxy-url is not a URL"),
        ({"proxy-url": f"http://127.0.0.1:1/{SECRET}@127.0.0.1"}, {}, "proxy-url is not a URL"),
        ({"proxy-url": f"http://user:[{SECRET}]@127.0.0.1:1"}, {}, "proxy-url is not a URL"),
        ({"certificate-authority-data": f"{SECRET}="}, {}, "holds no PEM certificate"),
        ({}, {"token": f"{SECRET}\n{SECRET}"}, "control character"),
        ({}, {"client-certificate-data": "YQ==", "client-key-data": SECRET}, "is not base64"),
        ({}, {"client-certificate-data": "YQ==", "client-key-data": BASIC}, "matching pair"),
        ({}, {"exec": SECRET}, "has the wrong type"),
        ({}, connecting.oidc_user("https://127.0.0.1:1", **{"id-token": SECRET}), "not a JWT"),
    ],
)
def test_a_faulty_field_is_named_and_not_quoted(tmp_path, cluster, user, says):
    assert_fails_without_credentials(kubeconfig(tmp_path / "config", SERVER | cluster, user), says)


@pytest.mark.parametrize("text", ["", "{", "- a list", "current-context: gone\ncontexts: []"])
def test_a_broken_kubeconfig_is_named(tmp_path, text):
    (tmp_path / "config").write_text(text)
    assert_fails_without_credentials(tmp_path / "config", f"cannot use the kubeconfig {tmp_path}")


@pytest.mark.parametrize("value", ['"{}', "{}: a: b", "*{}", "!{} a", "\t{}\n\t- a"])
def test_a_yaml_error_gives_its_place_and_not_its_text(tmp_path, value):
    (tmp_path / "config").write_text(f"users:\n- user:\n    token: {value.format(SECRET)}\n")
    assert_fails_without_credentials(tmp_path / "config", "is not valid YAML at line")


@pytest.mark.parametrize(
    ("script", "says"), [("exit 3", "exit code 3"), ("true", "printed no token")]
)
def test_a_plugins_arguments_and_output_are_not_quoted(tmp_path, script, says):
    variables = [{"name": "KEY", "value": SECRET}]
    user = plugin(tmp_path, f"echo {SECRET}; {script}", args=[SECRET], env=variables)
    assert_fails_without_credentials(kubeconfig(tmp_path / "config", SERVER, user), says)


def test_an_oidc_issuers_refusal_is_not_quoted(tmp_path):
    with connecting.oidc_issuer({}) as issuer:
        user = connecting.oidc_user(issuer, **{"refresh-token": SECRET, "client-secret": SECRET})
        file = kubeconfig(tmp_path / "config", SERVER, user)
        assert_fails_without_credentials(file, "refused the refresh-token")
