"""Telling from the Lease whether the operator runs."""

from datetime import UTC, datetime

import pytest

from guard_defaults.cli.operator_lease import lease_problem, operator_namespace

NOW = datetime(2030, 1, 2, 12, 0, tzinfo=UTC)


def lease(renewed, written=None, holder="a-replica"):
    managed_fields = [{"time": f"2030-01-02T{written or renewed}Z"}]
    return {
        "metadata": {"namespace": "ours", "managedFields": managed_fields},
        "spec": {"holderIdentity": holder, "renewTime": f"2030-01-02T{renewed}.000000Z"},
    }


@pytest.mark.parametrize("renewed", ["11:59:59", "11:59:40", "12:00:01"])
def test_a_lease_that_another_replica_may_still_take_over_is_no_problem(renewed):
    assert lease_problem(lease(renewed), NOW) is None


@pytest.mark.parametrize(
    ("stored", "since"),
    [
        (lease("11:59:29"), "11:59:29Z."),
        (lease("11:55:00"), "11:55:00Z."),
        pytest.param(lease("11:59:58", holder=None), "11:59:58Z.", id="released"),
        pytest.param(lease("23:00:00", "09:00:00"), "09:00:00Z.", id="clock ahead"),
    ],
)
def test_a_lease_that_nobody_renews_says_since_when(stored, since):
    assert f"has not been renewed since 2030-01-02T{since}" in lease_problem(stored, NOW)


def test_a_lease_with_no_spec_is_a_problem():
    assert "has not been renewed." in lease_problem({"metadata": {"namespace": "ours"}}, NOW)


def test_the_namespace_is_that_of_the_service_which_the_webhook_calls():
    webhook = {"name": "any", "clientConfig": {"service": {"namespace": "ours"}}}
    assert operator_namespace({"webhooks": [webhook]}) == "ours"
    assert operator_namespace({"webhooks": None}) is None
    assert operator_namespace(None) is None


@pytest.mark.parametrize("time", ["0000-01-01T00:00:00.000000Z", "10000-01-01T00:30:00.000000Z"])
def test_a_time_that_only_go_can_hold_counts_as_no_renewal(time):
    tenants = {"metadata": {"namespace": "shop"}, "spec": {"renewTime": time}}
    assert "has not been renewed." in lease_problem(tenants, NOW)
