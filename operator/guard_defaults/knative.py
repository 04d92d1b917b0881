"""Reading Knative's Services, Configurations and Revisions, which come as parsed JSON.

A "workload" is a Service, or a Configuration that no Service owns: the thing that a user deploys.
An "extension" is a plug-in of Knative's queue-proxy sidecar, such as Security-Guard ("Guard").
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.unstructured import get, items, strings

Annotations = Mapping[str, str]

TEMPLATE = ("spec", "template")
TEMPLATE_ANNOTATIONS = (*TEMPLATE, "metadata", "annotations")
TOKEN = "automountServiceAccountToken"
"""A field of a pod's spec and of a ServiceAccount. Guard cannot start without the token."""


class PodTemplate(NamedTuple):
    """The parts of a template, or of a Revision, that decide whether an extension runs."""

    annotations: Annotations
    has_token: bool
    """False if the pod declines its token, or its ServiceAccount is known to withhold it."""
    withheld_by: str = ""
    """The name of that ServiceAccount."""


def labels_of(obj: Object) -> dict[str, str]:
    return strings(obj, "metadata", "labels")


def template_annotations(obj: Object) -> dict[str, str]:
    """A copy of the annotations on the template of a Service or Configuration."""
    return strings(obj, *TEMPLATE_ANNOTATIONS)


def pod_template_of(
    obj: Object, is_tokenless: Callable[[str], bool] = lambda account: False
) -> PodTemplate:
    """The pod that a Service, Configuration or Revision asks for.

    `is_tokenless` says whether a ServiceAccount, given as namespace/name, withholds its token.
    """
    annotations = strings(obj, *_path_to_pod(obj), "metadata", "annotations")
    spec = pod_spec_of(obj)
    setting, account = token_setting(spec), service_account_of(spec)
    if setting is None and is_tokenless(f"{get(obj, 'metadata', 'namespace')}/{account}"):
        return PodTemplate(annotations, has_token=False, withheld_by=account)
    return PodTemplate(annotations, has_token=setting is not False)


def _path_to_pod(obj: Object) -> tuple[str, ...]:
    """A Revision has at its top what a Service or Configuration has in its template."""
    return () if obj.get("kind") == "Revision" else TEMPLATE


def pod_spec_of(obj: Object) -> Object:
    """The pod's spec in a Service, Configuration or Revision."""
    spec = get(obj, *_path_to_pod(obj), "spec")
    return spec if isinstance(spec, dict) else {}


def service_account_of(pod_spec: Object | None) -> str:
    """The name of the ServiceAccount that the pods run as."""
    return str(get(pod_spec, "serviceAccountName") or "default")


def token_setting(pod_spec_or_account: Object | None) -> bool | None:
    """The `automountServiceAccountToken` of a pod's spec or a ServiceAccount. None if unset."""
    setting = get(pod_spec_or_account, TOKEN)
    return setting if isinstance(setting, bool) else None


def gets_token(pod_setting: bool | None, account_setting: bool | None) -> bool:
    """Whether a pod gets a token: its own setting decides, then its ServiceAccount's, then yes."""
    if pod_setting is not None:
        return pod_setting
    return account_setting is not False


def if_tokenless(account: Object) -> bool | None:
    """True for a ServiceAccount that withholds its token, or else None.

    This is an informer's transform. An informer does not cache None, so it holds only these few.
    """
    return True if token_setting(account) is False else None


def has_template(obj: Object) -> bool:
    return get(obj, *TEMPLATE) is not None


def revision_name(obj: Object) -> str | None:
    """The name that the template gives its Revision, or None if Knative is left to choose it."""
    return get(obj, *TEMPLATE, "metadata", "name") or None


def controller_of(obj: Object, kind: str) -> str | None:
    """The name in the object's controlling owner reference, if that is to this Knative kind."""
    for owner in items(obj, "metadata", "ownerReferences"):
        group = str(get(owner, "apiVersion")).partition("/")[0]
        if get(owner, "controller") and get(owner, "kind") == kind and group == SERVING:
            return str(owner.get("name"))
    return None


def owned_by_service(obj: Object) -> bool:
    """Whether this is the Configuration of a Service, which Knative keeps equal to the Service."""
    return obj.get("kind") == "Configuration" and controller_of(obj, "Service") is not None


def workload_name(obj: Object) -> str:
    """The name by which `spec.workloads` knows an object. A Revision goes by its Configuration."""
    name = configuration_of(obj) if obj.get("kind") == "Revision" else get(obj, "metadata", "name")
    return name or ""


def configuration_of(revision: Object) -> str | None:
    """The name of a Revision's Configuration: its owner, or else the one that its label names."""
    label = labels_of(revision).get(f"{SERVING}/configuration")
    return controller_of(revision, "Configuration") or label
