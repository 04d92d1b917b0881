"""What the admission handlers share: Kopf's arguments in, and `kopf.AdmissionError` out."""

import contextlib
import logging
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import kopf

from guard_defaults.admission.hook_runner import HookError
from guard_defaults.admission.kopf_body import unseal
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.names import APP
from guard_defaults.api.text import MAX_MESSAGES
from guard_defaults.api.unstructured import get
from guard_defaults.connection.errors import ApiError

NO_DECISION = int(HTTPStatus.INTERNAL_SERVER_ERROR)
"""The code of an AdmissionError that is our failure and no refusal. The server makes it a 500."""
UID_HEADER = "Review-Uid"
"""Kopf does not pass a review's UID to handlers, so the server sends it along as a header."""

# The longest that Kubernetes allows. What is under review has not been validated yet.
_LONGEST_ANNOTATION_KEY = 317

log = logging.getLogger(__name__)


@contextlib.contextmanager
def review_of(
    body: kopf.Body,
    old: kopf.Body | None,
    userinfo: kopf.UserInfo,
    warnings: list[str],
    **request: Any,
) -> Iterator[Review]:
    """The Review for a handler's arguments. What the block raises is logged and given to Kopf."""
    obj, resource = unseal(body), request["resource"]
    # For a Namespace, the API server gives its own name as the request's namespace.
    is_namespace = (resource.group, resource.plural) == ("", "namespaces")
    review = Review(
        operation=request["operation"],
        group=resource.group,
        version=resource.version,
        resource=resource.plural,
        namespace=get(obj, "metadata", "name" if is_namespace else "namespace") or "",
        object=obj,
        old=None if old is None else unseal(old),
        username=userinfo.get("username", ""),
        groups=tuple(userinfo.get("groups") or ()),
        dry_run=request["dryrun"],
        uid=request["headers"].get(UID_HEADER, ""),
        warnings=warnings,
    )
    try:
        yield review
    except RefusedError as refusal:
        violations = [
            {"policy": violation.policy, "key": violation.key[:_LONGEST_ANNOTATION_KEY]}
            for violation in refusal.violations[:MAX_MESSAGES]
        ]
        log.info("refused a write", extra=review.log_fields | {"violations": violations})
        raise kopf.AdmissionError(str(refusal), code=refusal.code) from refusal
    except HookError as error:
        error.report(review)
        raise kopf.AdmissionError(str(error), code=NO_DECISION) from error
    except ApiError as error:
        log.warning("a review failed for lack of a look-up", extra=review.log_fields)
        message = f"{APP} cannot read from the API server: {error}"
        raise kopf.AdmissionError(message, code=NO_DECISION) from error
    except Exception as error:
        log.exception("a review failed", extra=review.log_fields)
        message = f"{APP} failed: {type(error).__name__}: {error}"
        raise kopf.AdmissionError(message, code=NO_DECISION) from error
