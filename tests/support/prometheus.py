"""A real Prometheus on loopback, with the project's alerts loaded."""

import contextlib
import json
import urllib.request
from urllib.parse import urlencode

import yaml

from guard_defaults.sandbox import binaries
from guard_defaults.sandbox.processes import LOOPBACK, Process, free_port
from tests.support.objects import ROOT

VERSION = "2.34.0"
RULES = yaml.safe_load((ROOT / "manifests" / "alerts.yaml").read_text())["spec"]
ALERTS = {rule["alert"]: rule["expr"] for group in RULES["groups"] for rule in group["rules"]}
_DASHBOARD = json.loads((ROOT / "manifests" / "dashboard.json").read_text())
PANELS = {panel["title"]: panel["targets"][0]["expr"] for panel in _DASHBOARD["panels"]}

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus:
    """Scrapes one port, and labels it with its namespace as a ServiceMonitor would."""

    def __init__(self, folder, port):
        target = {"targets": [f"{LOOPBACK}:{port}"], "labels": {"namespace": "guard-defaults"}}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "guard-defaults", "static_configs": [target]}],
        }
        (folder / "rules.yaml").write_text(yaml.safe_dump(RULES))
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        self._address = f"{LOOPBACK}:{free_port()}"
        command = [
            binaries.installed(f"prometheus-{VERSION}", {"prometheus": VERSION}) / "prometheus",
            f"--config.file={folder / 'config.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self._address}",
        ]
        self._process = Process(command, folder / "prometheus.log")

    def __enter__(self):
        self._process.wait_until(self._has_scraped)
        return self

    def __exit__(self, *_):
        self._process.kill()

    def get(self, path, **query):
        url = f"http://{self._address}/api/v1/{path}?{urlencode(query)}"
        with _DIRECT.open(url, timeout=10) as response:
            return json.load(response)["data"]

    def query(self, expression, **options):
        """Each series' value, by its label values joined with commas."""
        found = self.get("query", query=expression, **options)["result"]
        return {",".join(each["metric"].values()): float(each["value"][1]) for each in found}

    def _has_scraped(self):
        with contextlib.suppress(OSError):
            return self.query("up == 1")
