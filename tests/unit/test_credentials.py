"""Without kubectl, a kubeconfig means what it means to kubectl, or is refused by name."""

import os

import pytest
from kubernetes.aio.config import incluster_config

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cluster.credentials import Source, proxy_for
from tests.support.connecting import kubeconfig, plugin

SERVER = {"server": "https://127.0.0.1:1"}


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("KUBE"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("cluster", "user", "says"),
    [
        ({}, {"as": "viewer"}, 'the field "as" '),
        ({}, {"as-groups": ["a"]}, '"as-groups"'),
        ({}, {"as-uid": "7"}, '"as-uid"'),
        ({}, {"as-user-extra": {"a": ["b"]}}, '"as-user-extra"'),
        ({}, {"auth-provider": {"name": "azure"}}, 'auth-provider "azure"'),
        ({"proxy-url": "socks5://127.0.0.1:1"}, {}, "proxy-url"),
        ({"server": ""}, {}, "has no server"),
    ],
)
async def test_a_field_that_would_be_ignored_is_refused(tmp_path, cluster, user, says):
    file = kubeconfig(tmp_path / "config", SERVER | cluster, user)
    with pytest.raises(CannotRunError, match=says):
        await Source(str(file)).load()


async def test_empty_fields_and_other_contexts_are_no_reason_to_refuse(tmp_path):
    mine = kubeconfig(tmp_path / "a", SERVER | {"proxy-url": ""}, {"as": "", "exec": None}, "a")
    other = kubeconfig(tmp_path / "b", SERVER, {"as": "viewer"}, "b")
    assert (await Source(f"{mine}{os.pathsep}{other}").load()).context == "a"


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({}, "printed no token or certificate"),
        ({"command": "./absent", "installHint": "brew install it"}, "brew install it"),
    ],
)
async def test_a_plugin_that_gives_nothing_is_named(tmp_path, fields, says):
    file = kubeconfig(tmp_path / "config", SERVER, plugin(tmp_path, "", {}, **fields))
    with pytest.raises(CannotRunError, match=says):
        await Source(str(file)).load()


async def test_loading_again_never_leads_to_another_server(tmp_path):
    source = Source(str(kubeconfig(tmp_path / "config", SERVER, {})))
    await source.load()
    kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:2"}, {})
    with pytest.raises(CannotRunError, match="its server has changed"):
        await source.load()


async def test_a_pod_uses_its_account_unless_a_context_is_named(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("the-pods")
    for name in ("SERVICE_TOKEN_FILENAME", "SERVICE_CERT_FILENAME"):
        monkeypatch.setattr(incluster_config, name, str(tmp_path / "token"))
    monkeypatch.setenv("POD_NAMESPACE", "ours")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))
    source = Source()
    for loaded in (await source.load(), await source.load()):
        assert (loaded.server, loaded.namespace, loaded.context) == (SERVER["server"], "ours", None)
        assert "the-pods" in await loaded.configuration.get_api_key_with_prefix("BearerToken")
    with pytest.raises(CannotRunError, match="no kubeconfig"):
        await Source(context="staging").load()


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
    assert proxy_for(f"https://{host}", None) == (None if direct else "http://proxy.example:3128")
    assert proxy_for(f"https://{host}", "http://named.example") == "http://named.example"
