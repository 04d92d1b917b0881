"""The reconcilers that only the leader runs."""

from guard_defaults.cluster.loops import repeat, together
from guard_defaults.controller.certificates import issuer
from guard_defaults.controller.coverage.counter import Coverage
from guard_defaults.controller.registration.layer import Layer
from guard_defaults.controller.registration.probe import Probe
from guard_defaults.controller.registration.reconciler import Registration
from guard_defaults.controller.runtime import definition
from guard_defaults.controller.runtime.view import View
from guard_defaults.controller.status.knative import Knative
from guard_defaults.controller.status.reconciler import Reporter


async def lead(view: View) -> None:
    cluster, options, catalog = view.cluster, view.options, view.catalog
    layer = Layer(view, lambda: probe.proved_closed)
    registration = Registration(view, layer)
    probe: Probe = Probe(view, registration)
    knative = Knative(cluster, options.knative_namespace)
    coverage = Coverage(cluster, catalog, options, knative)
    reporter = Reporter(view, knative, probe, layer, coverage)

    async def issue() -> None:
        if view.is_fresh() and not options.tls_secret:
            await issuer.reconcile(cluster, options, view.secret.only)

    await together(
        repeat("issuing the certificate", issue, view.secret.changed, every=1),
        repeat("applying the CRD", lambda: definition.reconcile(cluster), every=15),
        registration.run(),
        layer.run(),
        probe.run(),
        # These only report, so no error in them may end the replica.
        repeat("reading Knative's set-up", knative.run, every=0, contained=True),
        repeat("counting coverage", coverage.run, every=0, contained=True),
        reporter.run(),
    )
