"""The reconcilers that only the leader runs. They are made anew each time a replica is elected."""

from guard_defaults.cluster.installation_poller import InstallationPoller
from guard_defaults.cluster.loops import reconcile_loop, run_together
from guard_defaults.controller.certificates import issuer
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.coverage.counter import CoverageCounter
from guard_defaults.controller.objects import keep_adopted
from guard_defaults.controller.registration.probe import WebhookProbe
from guard_defaults.controller.registration.webhook_reconciler import WebhookReconciler
from guard_defaults.controller.runtime import crd_reconciler
from guard_defaults.controller.status.reconciler import StatusReconciler


async def lead(context: ControllerContext) -> None:
    """Run until cancelled, which happens when this replica loses the Lease or shuts down."""
    cluster, options, policy_cache = context.cluster, context.options, context.policy_cache
    webhooks = WebhookReconciler(context)
    probe = WebhookProbe(context, webhooks)
    installation = InstallationPoller(cluster, options.knative_namespace, policy_cache.changed)
    coverage = CoverageCounter(cluster, policy_cache, options, installation)
    status = StatusReconciler(context, installation, probe, coverage)

    async def issue() -> None:
        if context.is_fresh() and not options.tls_secret:
            await issuer.reconcile(cluster, options, context.secret.only)

    await run_together(
        reconcile_loop("issuing the certificate", issue, context.secret.changed, every=1),
        reconcile_loop("applying the CRD", lambda: crd_reconciler.reconcile(cluster), every=30),
        keep_adopted(cluster, options, context.secret),
        webhooks.run(),
        probe.run(),
        # These only feed the policies' status, so no error in them may end the replica.
        installation.run(),
        reconcile_loop("counting coverage", coverage.run, every=0, contained=True),
        status.run(),
    )
