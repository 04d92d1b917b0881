"""What two replicas ask of the API server while nothing changes, as its audit log counts it."""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.bench.measuring import Figure
from tests.support import guard_service
from tests.support.forwarder import Forwarder
from tests.support.objects import ON
from tests.support.sandbox import Sandbox

# A multiple of most of the operator's periods.
SECONDS = 90
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata"}],
}


def _purpose(event):
    resource = event.get("objectRef", {}).get("resource", "discovery")
    if "dryRun" in event["requestURI"]:
        return "dry runs"
    return {"watch": "watches", "list": "lists"}.get(event["verb"], resource)


def rest():
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy.write_text(json.dumps(AUDIT_POLICY))
        auditing = [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]
        with Sandbox(auditing) as sandbox, Forwarder() as network, log.open() as lines:
            sandbox.install_knative()
            guard_service.set_up_knative(sandbox.api)
            flags = f"--webhook-url={network.url}", "--owner-cluster-role=cluster-admin"
            for _ in range(2):
                network.replicas.append(sandbox.operator(*flags))
            sandbox.set_policy(mode="Enforce", **ON)
            sandbox.wait_for("cluster", "Counted", "True")
            time.sleep(2)
            lines.readlines()
            time.sleep(SECONDS)
            events = [json.loads(line) for line in lines if line.endswith("\n")]
    # Kopf's requests go through our client, so they have our user agent too.
    ours = [event for event in events if event.get("userAgent", "").startswith("guard-defaults/")]
    by_purpose = Counter(map(_purpose, ours)).most_common()
    rate = len(ours) / SECONDS
    yield Figure(
        "Requests a second from two replicas at rest",
        f"{rate:.2f}",
        "a minute: " + ", ".join(f"{n * 60 / SECONDS:.0f} {purpose}" for purpose, n in by_purpose),
        "at most 2",
        0 < rate <= 2,
    )
