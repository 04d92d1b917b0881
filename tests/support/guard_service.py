"""A stand-in for Security-Guard's guard-service: its objects, and a TLS listener on loopback."""

import contextlib
import socketserver
import ssl
import tempfile
import threading

from guard_defaults.controller.certificates import pki
from guard_defaults.sandbox.processes import free_port
from tests.support.api import ref

NAMESPACE = "knative-serving"


def install(api):
    """The Service, with a ready endpoint. Returns its address, where nothing listens yet."""
    port = free_port()
    service = ref("Service", "guard-service", NAMESPACE, "v1")
    stored = api.apply(service | {"spec": {"ports": [{"port": port, "targetPort": 8888}]}})
    set_ready(api, True)
    return stored["spec"]["clusterIP"], port


def set_up_knative(api):
    """Everything that PrerequisitesMet asks for."""
    api.apply(ref("Namespace", NAMESPACE))
    configure(api, "features", {"queueproxy.mount-podinfo": "allowed"})
    image = {"queue-sidecar-image": "example.com/queue-with-guard"}
    configure(api, "deployment", image | {"queue-sidecar-token-audiences": "guard-service"})
    install(api)


def configure(api, config, data):
    api.apply(ref("ConfigMap", f"config-{config}", NAMESPACE) | {"data": data})


def set_ready(api, ready):
    pods = {"addresses" if ready else "notReadyAddresses": [{"ip": "192.0.2.1"}]}
    subsets = [pods | {"ports": [{"port": 8888}]}]
    api.apply(ref("Endpoints", "guard-service", NAMESPACE, "v1") | {"subsets": subsets})


def poll_now(sandbox):
    """Have the leader read Knative's set-up at once, as it does when any policy changes."""
    nothing = {"matchLabels": {"matches": "nothing"}}
    sandbox.api.delete(sandbox.set_policy("poll-now", mode="Exempt", objectSelector=nothing))


def pem(*pairs):
    return pki.pem_of(pair.certificate for pair in pairs).decode()


def tls(pair):
    """Answers with a handshake that presents this certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(pki.pem_of(pair.chain) + pair.key_pem)
        file.flush()
        context.load_cert_chain(file.name)
    return lambda connection: context.wrap_socket(connection, server_side=True).close()


@contextlib.contextmanager
def listening(answer, address=("127.0.0.1", 0)):
    """Gives each connection to `answer`, and yields the port."""
    assert address[0].startswith("127."), address

    def handle(connection, *_):
        connection.settimeout(10)
        with contextlib.suppress(OSError):
            answer(connection)

    with socketserver.TCPServer(address, handle) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
