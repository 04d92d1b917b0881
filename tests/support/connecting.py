"""What a connection needs: kubeconfigs, exec plugins, certificates, proxies, an issuer."""

import base64
import contextlib
import http.server
import json
import select
import socket
import socketserver
import ssl
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kubernetes.aio.config import incluster_config

from guard_defaults.controller.certificates import pki

EXEC_VERSION = "client.authentication.k8s.io/v1"
AUTHORITY = pki.new_authority(86400)
CA_DATA = base64.b64encode(pki.pem_of(AUTHORITY.chain)).decode()


def kubeconfig(file, cluster, user, name="it", current=True, **context):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name} | context}],
        "current-context": name if current else "",
    }
    file.write_text(json.dumps(config))
    return file


def as_pod(monkeypatch, folder, host, port, token, ca):
    """Give this process a pod's variables, and its ServiceAccount's files in the folder."""
    (folder / "token").write_text(token)
    (folder / "ca.crt").write_bytes(ca)
    (folder / "namespace").write_text("from-the-file")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(folder / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(folder / "ca.crt"))
    namespace_file = "guard_defaults.connection.kubeconfig._POD_NAMESPACE_FILE"
    monkeypatch.setattr(namespace_file, folder / "namespace")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    monkeypatch.setenv("HOME", str(folder))
    for name in ("KUBECONFIG", "POD_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    return folder


def plugin(folder, script, status=None, **fields):
    """A user whose exec plugin, beside the kubeconfig, runs the script and then prints `status`."""
    answer = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})
    file = folder / "plugin"
    file.write_text(f"#!/bin/sh\n{script}\nprintf %s '{answer}'\n")
    file.chmod(0o755)
    usual = {"apiVersion": EXEC_VERSION, "command": "./plugin", "interactiveMode": "IfAvailable"}
    return {"exec": usual | fields}


def self_signed(name):
    """A client certificate that is its own authority, and its key, as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    dates = now - timedelta(hours=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, *dates)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return (
        builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(),
        key.private_bytes(pem, form, serialization.NoEncryption()).decode(),
    )


def server_tls(host="127.0.0.1"):
    """For a server whose certificate AUTHORITY has signed."""
    pair, tls = pki.new_server(AUTHORITY, host, 86400), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(pki.pem_of(pair.chain) + pair.key_pem)
        tls.load_cert_chain(file.name)
    return tls


@contextlib.contextmanager
def listening(handler, tls=None):
    """The port of a server on loopback."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def socks_proxy(port, login=None):
    """A SOCKS5 proxy that takes every connection to this loopback port, whatever it asks for.

    With `login`, a user name and a password as bytes, it refuses any other.
    """

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(512)
            client.sendall(b"\5\2" if login else b"\5\0")
            if login:
                expected = b"\1" + b"".join(bytes([len(part)]) + part for part in login)
                is_known = client.recv(512) == expected
                client.sendall(b"\1\0" if is_known else b"\1\1")
                if not is_known:
                    return
            client.recv(512)
            client.sendall(b"\5\0\0\1" + bytes(6))
            _relay(client, port)

    return listening(Relay)


def http_proxy(port, authorization, tls=None):
    """A proxy that tunnels to this loopback port, for a client with this Proxy-Authorization."""

    class Tunnel(QuietHandler):
        def do_CONNECT(self):
            is_known = self.headers["Proxy-Authorization"] == authorization
            self.answer(200 if is_known else 407)
            if is_known:
                _relay(self.request, port)

    return listening(Tunnel, tls)


def refusing_proxy(status):
    """A proxy that forwards nothing. Like some real ones, it repeats the request in its page."""

    class Refuse(QuietHandler):
        def do_CONNECT(self):
            self.answer(status, str(self.headers), "text/plain")

        do_GET = do_CONNECT

    return listening(Refuse)


class QuietHandler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, text="", content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(OSError):
        while True:
            sender = select.select([client, server], [], [])[0][0]
            if not (data := sender.recv(2**16)):
                return
            (server if sender is client else client).sendall(data)


def jwt(expires):
    """An unsigned token, which is enough for a client that only reads its expiry."""
    claims = json.dumps({"exp": expires, "name": "~~~???"}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.x"


@contextlib.contextmanager
def oidc_issuer(tokens, wants_form=False):
    """The URL of an issuer that gives these tokens to the client `cli` for the token `first`.

    If `tokens` has a new refresh token, `first` works only once.
    """
    valid = ["first"]

    class Issuer(QuietHandler):
        def do_GET(self):
            self.answer(200, json.dumps({"token_endpoint": f"{url}/token"}))

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            if wants_form:
                is_known = form.get("client_id") == ["cli"]
            else:
                login = self.headers.get("Authorization", "").removeprefix("Basic ")
                is_known = base64.b64decode(login).startswith(b"cli:")
            if is_known and form["refresh_token"] == valid:
                valid[0] = tokens.get("refresh_token", "first")
                self.answer(200, json.dumps({"access_token": "a"} | tokens))
            else:
                self.answer(400, json.dumps({"error": "invalid_grant", "sent": form}))

    with listening(Issuer, server_tls()) as port:
        url = f"https://127.0.0.1:{port}"
        yield url


def oidc_user(issuer, **config):
    usual = {"client-id": "cli", "refresh-token": "first", "idp-issuer-url": issuer}
    usual["idp-certificate-authority-data"] = CA_DATA
    return {"auth-provider": {"name": "oidc", "config": usual | config}}
