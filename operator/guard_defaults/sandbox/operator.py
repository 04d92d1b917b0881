"""Running `guard-defaults run` as a child process, against the sandbox's API server."""

import http.client
import sys
from collections.abc import Sequence

from guard_defaults.api.names import APP
from guard_defaults.sandbox.control_plane import ControlPlane
from guard_defaults.sandbox.processes import LOOPBACK, free_port, http_get


class Operator:
    """One operator process. It starts at once, and `start` brings it back on the same ports."""

    def __init__(
        self, sandbox: ControlPlane, flags: Sequence[str] = (), env: dict[str, str] | None = None
    ) -> None:
        self.webhook_port, self.health_port = free_port(), free_port()
        self._sandbox = sandbox
        self._flags = flags
        self._env = env
        self.start()

    def start(self) -> None:
        command = [
            *(sys.executable, "-m", "guard_defaults", "run"),
            f"--namespace={APP}",
            f"--bind={LOOPBACK}",
            f"--webhook-port={self.webhook_port}",
            f"--health-port={self.health_port}",
            f"--webhook-url=https://{LOOPBACK}:{self.webhook_port}",
            "--shutdown-delay=0s",
            *self._flags,
        ]
        self.process = self._sandbox.spawn(f"operator-{self.health_port}", command, self._env)

    def get(self, path: str) -> tuple[int, str]:
        """The status and text from the health port; 0 if it does not answer."""
        return http_get(http.client.HTTPConnection(LOOPBACK, self.health_port, timeout=5), path)

    @property
    def ready(self) -> bool:
        return self.get("/readyz")[0] == http.HTTPStatus.OK

    def wait_until_ready(self) -> None:
        self.process.wait_until(lambda: self.ready)
