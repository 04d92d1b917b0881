"""Kopf, set up for the path of every deploy. docs/architecture.md gives the reasons."""

import asyncio
import itertools
import json
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import aiohttp
import kopf

from guard_defaults.api.names import APP, LABELS, WEBHOOK_CONFIGURATION, Object
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.cluster.resources import MUTATING, VALIDATING
from guard_defaults.hooks import Hook

_RETRY_SECONDS = 0.5
_FORBIDDEN_SECONDS = 10
_DISCOVERY_LAG_SECONDS = 0.3

log = logging.getLogger(__name__)


def configure(settings: kopf.OperatorSettings, server: kopf.WebhookServerProtocol) -> None:
    settings.admission.server = server
    settings.peering.standalone = True
    # Kopf would give up after a minute, and stop. An outage of the API server must not end us.
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    for each in (MUTATING, VALIDATING):
        by_name = f"metadata.name={WEBHOOK_CONFIGURATION}"
        settings.watching.field_selectors[each.group, each.version, each.plural] = by_name
    # Kopf reads every CRD to discover kinds. These keep only a few of them in memory at a time.
    settings.watching.chunk_size = 20
    settings.queueing.idle_timeout = 0.01
    settings.posting.event_name_prefix = f"{APP}-"
    settings.posting.reporting_component = settings.posting.reporting_instance = APP


def register(hook: Hook, handler: Callable[..., Any]) -> None:
    """Kopf calls a handler once for a review, however often it is registered under one id."""
    on, name = (kopf.on.mutate, "mutate") if hook.mutates else (kopf.on.validate, "validate")
    on(group=hook.group, version=hook.version, plural=hook.resource, id=name)(handler)
    if hook.version is None:
        # With no version, Kopf would take only the preferred one.
        on(lambda resource: resource.plural == hook.resource, group=hook.group, id=name)(handler)


def connection(cluster: Cluster) -> kopf.AiohttpSession:
    """A session that sends Kopf's requests through our client, with its current credentials."""
    failures: set[str] = set()

    async def forward(request: aiohttp.ClientRequest, _: object) -> aiohttp.ClientResponse:
        path = request.url.raw_path
        if path == "/apis":
            # Kopf looks once after each change of a CRD, and discovery is a moment behind those.
            await asyncio.sleep(_DISCOVERY_LAG_SECONDS)
        posted: Any = request.body
        event = _as_ours(json.loads(posted.decode())) if path.endswith("/events") else None
        try:
            response = await cluster.send(request.method, request.url.raw_path_qs, event)
        except ApiError as error:
            gone = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.SERVICE_UNAVAILABLE)
            if gone and path.startswith("/apis/") and path.count("/") == 3:
                # One API that is broken must not hold up the others. This answer lists no kinds.
                return await cluster.send("GET", "/version")
            if path not in failures:
                log.warning("Kopf's call to %s failed and will be retried: %s", path, error)
            failures.add(path)
            await asyncio.sleep(_FORBIDDEN_SECONDS * (error.status == HTTPStatus.FORBIDDEN))
            # Kopf retries this. A 401, or the 404 of a deleted CRD, would end it.
            raise aiohttp.ClientOSError(str(error)) from error
        failures.discard(path)
        return response

    session = aiohttp.ClientSession(middlewares=[forward])
    # Events about a cluster-scoped object belong in the default namespace.
    return kopf.AiohttpSession(
        server=cluster.server, aiohttp_session=session, default_namespace="default"
    )


def _as_ours(event: Object) -> Object:
    """Kopf gives the policy a namespace, under which `kubectl describe` does not find the Event."""
    del event["involvedObject"]["namespace"]
    event["metadata"]["labels"] = LABELS
    return event
