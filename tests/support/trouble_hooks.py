"""Hooks that try the product's promises. Each acts on Services that ask for it by label."""

import secrets
import threading

from guard_defaults import hooks
from tests.support.objects import ACTIVATE


def on(label, resource="services", **options):
    selector = {"matchExpressions": [{"key": label, "operator": "Exists"}]}
    return hooks.default("serving.knative.dev", resource, selector=selector, **options)


@on("restless")
def restless(service, request):
    """Gives another answer each time."""
    template = service["spec"]["template"]
    template["spec"]["containers"][0]["env"] = [{"name": "NONCE", "value": secrets.token_hex()}]
    template.setdefault("metadata", {}).setdefault("labels", {})["nonce"] = secrets.token_hex(8)


@on("told")
async def told(service, request):
    old = request.old_object and request.old_object["metadata"]["name"]
    request.warn(f"{request.operation} {old} {request.user.name} {request.dry_run}")


@on("raises")
def raises(service, request):
    raise KeyError("a-value-from-the-object")


@on("hangs")
def hangs(service, request):
    threading.Event().wait()


@on("undoes")
def undoes(service, request):
    service["spec"]["template"]["metadata"]["annotations"][ACTIVATE] = "disable"


@on("undoes", "revisions", controller_writes=True)
def undoes_on_revision(revision, request):
    del revision["metadata"]["annotations"][ACTIVATE]


@hooks.validate("", "configmaps", operations=["DELETE"], selector={"matchLabels": {"keep": "yes"}})
def keeps(config_map, request):
    raise hooks.Refusal("it is kept", field="metadata.labels")


@hooks.default("example.com", "widgets", operations=["UPDATE"])
def widgets(widget, request):
    """Tells what it saw of the parts that are withheld from Kopf."""
    metadata = widget["metadata"]
    widget["spec"]["seen"] = [metadata["uid"], *({"managedFields"} & metadata.keys())]


ALL = [restless, told, raises, hangs, undoes, undoes_on_revision, keeps]
