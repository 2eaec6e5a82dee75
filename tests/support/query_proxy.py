"""A proxy before a real server: it keeps Google Managed Prometheus's documented limits, or spoils some answers."""

import json
import re
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from bailiffctl.sandbox.processes import own_address

_KNOWN = {"/api/v1/query": {"query", "time"}, "/api/v1/query_range": {"query", "start", "end", "step"}}


class Proxy:
    def __init__(self, upstream, session, strict):
        self.url, self.queries, self.refused = f"http://{own_address()}:9090", [], 0
        self.spoil = lambda query: {}  # further keys for the reply
        self._upstream, self._session, self._strict = upstream, session, strict

    async def handle(self, request):
        query = request.query["query"]
        if self._strict and (request.query.keys() - _KNOWN[request.path] or re.search(r"__name__\s*[=!]~", query)):
            self.refused += 1
            return web.json_response({"error": {"code": 400, "status": "INVALID_ARGUMENT"}}, status=400)
        self.queries.append(query)
        async with self._session.get(self._upstream + request.path, params=request.query) as real:
            body = await real.read()
        if added := self.spoil(query):
            body = json.dumps(json.loads(body) | added).encode()
        return web.Response(body=body, status=real.status)


@asynccontextmanager
async def proxied(upstream, strict=False):
    """Gives the proxy and a session. Like many, it refuses a request line of more than 8 KiB."""
    async with aiohttp.ClientSession() as session:
        proxy = Proxy(upstream, session, strict)
        runner = web.ServerRunner(web.Server(proxy.handle))
        await runner.setup()
        await web.TCPSite(runner, *proxy.url.removeprefix("http://").split(":")).start()
        try:
            yield proxy, session
        finally:
            await runner.cleanup()
