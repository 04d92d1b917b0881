"""What stands around a connection: kubeconfigs, exec plugins, certificates, a SOCKS proxy."""

import contextlib
import json
import select
import socket
import socketserver
import threading
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

EXEC_VERSION = "client.authentication.k8s.io/v1"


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


@contextlib.contextmanager
def listening(handler):
    """The port of a server on loopback."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def socks_proxy(port):
    """Takes every connection to this port on loopback, whatever address it asks for."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                near.recv(512)
                near.sendall(answer)
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                while data := (side := select.select([near, far], [], [])[0][0]).recv(2**16):
                    (far if side is near else near).sendall(data)

    return listening(Relay)
