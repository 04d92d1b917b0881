"""The webhook port, called directly."""

import base64
import contextlib
import http.client
import json
import socket
import ssl
from urllib.parse import urlsplit

import pytest

from tests.support.api import ref
from tests.support.objects import ACTIVATE, ON, recorded_review, service
from tests.support.registration import stored_entries
from tests.support.sandbox import log_of, metric

REVIEW = recorded_review("service-create-pass2")
LIMIT = 8 * 1024 * 1024


@pytest.fixture
def connect(sandbox, operator):
    secret = sandbox.api.get(ref("Secret", "guard-defaults-tls", "guard-defaults"))
    tls = ssl.create_default_context(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    return lambda: http.client.HTTPSConnection(
        "127.0.0.1", operator.webhook_port, context=tls, timeout=30
    )


def post(connection, body, path="/mutate", method="POST"):
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body)
    response = connection.getresponse()
    return response.status, response.read().decode()


def registered_path(cluster, entry):
    return urlsplit(stored_entries(cluster)[entry]["clientConfig"]["url"]).path


def with_request(**fields):
    return REVIEW | {"request": REVIEW["request"] | fields}


def assert_served(connection):
    status, text = post(connection, REVIEW)
    assert status == 200
    assert json.loads(text)["response"]["uid"] == REVIEW["request"]["uid"]


BAD = {
    "not JSON": (b"hello", "not JSON"),
    "empty": (b"", "not JSON"),
    "not UTF-8": (b"\xff", "not JSON"),
    "nested without bound": (b"[" * 100_000, "not JSON"),
    "a list": (b"[]", "request is missing"),
    "no request": ({"kind": "AdmissionReview"}, "request is missing"),
    "no uid": (with_request(uid=None), "request.uid"),
    "no object": (with_request(object=None), "request.object is missing"),
    "an object of text": (with_request(object="x"), "request.object is of the wrong type"),
    "no old object": (with_request(operation="UPDATE"), "request.oldObject is missing"),
    "no resource": (with_request(resource={}), "request.resource.group"),
    "no user": (with_request(userInfo=None), "request.userInfo"),
    "another operation": (with_request(operation="CONNECT"), "request.operation"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_review_gets_a_400_that_names_the_cause_and_the_next_is_served(connect, name):
    body, cause = BAD[name]
    connection = connect()
    status, text = post(connection, body)
    assert status == 400, text
    assert cause in text
    assert_served(connection)


def test_a_wrong_path_or_method_is_refused(connect):
    assert post(connect(), REVIEW, path="/")[0] == 404
    assert post(connect(), None, method="GET")[0] == 405


@pytest.mark.parametrize(
    ("entry", "webhook"), [("traffic", "traffic"), ("revision-defaults", "revision")]
)
def test_a_webhook_that_reads_revisions_answers_only_at_its_registered_path(
    cluster, connect, entry, webhook
):
    cluster.set_policy(**ON, mode="Enforce")
    path = registered_path(cluster, entry)
    assert post(connect(), REVIEW, path=path)[0] == 200
    for guess in (f"/{webhook}", f"/{webhook}/", f"/{webhook}/{'0' * 32}", path[:-1]):
        assert post(connect(), REVIEW, path=guess)[0] == 404


def test_a_review_of_8_mib_is_served(connect):
    assert post(connect(), json.dumps(REVIEW).ljust(LIMIT))[0] == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_a_review_over_8_mib_is_refused_whatever_the_failure_policy_and_the_next_is_served(
    connect, chunked
):
    body = json.dumps(REVIEW).ljust(LIMIT + 1).encode()
    status, text = post(connect(), iter([body]) if chunked else body)
    answer = json.loads(text)["response"]
    assert (status, answer["allowed"], answer["uid"]) == (200, False, REVIEW["request"]["uid"])
    assert answer["status"]["code"] == 413
    assert "8 MiB" in answer["status"]["message"]
    assert post(connect(), b" " * (LIMIT + 1))[0] == 413
    assert_served(connect())


def test_a_review_that_announces_too_much_is_refused_before_it_is_sent(connect):
    connection = connect()
    connection.request("POST", "/mutate", headers={"Content-Length": str(2**40)})
    assert connection.getresponse().status == 413


def test_plain_http_does_not_disturb_it(connect, operator):
    with socket.create_connection(("127.0.0.1", operator.webhook_port)) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert_served(connect())


def test_slow_and_half_open_connections_hold_up_nobody_and_are_closed(connect, operator):
    def opened(sent):
        connection = connect()
        connection.connect()
        connection.sock.sendall(sent)
        return connection.sock

    head = b"POST /mutate HTTP/1.1\r\nHost: a\r\n"
    slow = [socket.create_connection(("127.0.0.1", operator.webhook_port), 30) for _ in range(20)]
    slow += [opened(sent) for sent in (b"", head) for _ in range(20)]
    slow += [
        opened(head + b"Content-Length: %d\r\n\r\n{" % n) for n in (99, LIMIT) for _ in range(2)
    ]
    kept = connect()
    assert_served(kept)
    for connection in slow:
        with connection, contextlib.suppress(ConnectionError, ssl.SSLError):
            assert connection.recv(12) in (b"", b"HTTP/1.1 408")
    assert_served(kept)


def test_an_internal_error_is_a_logged_500_and_no_answer(cluster, connect, operator):
    cluster.set_policy(mode="Enforce", **ON)
    broken = service()
    broken["spec"]["traffic"] = 1  # No API server sends this.
    path = registered_path(cluster, "traffic")
    status, text = post(connect(), with_request(object=broken, uid="broken"), path)
    assert status == 500, text
    assert "guard-defaults failed: TypeError" in text
    (line,) = [line for line in log_of(operator) if line.get("review") == "broken"]
    assert (line["level"], line["error"]) == ("error", "TypeError")
    assert metric(operator, "guard_defaults_reviews_total", result="error") == 1


def test_logs_are_json_with_no_values_and_metrics_count_by_result(cluster, operator):
    cluster.set_policy(mode="Enforce", guard={"enabled": True}, templateAnnotations={"a": "s3cret"})

    def count(result):
        return metric(operator, "guard_defaults_reviews_total", webhook="mutate", result=result)

    before = {result: count(result) for result in ("patched", "refused")}
    cluster.defaults()
    with pytest.raises(Exception, match="hunter2"):
        cluster.defaults(annotations={"a": "hunter2", ACTIVATE: "hunter2"})

    assert "refused a write" in [line["message"] for line in log_of(operator)]
    text = operator.process.log.read_text()
    for secret in ("s3cret", "hunter2", "PRIVATE KEY"):
        assert secret not in text
    assert any(
        {"policy": "cluster", "key": ACTIVATE} in line.get("violations", ())
        for line in log_of(operator)
    )
    assert [count(result) - earlier for result, earlier in before.items()] == [1, 1]
    assert metric(operator, "guard_defaults_review_duration_seconds_count", webhook="validate") >= 1
    assert (
        metric(operator, "guard_defaults_leader") == metric(operator, "guard_defaults_ready") == 1
    )
    assert metric(operator, "guard_defaults_certificate_expiry_timestamp_seconds") > 0
    assert operator.get("/healthz") == (200, "ok\n")
