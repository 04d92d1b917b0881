"""The Grafana dashboard.

The queries of counts take `max`, since two replicas may report while the leader changes.
"""

from typing import NamedTuple

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_GRID_WIDTH = 24
_RUNS_NOT_BLOCKS = (
    "Guarded means that Guard runs, not that it blocks. `guard-defaults report` tells which block."
)


class Panel(NamedTuple):
    """One graph or figure, with its PromQL query."""

    title: str
    query: str
    legend: str = ""
    unit: str = "short"
    description: str = ""


# Each row is a kind of panel, a height, and the panels that share its width.
_ROWS = [
    (
        "stat",
        4,
        Panel(
            "Guarded workloads",
            'max(guard_defaults_workloads{protection="guarded"})',
            description=_RUNS_NOT_BLOCKS,
        ),
        Panel(
            "Unguarded workloads",
            "sum(max by (reason) (guard_defaults_unguarded_workloads))",
            description="Guard does not run in front of some or all of their requests. "
            f"Exempt ones count too. {_RUNS_NOT_BLOCKS}",
        ),
        Panel("Ready replicas", "sum(guard_defaults_ready) or vector(0)"),
    ),
    (
        "timeseries",
        8,
        Panel(
            "Workloads",
            "max by (protection) (guard_defaults_workloads)",
            "{{protection}}",
            description=_RUNS_NOT_BLOCKS,
        ),
        Panel(
            "Unguarded, by reason",
            "max by (reason) (guard_defaults_unguarded_workloads) > 0",
            "{{reason}}",
            description="`guard-defaults report -A` names the workloads and their namespaces.",
        ),
    ),
    (
        "timeseries",
        8,
        Panel(
            "Workloads, by policy",
            "max by (policy, state) (guard_defaults_policy_workloads) > 0",
            "{{policy}}: {{state}}",
            description='Policies for a part of the cluster are summed as "(others)".',
        ),
        Panel(
            "Conditions that are not True",
            "max by (policy, condition) (guard_defaults_policy_condition) < 1",
            "{{policy}}: {{condition}}",
            description="0 is False, and -1 is Unknown.",
        ),
        Panel(
            "Time until the next exemption expires",
            "min(guard_defaults_policy_expiry_timestamp_seconds) - time() > 0",
            "time left",
            "s",
        ),
    ),
    (
        "timeseries",
        8,
        Panel(
            "Reviews",
            "sum by (result) (rate(guard_defaults_reviews_total[5m]))",
            "{{result}}",
            "reqps",
        ),
        Panel(
            "Review time, 99th percentile",
            "histogram_quantile(0.99, "
            "sum by (le, webhook) (rate(guard_defaults_review_duration_seconds_bucket[5m])))",
            "{{webhook}}",
            "s",
        ),
        Panel(
            "Reporting errors in 10 minutes",
            "sum(increase(guard_defaults_reporting_errors_total[10m])) or vector(0)",
            "errors",
        ),
    ),
]


def model():
    """The JSON that Grafana imports."""
    panels, top = [], 0
    for kind, height, *row in _ROWS:
        width = _GRID_WIDTH // len(row)
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place} | _panel(kind, panel))
        top += height
    source = {"name": "datasource", "label": "Source", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "guard-defaults",
        "title": "guard-defaults",
        "schemaVersion": 39,
        "time": {"from": "now-24h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": [source]},
        "panels": panels,
    }


def _panel(kind, panel):
    # A single figure is asked for as of now, so that a stale one is not shown as current.
    target = {"expr": panel.query, "legendFormat": panel.legend, "instant": kind == "stat"}
    # Grafana's own thresholds would paint any figure over 80 red.
    look = {"unit": panel.unit, "color": {"mode": "palette-classic"}}
    return {
        "type": kind,
        "title": panel.title,
        "description": panel.description,
        "datasource": _SOURCE,
        "targets": [{"refId": "A", "datasource": _SOURCE} | target],
        "fieldConfig": {"defaults": look, "overrides": []},
    }
