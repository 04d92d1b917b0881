"""Several replicas behind one address: election, restarts, certificates, clocks and restores."""

import base64
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa

from guard_defaults.controller.certificates import pki
from guard_defaults.sandbox.operator import Operator
from tests.support import wrong_clock
from tests.support.api import ref
from tests.support.forwarder import Forwarder
from tests.support.load import SteadyCreates
from tests.support.objects import CONFIGURATION_NAME, GUARDED
from tests.support.sandbox import leaders, log_of, metric
from tests.support.waiting import eventually

SECRET = ref("Secret", "guard-defaults-tls", "guard-defaults")
LEASE = ref("Lease", "guard-defaults", "guard-defaults")
EXPIRY = "guard_defaults_certificate_expiry_timestamp_seconds"
EXEMPTION = {"mode": "Exempt", "workloads": ["default/dry-run"], "keepDefaults": False}


@pytest.fixture
def network(sandbox):
    """The Service in front of the test's replicas. Each test starts with no certificate."""
    if sandbox.api.find(SECRET):
        sandbox.api.delete(SECRET)
    with Forwarder() as forwarder:
        yield forwarder
        for replica in forwarder.replicas:
            replica.process.stop()


def start(sandbox, network, count, *flags, env=None):
    flags = [f"--webhook-url={network.url}", *flags]
    replicas = [Operator(sandbox, flags, env) for _ in range(count)]
    network.replicas += replicas
    eventually(lambda: {replica.webhook_port for replica in replicas} <= set(network.endpoints), 90)
    return replicas


def guard(sandbox):
    """A new policy, so that its Ready comes from the replicas that run now."""
    for stored in sandbox.api.list("GuardDefaults"):
        sandbox.api.delete(stored)
    sandbox.set_policy(guard={"enabled": True})


def stored(sandbox, key, secret=SECRET):
    obj = sandbox.api.find(secret) or {}
    return base64.b64decode(obj.get("data", {}).get(key, ""))


def all_serve_the_stored_certificate(sandbox, replicas, secret=SECRET):
    chain = pki.read_all(stored(sandbox, "tls.crt", secret))
    expiry = chain and chain[0].not_valid_after_utc.timestamp()
    return all(metric(replica, EXPIRY) == expiry for replica in replicas)


def handshake(sandbox, replica):
    """Whether a new connection would pass the API server's check. Its open ones are not checked."""
    served = ssl.get_server_certificate(("127.0.0.1", replica.webhook_port), timeout=10)
    entry = sandbox.api.get(ref("MutatingWebhookConfiguration", CONFIGURATION_NAME))["webhooks"][0]
    bundle = pki.read_all(base64.b64decode(entry["clientConfig"]["caBundle"]))
    return pki.KeyPair(pki.read_all(served.encode()), None).is_trusted_by(bundle, datetime.now(UTC))


def test_three_started_at_once_share_one_ca_and_one_leader(sandbox, network):
    replicas = start(sandbox, network, 3)
    assert len(pki.read_all(stored(sandbox, "ca.crt"))) == 1
    assert sum("new CA" in line["message"] for replica in replicas for line in log_of(replica)) == 1
    guard(sandbox)
    assert len(leaders(replicas)) == 1
    for replica in replicas:
        assert "no longer leading" not in replica.process.log.read_text()


def test_a_rolling_restart_loses_no_create(sandbox, network):
    old = start(sandbox, network, 2, "--shutdown-delay=2s")
    guard(sandbox)
    with SteadyCreates(sandbox) as load:
        for replica in sorted(old, key=lambda replica: replica not in leaders(old)):
            start(sandbox, network, 1)
            assert replica.process.stop() == 0
        load.wait_for_more()
    assert (load.errors, load.undefaulted) == ([], [])
    assert len(eventually(lambda: leaders(network.replicas), timeout=10)) == 1


def test_a_deleted_or_corrupt_secret_heals_with_no_failed_call(sandbox, network):
    replicas = start(sandbox, network, 2)
    guard(sandbox)
    junk = base64.b64encode(b"junk").decode()
    with SteadyCreates(sandbox) as load:
        for damage in (None, {"ca.crt": junk, "tls.crt": junk}):
            before = stored(sandbox, "tls.key")
            sandbox.api.patch(SECRET, {"data": damage}) if damage else sandbox.api.delete(SECRET)
            eventually(
                lambda before=before: stored(sandbox, "tls.key") not in (b"", b"junk", before)
            )
            eventually(lambda: all_serve_the_stored_certificate(sandbox, replicas))
            assert all(handshake(sandbox, replica) for replica in replicas)
            load.wait_for_more()
    assert (load.errors, load.undefaulted) == ([], [])


def test_certificate_and_ca_rotate_with_no_failed_handshake(sandbox, network):
    replicas = start(sandbox, network, 2, "--certificate-lifetime=18s", "--ca-lifetime=24s")
    guard(sandbox)
    first = pki.read_all(stored(sandbox, "ca.crt"))[0]
    certificates, untrusted = set(), []

    def first_ca_is_gone():
        certificates.add(stored(sandbox, "tls.crt"))
        untrusted.extend(replica for replica in replicas if not handshake(sandbox, replica))
        return first not in pki.read_all(stored(sandbox, "ca.crt"))

    with SteadyCreates(sandbox) as load:
        eventually(first_ca_is_gone)
        load.wait_for_more()
    assert (load.errors, load.undefaulted, untrusted) == ([], [], [])
    assert len(certificates) >= 2


def with_key(pair, authority, key):
    old = pair.certificate
    dates = old.not_valid_before_utc, old.not_valid_after_utc
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, key.public_key(), 1, *dates, [*old.extensions]
    )
    return pki.KeyPair([builder.sign(authority.key, hashes.SHA256())], key)


def test_an_existing_secret_is_served_followed_and_never_written(sandbox, network):
    theirs = ref("Secret", "from-cert-manager", "guard-defaults")

    def issue(lifetime, weak=False):
        authority = pki.new_authority(lifetime)
        pair = pki.new_server(authority, "127.0.0.1", lifetime)
        if weak:
            pair = with_key(pair, authority, rsa.generate_private_key(65537, 1024))
        data = {"ca.crt": pki.pem_of(authority.chain), "tls.crt": pki.pem_of(pair.chain)}
        data["tls.key"] = pair.key_pem
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        return sandbox.api.apply(theirs | {"type": "kubernetes.io/tls", "data": encoded})

    issue(3600)
    flags = "--tls-secret=from-cert-manager", "--owner-cluster-role=cluster-admin"
    replicas = start(sandbox, network, 2, *flags)
    guard(sandbox)
    with SteadyCreates(sandbox) as load:
        issue(3600, weak=True)
        invalid = sandbox.wait_for("cluster", "Ready", "False", "CertificateInvalid")
        assert "last good certificate is still served" in str(invalid["status"])
        assert all(handshake(sandbox, replica) and replica.ready for replica in replicas)
        reissued = issue(7200)
        sandbox.wait_for("cluster", "Ready", "True")
        eventually(lambda: all_serve_the_stored_certificate(sandbox, replicas, theirs))
        load.wait_for_more()
    assert (load.errors, load.undefaulted) == ([], [])
    assert sandbox.api.get(theirs) == reissued
    assert "ownerReferences" not in reissued["metadata"]


def test_a_leader_whose_clock_is_70_days_ahead_goes_by_the_api_servers(sandbox, network):
    (replica,) = start(sandbox, network, 1, env=wrong_clock.env(days=70))
    guard(sandbox)
    now = datetime.now(UTC)
    assert datetime.fromisoformat(log_of(replica)[0]["time"]) > now + timedelta(days=69)

    assert handshake(sandbox, replica)
    assert sandbox.defaults() == GUARDED
    renewed_at = datetime.fromisoformat(sandbox.api.get(LEASE)["spec"]["renewTime"])
    assert abs(renewed_at - now) < timedelta(minutes=5)
    tomorrow = f"{now + timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"
    sandbox.set_policy("until-tomorrow", **EXEMPTION, expires=tomorrow)
    assert sandbox.defaults() == {}


def test_a_certificate_from_the_future_is_replaced_and_until_then_no_policy_is_ready(
    sandbox, network
):
    (before,) = start(sandbox, network, 1)
    guard(sandbox)
    before.process.stop()
    future = datetime.now(UTC) + timedelta(days=70)
    authority = pki.new_authority(86400 * 3650, future)
    pair = pki.new_server(authority, "127.0.0.1", 86400 * 90, future)
    files = {"ca.crt": pki.pem_of(authority.chain), "ca.key": authority.key_pem}
    files |= {"tls.crt": pki.pem_of(pair.chain), "tls.key": pair.key_pem}
    data = {key: base64.b64encode(value).decode() for key, value in files.items()}
    sandbox.api.patch(SECRET, {"data": data, "immutable": True})

    replica = Operator(sandbox, [f"--webhook-url={network.url}"])
    network.replicas.append(replica)
    invalid = sandbox.wait_for("cluster", "Ready", "False", "CertificateInvalid")
    assert "not valid before" in str(invalid["status"])
    assert not replica.ready

    replica.process.stop()
    sandbox.api.delete(SECRET)
    sandbox.api.create(SECRET | {"data": data})
    (replica,) = start(sandbox, network, 1)
    sandbox.wait_for("cluster", "Ready", "True")
    assert handshake(sandbox, replica)
    assert authority.certificate not in pki.read_all(stored(sandbox, "ca.crt"))


def test_the_secret_and_the_lease_get_their_owner_back_after_a_restore(sandbox, network):
    role = sandbox.api.create(ref("ClusterRole", "owner"))
    owner = {"apiVersion": role["apiVersion"], "kind": "ClusterRole", "name": "owner"}
    ours, stale = owner | {"uid": role["metadata"]["uid"]}, owner | {"uid": "of-the-old-cluster"}
    foreign = owner | {"name": "someone-else", "uid": "theirs"}
    start(sandbox, network, 1, "--owner-cluster-role=owner")
    key = stored(sandbox, "ca.key")

    def assert_owned_by(owners):
        for obj in (SECRET, LEASE):
            metadata = sandbox.api.get(obj)["metadata"]
            assert metadata.get("ownerReferences") == owners
            assert metadata.get("labels") == {"app.kubernetes.io/name": "guard-defaults"}
        return True

    for restored, wanted in ((None, [ours]), ([stale, foreign], [foreign, ours])):
        for obj in (LEASE, SECRET):
            sandbox.api.patch(obj, {"metadata": {"ownerReferences": restored, "labels": None}})
        eventually(lambda wanted=wanted: assert_owned_by(wanted))
    assert stored(sandbox, "ca.key") == key
