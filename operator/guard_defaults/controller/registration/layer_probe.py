"""The dry run that shows which version of the native layer the API server applies.

The layer is our two admission policies, and a digest identifies each compiled version of them.
The operator may not write Knative's kinds, so the layer also matches a dry run on the operator's
Lease that carries a marker annotation. The mutating policy rewrites the marker to
`filled-<digest>`, and the validating policy refuses the dry run with `<digest> <marker>`.
"""

import re
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.cluster.resources import LEASES
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.controller.options import Options
from guard_defaults.controller.registration.layer_steps import Answer

_MARKER = "layer"
_MARKED_PATCH = {"metadata": {"annotations": {names.PROBE: _MARKER}}}
_SIGNATURE = re.compile(rf"([0-9a-f]{{16}}) ({_MARKER}|filled-[0-9a-f]{{16}})")
# The API server puts this before every refusal by our validating policy.
_OUR_POLICY = f"ValidatingAdmissionPolicy '{names.APP}'"


class LayerReply(NamedTuple):
    """What one probe brought back."""

    digest: str | None = None
    """That of the validating policy that answered."""
    marker: str | None = None
    no_layer: bool = False
    """The reply shows that no working layer is in effect, as opposed to showing nothing."""
    detail: str = ""
    """For the status: what happened, if no version of the layer answered."""

    def answer_for(self, digest: str) -> Answer:
        """What the reply says of the version that has this digest."""
        if self.no_layer:
            return Answer.NO_LAYER
        if self.digest != digest:
            return Answer.UNKNOWN
        answers = {_MARKER: Answer.REFUSING, f"filled-{digest}": Answer.FILLING}
        return answers.get(self.marker or "", Answer.UNKNOWN)


async def probe_layer(cluster: Cluster, options: Options) -> LayerReply:
    path = LEASES.path(names.LEASE, options.namespace)
    try:
        warnings = await cluster.warnings_of_dry_run(path, _MARKED_PATCH)
    except ApiError as error:
        if signature := _SIGNATURE.search(str(error)):
            return LayerReply(signature[1], signature[2])
        # Our policy refuses without its signature if something that it relies on does not work.
        # Any other error, such as a 403 from an API server that is starting, says nothing of it.
        is_ours = _OUR_POLICY in str(error)
        return LayerReply(no_layer=is_ours, detail=f"the probe got: {str(error)[:500]}")

    # A layer that only warns is enough under failurePolicy Ignore, and only there.
    signature = _SIGNATURE.search(" ".join(warnings))
    if signature and options.failure_policy != "Fail":
        return LayerReply(signature[1], signature[2])
    return LayerReply(no_layer=True)
