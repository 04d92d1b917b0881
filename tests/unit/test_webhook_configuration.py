"""A write of the leader's never undoes an edit that the leader has not looked at."""

from dataclasses import replace

import pytest

from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import Informer, without_managed_fields
from guard_defaults.connection.client import ApiError
from guard_defaults.controller.registration.webhook_configuration import WebhookConfiguration
from tests.support.objects import CONFIGURATION_NAME, ON, PAUSED
from tests.support.registration import built, run_options

ENTRIES, _ = built("mutate", ON)
BROKEN_GLASS = {"metadata": {"resourceVersion": "2", "annotations": {PAUSED: "true"}}}


class Cluster:
    """A client with one configuration, on which an admin breaks the glass during our first GET."""

    def __init__(self, entries):
        self.informer = Informer(self, resources.MUTATING, without_managed_fields)
        self.store({"metadata": {"resourceVersion": "1"}, "webhooks": entries})

    def store(self, configuration):
        self.informer.items = {CONFIGURATION_NAME: configuration}

    async def get(self, path):
        self.store(BROKEN_GLASS)
        return {"metadata": {"name": "owner", "uid": "1"}}

    async def replace(self, path, obj):
        if obj["metadata"]["resourceVersion"] != self.informer.only["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has been modified")
        self.store(obj)
        return obj


@pytest.mark.parametrize("entries", [ENTRIES, []], ids=["only the owner is due", "all is due"])
async def test_a_pause_that_comes_while_the_owner_is_read_is_not_overwritten(entries):
    cluster = Cluster(entries)
    options = replace(run_options(), owner_cluster_role="owner")
    managed = WebhookConfiguration(cluster, options, cluster.informer)

    with pytest.raises(ApiError, match="modified"):
        await managed.write(ENTRIES)

    assert cluster.informer.only == BROKEN_GLASS
