"""Which workloads the commands are aimed at, and which policies they judge by."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from guard_defaults.cli.scope import scope_of, with_policies
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.flags.commands import build_parser
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.validated import ValidatedPolicy
from tests.support.objects import policy


@pytest.mark.parametrize(
    ("expires", "server_year", "not_in_force"),
    [("2001-01-01T00:00:00Z", 2000, {}), ("2999-01-01T00:00:00Z", 3000, {"free": "has expired"})],
)
def test_an_exemption_ends_by_the_api_servers_clock(expires, server_year, not_in_force):
    cluster = SimpleNamespace(now=lambda: datetime(server_year, 1, 1, tzinfo=UTC))
    exemption = policy("free", mode="Exempt", workloads=["shop/a"], expires=expires)
    policies = {"free": ValidatedPolicy.of(exemption)}
    assessor = asyncio.run(with_policies(cluster, Assessor(PolicySet([]), {}), policies))
    assert assessor.not_in_force == not_in_force
    assert bool(assessor.policies.policies) is not bool(not_in_force)


@pytest.mark.parametrize("command", ["report", "rollout"])
@pytest.mark.parametrize(
    ("words", "namespaces", "chosen"),
    [
        ("api", ("own",), {"own/api"}),
        ("shop/api", ("shop",), {"shop/api"}),
        ("shop/configuration/api", ("shop",), {"shop/api"}),
        ("shop/api db", ("shop", "own"), {"shop/api", "own/db"}),
        ("shop/api -A", ("shop",), {"shop/api"}),
        ("shop/api db -A", None, {"shop/api", "shop/db", "own/db"}),
        ("shop/api db -n shop,own", ("shop", "own"), {"shop/api", "shop/db", "own/db"}),
    ],
)
def test_a_name_with_its_namespace_chooses_that_workload_alone(command, words, namespaces, chosen):
    arguments = build_parser().parse_args([command, *words.split()])
    scope = asyncio.run(scope_of(arguments, SimpleNamespace(namespace="own")))
    assert scope.namespaces == namespaces
    assert set(filter(scope.includes_name, ["shop/api", "shop/db", "own/api", "own/db"])) == chosen


@pytest.mark.parametrize("name", ["/api", "shop/", "shop/pod/api", "a.b/api", "Shop/api", "../api"])
def test_what_is_no_workloads_name_is_refused(name, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["report", name])
    assert "NAME or NAMESPACE/NAME" in capsys.readouterr().err
