"""A stand-in for a cluster too large to store. It replays lists, and passes on all other calls."""

import contextlib
import json
import multiprocessing
import signal

from aiohttp import web

from tests.bench.population import PLURALS
from tests.support.proxy import FaultyProxy

_LISTS = {f"/apis/serving.knative.dev/v1/{plural}": plural for plural in PLURALS}
_LISTS["/api/v1/namespaces"] = "namespaces"


class _Replay(FaultyProxy):
    def __init__(self, sandbox, population):
        super().__init__(sandbox)
        self._population = population

    async def _handle(self, request):
        plural = _LISTS.get(request.path)
        if not plural or {"watch", "fieldSelector"} & set(request.query):
            return await super()._handle(request)
        first, total = int(request.query.get("continue") or 0), self._population.count(plural)
        end = min(first + int(request.query["limit"]), total)
        items = [self._population.text(plural, index) for index in range(first, end)]
        metadata = {"continue": str(end)}
        if end == total:
            # The watch goes to the real API server, so the list ends with its objects and version.
            headers = {"Authorization": request.headers["Authorization"]}
            async with self._session.get(self._sandbox.url + request.path, headers=headers) as real:
                page = await real.json()
            items, metadata = [*items, *map(json.dumps, page["items"])], page["metadata"]
        text = f'{{"metadata":{json.dumps(metadata)},"items":[{",".join(items)}]}}'
        return web.Response(text=text, content_type="application/json")


@contextlib.contextmanager
def replaying(sandbox, population):
    """Yields a kubeconfig. It runs in a process of its own, so as not to delay timed reviews."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def serve():
        with _Replay(sandbox, population) as proxy:
            theirs.send(proxy.kubeconfig)
            signal.pause()

    process = context.Process(target=serve, daemon=True)
    process.start()
    try:
        assert ours.poll(60), "the stand-in did not start"
        yield ours.recv()
    finally:
        process.kill()
        process.join()
