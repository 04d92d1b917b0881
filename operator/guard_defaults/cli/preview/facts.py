"""What the admission chain is told of the cluster in a preview."""

from collections.abc import Iterable

from guard_defaults import knative
from guard_defaults.admission.facts import Facts
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get, put
from guard_defaults.cli.files.documents import Document
from guard_defaults.cli.files.shapes import name_of
from guard_defaults.cli.preview.subjects import Subject
from guard_defaults.cluster.resources import CONFIGURATIONS, REVISIONS, SERVICE_ACCOUNTS
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.selectors import Labels


class PreviewFacts(Facts):
    """A cluster that holds only the policies and the input. A subclass adds stored objects."""

    explains_deploys = False

    def __init__(self, assessor: Assessor, namespace: str, documents: Iterable[Document]) -> None:
        self.assessor = assessor
        self.default_namespace = namespace
        """For the objects that name none."""
        self._tokenless: set[str] = set()
        self._applied: dict[tuple[Resource, str, str], Object] = {}
        """The input's objects, which stand in for stored ones."""
        for account in (each.object for each in documents if each.is_core("ServiceAccount")):
            own_namespace = str(get(account, "metadata", "namespace") or namespace)
            self._applied[SERVICE_ACCOUNTS, own_namespace, name_of(account)] = account

    @property
    def policies(self) -> PolicySet:
        return self.assessor.policies

    async def namespace_labels(self, namespace: str) -> Labels | None:
        return None if self.assessor.exclusion(namespace) else self.assessor.labels(namespace)

    async def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        key = resource, namespace, name
        found = self._applied.get(key) or await self._read(*key)
        if found and resource == REVISIONS:
            await self.look_up_account(namespace, found)
        return found

    def is_tokenless(self, account: str) -> bool:
        return account in self._tokenless

    async def look_up_account(self, namespace: str, obj: Object) -> None:
        """Read the ServiceAccount of an object's pod, since `is_tokenless` cannot wait for that."""
        name = knative.service_account_of(knative.pod_spec_of(obj))
        if knative.token_setting(await self.find(SERVICE_ACCOUNTS, namespace, name)) is False:
            self._tokenless.add(f"{namespace}/{name}")

    def note_deploy(self, namespace: str, workload: Object, stored: Object | None) -> None:
        """A Revision is selected by its Configuration's labels, which a Service passes on to it."""
        configuration = put(stored or {}, ("metadata", "labels"), knative.labels_of(workload))
        self._applied[CONFIGURATIONS, namespace, name_of(workload)] = configuration

    async def stored(self, subject: Subject) -> Object | None:
        """The object that applying this one would replace."""
        return None

    async def _read(self, resource: Resource, namespace: str, name: str) -> Object | None:
        return None
