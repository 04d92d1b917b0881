"""Throttling by the API server's own priority and fairness."""

import contextlib
import http.client
import select
import ssl
import threading

from tests.support.api import ref
from tests.support.objects import conditions
from tests.support.waiting import eventually

_API = "flowcontrol.apiserver.k8s.io/v1"
_MOST_UPLOADS = 2000


@contextlib.contextmanager
def throttled(sandbox, group, token):
    """Within this block, the group shares a priority level whose one seat is taken.

    `token` is that of a member of the group, whose slow upload takes the seat.
    """
    # The API server gives even a level with no shares one seat.
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    limited["limitResponse"] = {"type": "Reject"}
    level = ref("PriorityLevelConfiguration", "one-seat", None, _API)
    sandbox.api.create(level | {"spec": {"type": "Limited", "limited": limited}})
    anything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    rule = {
        "subjects": [{"kind": "Group", "group": {"name": group}}],
        "resourceRules": [anything | {"clusterScope": True}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    }
    spec = {"priorityLevelConfiguration": {"name": "one-seat"}, "matchingPrecedence": 500}
    schema = ref("FlowSchema", "throttled", None, _API)
    sandbox.api.create(schema | {"spec": spec | {"rules": [rule]}})
    # The API server writes the schema's status once it has taken the schema into use.
    eventually(lambda: conditions(sandbox.api.get(schema)))
    stop = threading.Event()
    neighbour = threading.Thread(target=_upload_slowly, args=[sandbox, token, stop])
    neighbour.start()
    try:
        yield
    finally:
        stop.set()
        neighbour.join()
        sandbox.api.delete(schema)
        sandbox.api.delete(level)


def _upload_slowly(sandbox, token, stop):
    """Begin a create and hold its body back. Begin again if the API server refuses or gives up."""
    tls = ssl.create_default_context(cafile=sandbox.ca_file)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2  # So that only an answer makes it readable.
    # Without Expect, the API server sends no refusal until it has the body.
    headers = {"Authorization": f"Bearer {token}", "Content-Length": "2", "Expect": "100-continue"}
    for _ in range(_MOST_UPLOADS):
        connection = http.client.HTTPSConnection("127.0.0.1", sandbox.port, context=tls, timeout=60)
        with contextlib.closing(connection):
            connection.request("POST", "/api/v1/namespaces/default/configmaps", headers=headers)
            has_seat = connection.sock.recv(1024).startswith(b"HTTP/1.1 100")
            while has_seat and not select.select([connection.sock], [], [], 0.1)[0]:
                if stop.is_set():
                    return
