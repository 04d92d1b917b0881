"""Keeping the CRD current, which Helm does not do after the first install.

The CRD's revision is a number in an annotation, which rises with each change of the schema. It
keeps the pods of an older release from overwriting a newer CRD during an upgrade.
"""

import logging
from http import HTTPStatus

from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.resources import CRDS
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.crd import definition as crd

log = logging.getLogger(__name__)


async def reconcile(cluster: Cluster) -> None:
    """Apply this release's CRD, unless the stored one is the same or of a later revision."""
    path, wanted = CRDS.path(names.CRD), crd.definition()
    stored = await cluster.find(path)
    if stored is not None:
        if _revision(stored) > crd.REVISION:
            return
        if _revision(stored) == crd.REVISION and _has_all_of(stored, wanted):
            return
        # With this, the write conflicts if a newer replica has just applied its own CRD.
        wanted["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
    try:
        await cluster.apply(path, wanted)
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        await reconcile(cluster)
    else:
        log.info("applied the CRD at revision %d", crd.REVISION)


def _revision(definition: Object) -> int:
    text = get(definition, "metadata", "annotations", names.SCHEMA_REVISION) or ""
    return int(text) if text.isdecimal() else 0


def _has_all_of(stored: Object, wanted: Object) -> bool:
    """Whether each field that we set has our value. Defaults and others' additions may stay."""
    parts = ("spec",), ("metadata", "labels"), ("metadata", "annotations")
    return all(
        get(stored, *part, field) == value
        for part in parts
        for field, value in get(wanted, *part).items()
    )
