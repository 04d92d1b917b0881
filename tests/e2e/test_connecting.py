"""We reach the cluster that kubectl reaches, as the same user, and read whatever it holds."""

import argparse
import base64
import contextlib
import json
import os
import pty
import signal
import ssl
import subprocess
import sys
import tempfile

import pytest
import uvloop
import yaml

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli import connection
from guard_defaults.cluster import resources
from guard_defaults.cluster.connecting import connect
from guard_defaults.connection.client import PAGE_BYTES, ApiError
from guard_defaults.connection.credentials import CredentialLoader
from guard_defaults.crd import definition as crd
from guard_defaults.flags import shared
from guard_defaults.sandbox.processes import free_port
from tests.support import connecting
from tests.support.api import ref
from tests.support.command import run
from tests.support.connecting import kubeconfig, plugin
from tests.support.objects import policy, service
from tests.support.sandbox import Sandbox
from tests.support.waiting import eventually

WHO = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
CAROL = connecting.self_signed("carol")


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    trusted = tmp_path_factory.mktemp("clients") / "ca.crt"
    trusted.write_text(CAROL[0])
    with Sandbox([f"--client-ca-file={trusted}"]) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def environment(sandbox, monkeypatch, tmp_path):
    """This process has the sandbox's environment. We need no kubectl, so none is on PATH."""
    for name, value in (sandbox.env | {"PATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def server(sandbox):
    return {"server": sandbox.url, "certificate-authority": str(sandbox.ca_file)}


@pytest.fixture
def use(server, tmp_path, monkeypatch):
    """Makes a kubeconfig with this user the one in KUBECONFIG."""

    def use(user, cluster=None):
        file = kubeconfig(tmp_path / "config", server | (cluster or {}), user)
        monkeypatch.setenv("KUBECONFIG", str(file))
        return file

    return use


def command(*flags):
    """A function that runs work against the cluster, as one command with these flags would."""
    parser = argparse.ArgumentParser()
    shared.add_connection(parser)
    arguments = parser.parse_args(flags)
    return lambda work: connection.run(arguments, work)


async def identity(cluster):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return (await cluster.create(WHO, review))["status"]["userInfo"]


async def place(cluster):
    return cluster.context, cluster.server, cluster.namespace


def ours(*flags):
    return command(*flags)(identity)


def operators_name():
    """Who we are on the operator's event loop, which has its own code for TLS."""

    async def ask():
        async with connect(CredentialLoader()) as cluster:
            return (await identity(cluster))["username"]

    return uvloop.run(ask())


def kubectls(sandbox, *flags):
    """Who kubectl is, or None if it fails."""
    whoami = [sandbox.bin / "kubectl", "auth", "whoami", "--output=json", *flags]
    ran = subprocess.run(whoami, stdin=subprocess.DEVNULL, capture_output=True)
    return None if ran.returncode else json.loads(ran.stdout)["status"]["userInfo"]


def agreed(sandbox, *flags):
    user = ours(*flags)
    assert user == kubectls(sandbox, *flags)
    return user["username"]


@pytest.mark.parametrize(
    "order", ["staging production", "empty absent unset staging production", "staging empty unset"]
)
def test_the_first_current_context_wins(sandbox, server, tmp_path, monkeypatch, order):
    user, elsewhere = {"token": sandbox.token}, {"server": f"https://127.0.0.1:{free_port()}"}
    kubeconfig(tmp_path / "staging", server, user, "staging", namespace="web")
    kubeconfig(tmp_path / "production", elsewhere, user, "production")
    kubeconfig(tmp_path / "unset", elsewhere, user, "unset", current=False)
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in order.split()))
    ask = command()
    assert ask(place) == ("staging", sandbox.url, "web")
    assert ask(identity) == kubectls(sandbox)


def test_a_command_stays_with_its_cluster_when_the_context_is_switched(sandbox, use, tmp_path):
    file = use({"token": sandbox.token})
    ask = command()
    before = ask(place), ask(identity)
    other = {"server": f"https://127.0.0.1:{free_port()}"}
    switched = json.loads(kubeconfig(tmp_path / "other", other, {}, "other").read_text())
    for key in ("clusters", "users", "contexts"):
        switched[key] += json.loads(file.read_text())[key]
    file.write_text(json.dumps(switched))
    assert (ask(place), ask(identity)) == before


def test_impersonation_is_as_in_kubectl(sandbox, use):
    extra = {"example.com/Team name": ["a", "b"], "scope": ["c"]}
    fields = {"as": "viewer", "as-groups": ["a", "c"], "as-uid": "7", "as-user-extra": extra}
    use({"token": sandbox.token} | fields)
    assert agreed(sandbox) == "viewer"
    assert ours()["extra"]["scope"] == ["c"]
    assert agreed(sandbox, "--as=zo\u00eb") == "zo\u00eb"
    assert agreed(sandbox, "--as=dev", "--as-group=b") == "dev"
    use({"token": sandbox.token})
    assert agreed(sandbox, "--as=dev", "--as-group=a", "--as-group=b") == "dev"


def test_a_server_may_have_a_certificate_for_another_name(sandbox, use):
    user, by_name = {"token": sandbox.token}, {"server": f"https://localhost:{sandbox.port}"}
    for cluster in [
        by_name | {"tls-server-name": "127.0.0.1"},
        by_name | {"certificate-authority": "", "insecure-skip-tls-verify": True},
    ]:
        use(user, cluster)
        assert agreed(sandbox) == "admin"


def test_a_server_is_trusted_only_by_the_kubeconfigs_ca_or_else_the_systems(
    sandbox, use, monkeypatch
):
    stranger = base64.b64encode(CAROL[0].encode()).decode()
    for cluster in [
        {"server": f"https://localhost:{sandbox.port}"},
        {"certificate-authority": "", "certificate-authority-data": stranger},
        {"certificate-authority": ""},
    ]:
        use({"token": sandbox.token}, cluster)
        assert kubectls(sandbox) is None
        with pytest.raises(CannotRunError, match="certificate verify failed"):
            ours()
    monkeypatch.setenv("SSL_CERT_FILE", str(sandbox.ca_file))
    assert agreed(sandbox) == operators_name() == "admin"


def test_a_plugin_beside_the_file_is_told_of_the_cluster_and_heard(sandbox, use, tmp_path, capfd):
    script = f'printf "Open the browser: " >&2; printf %s "$KUBERNETES_EXEC_INFO" > {tmp_path}/told'
    use(plugin(tmp_path, script, {"token": sandbox.token}, provideClusterInfo=True))
    user = ours()
    assert capfd.readouterr().err == "Open the browser: "
    told = json.loads((tmp_path / "told").read_text())
    assert user == kubectls(sandbox)
    assert told == json.loads((tmp_path / "told").read_text())


def test_a_plugin_that_fails_stops_the_command(sandbox, use, tmp_path, capfd):
    use(plugin(tmp_path, "echo 'sign-in expired' >&2; exit 3"))
    assert kubectls(sandbox) is None
    with pytest.raises(CannotRunError, match="failed with exit code 3"):
        ours()
    assert capfd.readouterr().err == "sign-in expired\n"


def test_the_same_credential_wins_as_in_kubectl(sandbox, use, tmp_path):
    use({"token": sandbox.token} | plugin(tmp_path, "exit 1"))
    assert agreed(sandbox) == "admin"
    (tmp_path / "token").write_text(f"{sandbox.token}\n")
    use({"token": "stale", "tokenFile": "token"})
    assert agreed(sandbox) == "admin"
    use(plugin(tmp_path, "", {"clientCertificateData": CAROL[0], "clientKeyData": CAROL[1]}))
    assert agreed(sandbox) == "carol"
    (tmp_path / "carol.crt").write_text(CAROL[0])
    key = base64.b64encode(CAROL[1].encode()).decode()
    use({"client-certificate": "carol.crt", "client-key-data": key} | plugin(tmp_path, "exit 1"))
    assert agreed(sandbox) == "carol"


def test_a_plugins_new_certificate_is_used_once_the_old_is_refused(use, tmp_path):
    def issuing(pair, script=""):
        status = {"clientCertificateData": pair[0], "clientKeyData": pair[1]}
        return plugin(tmp_path, script, status)

    issuing(CAROL)
    (tmp_path / "plugin").rename(tmp_path / "next")
    use(issuing(connecting.self_signed("stranger"), f'/bin/mv {tmp_path}/next "$0"'))
    assert ours()["username"] == "carol"


@pytest.fixture
def trusted_tls(sandbox):
    """For a server on 127.0.0.1 whose certificate the sandbox's CA has signed."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sandbox.folder / "tls.crt", sandbox.folder / "tls.key")
    return tls


@pytest.mark.parametrize(
    ("config", "wants_form", "rotates"),
    [
        ({"client-secret": "b"}, False, True),
        ({"id-token": connecting.jwt(1)}, True, True),
        ({"id-token": connecting.jwt(1)}, False, False),
    ],
)
def test_a_refreshed_oidc_token_is_saved(sandbox, use, config, wants_form, rotates):
    tokens = {"id_token": connecting.jwt(4_000_000_000)}
    tokens |= {"refresh_token": "second"} if rotates else {}

    def saved():
        return yaml.safe_load(file.read_text())["users"][0]["user"]["auth-provider"]["config"]

    with connecting.oidc_issuer(tokens, wants_form) as issuer:
        file = use(connecting.oidc_user(issuer, **config))
        kubectls(sandbox)
        by_kubectl = saved()
    with connecting.oidc_issuer(tokens, wants_form) as issuer:
        use(connecting.oidc_user(issuer, **config))
        # The API server does not know this issuer.
        with pytest.raises(CannotRunError, match="refused our credentials"):
            ours()
    assert saved() == by_kubectl | {"idp-issuer-url": issuer}
    assert saved()["refresh-token"] == ("second" if rotates else "first")


def test_an_oidc_issuer_that_is_not_trusted_gets_no_refresh_token(use):
    with connecting.oidc_issuer({}) as issuer:
        use(connecting.oidc_user(issuer, **{"idp-certificate-authority-data": ""}))
        with pytest.raises(CannotRunError, match="certificate verify failed"):
            ours()


@pytest.mark.parametrize(
    "start", ["socks5://", "socks5://a:b%2Fc@", "http://a:b%2Fc@", "https://a:b%2Fc@"]
)
def test_a_proxy_is_used(sandbox, use, trusted_tls, start):
    if start.startswith("socks5"):
        proxy = connecting.socks_proxy(sandbox.port, (b"a", b"b/c") if "@" in start else None)
    else:
        tls = trusted_tls if start.startswith("https") else None
        proxy = connecting.http_proxy(sandbox.port, "Basic YTpiL2M=", tls)
    with proxy as port:
        # Nothing listens at either address, so only the proxy leads to the API server.
        for cluster in [
            {"server": f"https://127.0.0.1:{free_port()}"},
            {"server": f"https://localhost:{free_port()}", "tls-server-name": "127.0.0.1"},
        ]:
            use({"token": sandbox.token}, cluster | {"proxy-url": f"{start}127.0.0.1:{port}"})
            assert agreed(sandbox) == operators_name() == "admin"


def test_the_operator_logs_no_password_of_a_proxy_that_refuses(use, monkeypatch):
    # The server's name is only ever sent to the proxy below, which forwards nothing.
    use({"token": "hunter2"}, {"server": "https://user:hunter2@api.invalid"})
    operator = [sys.executable, "-m", "guard_defaults", "run", "--log-level=debug"]
    operator += ["--bind=127.0.0.1", f"--health-port={free_port()}"]
    with connecting.refusing_proxy(407) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:hunter2@127.0.0.1:{port}")
        ran = subprocess.run(operator, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 2, ran.stderr
    assert f"the proxy http://127.0.0.1:{port} answered 407" in ran.stderr
    assert "hunter2" not in ran.stdout + ran.stderr


def test_the_path_in_a_servers_address_is_kept(sandbox, proxy, use):
    url = json.loads(proxy.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    use({"token": sandbox.token}, {"server": f"{url}/k8s/clusters/c-1"})
    proxy.requests.clear()
    with pytest.raises(CannotRunError):
        ours()
    assert proxy.requests == [("POST", f"/k8s/clusters/c-1{WHO}?fieldManager=guard-defaults")]


def test_in_a_pod_a_kubeconfig_comes_first(sandbox, server, tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    kubeconfig(tmp_path / ".kube" / "config", server, {"token": sandbox.token})
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(free_port()))
    assert agreed(sandbox) == agreed(sandbox, "--context=it") == "admin"


@pytest.mark.parametrize("ending", ["\n---\n", "\n---\ncurrent-context: other\n"])
def test_only_a_kubeconfigs_first_document_is_read(sandbox, use, ending):
    file = use({"token": sandbox.token})
    file.write_text(yaml.safe_dump(json.loads(file.read_text())) + ending)
    assert agreed(sandbox) == "admin"


def test_an_unreachable_server_is_one_line(use):
    url = f"https://127.0.0.1:{free_port()}"
    use({"token": "x"}, {"server": url})
    code, _, err = run("report")
    assert (code, err.count("\n")) == (2, 1), err
    assert f"cannot reach the API server at {url}" in err


def test_a_throttled_command_waits_and_goes_on(proxy):
    faults = iter([429, 503])
    proxy.fault = lambda _: next(faults, None)
    assert ours(f"--kubeconfig={proxy.kubeconfig}")["username"] == "admin"
    assert next(faults, None) is None


@contextlib.contextmanager
def at_the_prompt(sandbox, use, tmp_path):
    """`report` on a terminal, whose exec plugin waits for a PIN."""
    script = 'printf "PIN: " >&2; read pin; [ $pin = 12 ] || exit 1'
    use(plugin(tmp_path, script, {"token": sandbox.token}))
    keyboard, terminal = pty.openpty()
    report = [sys.executable, "-m", "guard_defaults", "report"]
    options = {"stdin": terminal, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(report, start_new_session=True, **options) as process:
        try:
            assert process.stderr.read(5) == b"PIN: "
            yield process, keyboard
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)


@pytest.fixture(scope="module")
def installed(sandbox):
    sandbox.api.apply(crd.definition())
    sandbox.wait_for_crds()


def test_a_shell_can_give_the_kubeconfig_through_a_pipe(sandbox, installed):
    line = f"{sys.executable} -m guard_defaults report --kubeconfig <(/bin/cat $KUBECONFIG)"
    ran = sandbox.run("/bin/bash", "-c", line)
    assert ran.returncode == 0, ran.stderr


def test_a_plugin_can_ask_on_the_terminal(sandbox, installed, use, tmp_path):
    with at_the_prompt(sandbox, use, tmp_path) as (process, keyboard):
        os.write(keyboard, b"12\n")
        assert process.wait(60) == 0


@pytest.mark.parametrize("stop", [os.killpg, os.kill])
def test_an_interrupt_at_a_plugins_prompt_ends_the_plugin_too(sandbox, use, tmp_path, stop):
    with at_the_prompt(sandbox, use, tmp_path) as (process, _):
        stop(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        # The plugin shares this pipe, so the read ends only once the plugin has.
        assert process.stderr.read() == b""


def test_a_client_key_is_left_in_no_file(use, tmp_path, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    use(plugin(tmp_path, "", {"clientCertificateData": CAROL[0], "clientKeyData": CAROL[1]}))

    async def files(cluster):
        await identity(cluster)
        return list(scratch.iterdir())

    assert command()(files) == []


def test_rights_in_one_namespace_are_enough(sandbox, installed, namespace):
    sandbox.api.create(policy(guard={"enabled": True}))
    sandbox.api.create(service("a", namespace))
    for words in (
        # With no controller manager, `edit` is empty. It is made of roles such as these two.
        f"rolebinding view -n {namespace} --clusterrole=system:aggregate-to-view --user=dev",
        f"role knative -n {namespace} --verb=get,list --resource=*.serving.knative.dev",
        f"rolebinding knative -n {namespace} --role=knative --user=dev",
        "clusterrole policies --verb=get,list --resource=guarddefaults",
        "clusterrolebinding policies --clusterrole=policies --user=dev",
    ):
        sandbox.kubectl("create", *words.split())
    flags = "--as=dev", "-n", namespace
    eventually(lambda: run("report", *flags).code == 0)
    assert run("report", "-o", "json", *flags).by_name["a"]["state"] == "outdated"
    assert run("preview", "-f", "-", *flags, stdin=[service("a", namespace)]).code == 0
    refused = run("report", "--as=dev", "-A")
    assert refused.code == 2
    assert "dev may not list" in refused.err
    sandbox.kubectl("delete", "gd", "cluster")


@pytest.mark.parametrize(
    "fields",
    [
        '{"f:a":' * 1100 + "{}" + "}" * 1100,
        # The API server writes each of these characters as six bytes.
        '{"f:' + "<" * 900_000 + '":{}}',
        '{"f:\xff":{}}',
    ],
    ids=["deep", "long", "not-utf-8"],
)
async def test_what_a_tenant_stores_stops_no_list_and_no_watch(sandbox, tmp_path, fields):
    name = sandbox.namespace({"team": "a"})
    path, query = resources.NAMESPACES.path(), {"fieldSelector": f"metadata.name={name}"}
    stored = sandbox.api.get(ref("Namespace", name))
    since = {"resourceVersion": stored["metadata"]["resourceVersion"]}
    stored["metadata"]["managedFields"][0] |= {"manager": "tenant", "fieldsV1": "FIELDS"}
    file = tmp_path / "namespace.json"
    file.write_text(json.dumps(stored).replace('"FIELDS"', fields), encoding="latin-1")
    with contextlib.suppress(UnicodeDecodeError):  # kubectl prints what was stored.
        sandbox.kubectl("replace", f"--raw={path}/{name}", "--validate=false", "-f", file)
    async with connect(CredentialLoader(str(sandbox.kubeconfig))) as cluster:
        (listed,) = [each async for each in cluster.items(path, query)]
        async with contextlib.aclosing(cluster.watch(path, query | since, 30)) as events:
            watched = (await anext(events))["object"]
    for obj in (listed, watched):
        assert obj["metadata"]["labels"]["team"] == "a"
        assert obj["metadata"]["managedFields"][0]["manager"] == "tenant"


async def test_large_objects_come_in_small_pages(sandbox, namespace):
    sizes = {f"{n:02}": 1_000_000 if 10 <= n < 15 else 1 for n in range(30)}
    for name, size in sizes.items():
        sandbox.api.create(ref("ConfigMap", name, namespace) | {"data": {"a": "x" * size}})
    async with connect(CredentialLoader(str(sandbox.kubeconfig))) as cluster:
        pages = [page async for page in cluster.pages(resources.CONFIG_MAPS.path(None, namespace))]
    assert [each["metadata"]["name"] for page in pages for each in page["items"]] == list(sizes)
    assert max(len(json.dumps(page)) for page in pages) <= PAGE_BYTES


async def test_retries_end_within_the_calls_timeout(proxy):
    proxy.fault = lambda _: 429
    async with connect(CredentialLoader(str(proxy.kubeconfig))) as cluster:
        proxy.requests.clear()
        with pytest.raises(ApiError) as refusal:
            await cluster.get("/version", timeout=1)
    proxy.heal()
    assert (refusal.value.status, len(proxy.requests)) == (429, 1)
