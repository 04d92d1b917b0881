"""Each test file gets a control plane of its own, so files can run side by side."""

import re

import pytest

from hack.chart import NAME, render
from tests.support.proxy import FaultyProxy
from tests.support.sandbox import Sandbox
from tests.support.serving import Serving
from tests.support.team import Team


@pytest.fixture(scope="module")
def empty():
    """No Knative and no operator."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def sandbox(empty):
    """Knative's CRDs, and no operator."""
    empty.install_knative()
    return empty


@pytest.fixture(scope="module")
def operator(sandbox):
    """It has only the rights that the chart gives it, so that a missing one shows."""
    for obj in render().values():
        if obj["kind"] == "ServiceAccount" or obj["apiVersion"].startswith("rbac."):
            sandbox.api.apply(obj)
    token = sandbox.kubectl("create", "token", NAME, "-n", NAME).strip()
    return sandbox.operator(
        f"--kubeconfig={sandbox.write_kubeconfig('operator', {'token': token})}"
    )


@pytest.fixture
def cluster(sandbox, operator):
    """Knative's CRDs, one ready replica, and no policy."""
    sandbox.delete_policies()
    return sandbox


@pytest.fixture
def namespace(sandbox):
    return sandbox.namespace()


@pytest.fixture
def team(cluster, namespace):
    with Serving(cluster, namespace) as serving:
        yield Team(cluster, namespace, serving)


@pytest.fixture(scope="module")
def proxy(sandbox):
    with FaultyProxy(sandbox) as proxy:
        yield proxy


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        fixtures = (getattr(item, "funcargs", None) or {}).values()
        for sandbox in {value for value in fixtures if isinstance(value, Sandbox)}:
            report.sections += _log_sections(sandbox)
    return report


def _log_sections(sandbox):
    """The end of each replica's log, and any crash of the API server. A closed sandbox has none."""
    for log in sandbox.folder.glob("operator-*.log"):
        yield log.name, "\n".join(log.read_text().splitlines()[-25:])
    if sandbox.api_server.log.exists():
        text = sandbox.api_server.log.read_text(errors="replace")
        if crash := re.search(r"^(fatal error|panic): .{0,4000}", text, re.M | re.S):
            yield "kube-apiserver crashed", crash[0]


def pytest_collection_modifyitems(items):
    """The files that wait longest start first, so that no worker is left alone at the end."""
    first = {"soak", "chart_upgrade", "chart_lifecycle", "cli_walkthrough", "faults", "replicas"}
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in first)
