"""What goes wrong during a soak. Each fault returns once the cluster has got over it."""

import base64
import os
from unittest import mock

from tests.support import wrong_clock
from tests.support.api import ref
from tests.support.objects import CONFIGURATION_NAME
from tests.support.sandbox import hung, leaders
from tests.support.waiting import eventually

_SECRET = ref("Secret", "guard-defaults-tls", "guard-defaults")
_DAMAGE = [
    None,
    [{"op": "add", "path": "/webhooks", "value": []}],
    [{"op": "add", "path": "/webhooks/0/rules", "value": []}],
    [
        {
            "op": "add",
            "path": "/webhooks/0/clientConfig/caBundle",
            "value": base64.b64encode(b"x").decode(),
        }
    ],
]

ALL = (
    "kill_the_leader",
    "kill_the_follower",
    "restart_a_replica",
    "kill_every_replica",
    "hang_the_leader",
    "hang_every_replica",
    "lead_with_a_wrong_clock",
    "kill_the_api_server",
    "delete_the_secret",
    "damage_the_mutating_configuration",
    "damage_the_validating_configuration",
)
"""The names of the methods of Faults that cause one."""


class Faults:
    def __init__(self, sandbox, network, random, let_work_go_on):
        self._let_work_go_on = let_work_go_on
        self._sandbox, self._network, self._random = sandbox, network, random

    def wait_for_endpoints(self):
        eventually(lambda: len(self._network.endpoints) == 2)

    def wait_for_a_leader(self):
        eventually(lambda: len(self._leaders()) == 1)

    def kill_the_leader(self):
        self._bounce(self._leaders()[0], "kill")

    def kill_the_follower(self):
        leading = self._leaders()
        self._bounce(next(each for each in self._network.replicas if each not in leading), "kill")

    def restart_a_replica(self):
        self._bounce(self._random.choice(self._network.replicas), "stop")

    def kill_every_replica(self):
        for replica in self._network.replicas:
            replica.process.kill()
        self._let_work_go_on(writes=150)
        for replica in self._network.replicas:
            replica.start()
        for replica in self._network.replicas:
            replica.wait_until_ready()

    def hang_the_leader(self):
        (leader,) = self._leaders()
        others = [replica for replica in self._network.replicas if replica is not leader]
        with hung([leader]):
            eventually(lambda: leaders(others))

    def hang_every_replica(self):
        with hung(self._network.replicas):
            # Each deploy now waits for the webhooks to time out, so a few writes take long enough.
            self._let_work_go_on(writes=15)

    def lead_with_a_wrong_clock(self):
        """Both replicas restart with their clocks ahead, make a new CA, and restart corrected."""
        for replica in self._network.replicas:
            replica.process.stop()
            with mock.patch.dict(os.environ, wrong_clock.env(days=70)):
                replica.start()
            replica.wait_until_ready()
        self.delete_the_secret()
        self._let_work_go_on()
        for replica in self._network.replicas:
            self._bounce(replica, "stop")

    def kill_the_api_server(self):
        self._sandbox.api_server.kill()
        self._sandbox.start_api_server()

    def delete_the_secret(self):
        self._sandbox.api.delete(_SECRET)
        eventually(lambda: (self._sandbox.api.find(_SECRET) or {}).get("data"))

    def damage_the_mutating_configuration(self):
        self._damage(ref("MutatingWebhookConfiguration", CONFIGURATION_NAME))

    def damage_the_validating_configuration(self):
        self._damage(ref("ValidatingWebhookConfiguration", CONFIGURATION_NAME))

    def _leaders(self):
        return leaders(self._network.replicas)

    def _bounce(self, replica, how):
        getattr(replica.process, how)()
        replica.start()
        replica.wait_until_ready()

    def _damage(self, configuration):
        api = self._sandbox.api
        if damage := self._random.choice(_DAMAGE):
            damaged = api.patch(configuration, damage)["metadata"]["resourceVersion"]
        else:
            api.delete(configuration)
            damaged = None

        def repaired():
            found = api.find(configuration)
            return found and found["metadata"]["resourceVersion"] != damaged

        eventually(repaired)
