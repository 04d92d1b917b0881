"""The tests' own client, built on pykube-ng so that it shares nothing with the operator."""

import json

import pykube

_GROUPS = {
    "v1": "Namespace Secret ConfigMap Event ServiceAccount Pod",
    "serving.knative.dev/v1": "Service Configuration Revision Route",
    "guard.security.knative.dev/v1alpha1": "GuardDefaults",
    "admissionregistration.k8s.io/v1": (
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration "
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"
    ),
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema PriorityLevelConfiguration",
    "coordination.k8s.io/v1": "Lease",
    "apps/v1": "Deployment ReplicaSet",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding",
}
_VERSIONS = {kind: version for version, kinds in _GROUPS.items() for kind in kinds.split()}


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


def attempt(write, *arguments, **query):
    """What was stored, or the refusal."""
    try:
        return write(*arguments, **query)
    except Refused as refusal:
        return refusal


def ref(kind, name=None, namespace=None, api_version=None):
    """Enough of an object to address it. A Service is Knative's unless `api_version` says v1."""
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version or _VERSIONS[kind], "kind": kind, "metadata": metadata}


class Api:
    """Each method takes an object, or a `ref` to one. One instance is for one thread."""

    def __init__(self, kubeconfig, user=None):
        self._client = pykube.HTTPClient(pykube.KubeConfig.from_file(kubeconfig))
        self._client.session.trust_env = False
        self._headers = (
            {"Impersonate-User": user, "Impersonate-Group": "system:masters"} if user else {}
        )
        self.warnings = ""
        """The Warning headers of the last answer."""

    def get(self, obj, subresource=""):
        return self.call("GET", _path(obj) + subresource)

    def find(self, obj):
        try:
            return self.get(obj)
        except Refused as refusal:
            if refusal.code != 404:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        return self.call("GET", _path(ref(kind, None, namespace), named=False), **query)["items"]

    def create(self, obj, **query):
        return self.call("POST", _path(obj, named=False), obj, **query)

    def replace(self, obj, subresource="", **query):
        return self.call("PUT", _path(obj) + subresource, obj, **query)

    def patch(self, obj, patch, subresource="", **query):
        """A merge patch, or a JSON Patch if it is a list."""
        style = "json-patch+json" if isinstance(patch, list) else "merge-patch+json"
        return self.call("PATCH", _path(obj) + subresource, patch, style, **query)

    def apply(self, obj, manager="tests", **query):
        query |= {"fieldManager": manager, "force": "true"}
        return self.call("PATCH", _path(obj), obj, "apply-patch+yaml", **query)

    def delete(self, obj):
        return self.call("DELETE", _path(obj))

    def call(self, method, path, body=None, style="json", **query):
        response = self._client.session.request(
            method,
            self._client.url + path,
            params=query,
            data=None if body is None else json.dumps(body),
            headers=self._headers | {"Content-Type": f"application/{style}"},
            timeout=60,
        )
        self.warnings = response.headers.get("Warning", "").replace('\\"', '"')
        is_json = response.headers.get("Content-Type", "").startswith("application/json")
        if not response.ok:
            raise Refused(
                response.status_code, response.json()["message"] if is_json else response.text
            )
        return response.json() if is_json else response.text


def _path(obj, named=True):
    version, kind, metadata = obj["apiVersion"], obj["kind"].lower(), obj["metadata"]
    path = f"/apis/{version}" if "/" in version else f"/api/{version}"
    if metadata.get("namespace"):
        path += f"/namespaces/{metadata['namespace']}"
    path += f"/{_plural(kind)}"
    return f"{path}/{metadata['name']}" if named else path


def _plural(kind):
    if kind.endswith("s"):
        return kind
    return f"{kind.removesuffix('y')}ies" if kind.endswith("y") else f"{kind}s"
