"""What releases offered for serving reviews and scraping exporters, over the libraries that do it now."""

import copy
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from fastapi import FastAPI, Request, Response

from bailiff.connections import Connections
from bailiff.gpus.stacks import STACKS, Stack
from reaper.observe.telemetry.http import Access, fetch
from webhook.app import admission_app, respond
from webhook.facts import Cluster
from webhook.protocol import LimitedConnection, reporting_answers
from webhook.review import Hook

HAMI_REGISTER = STACKS[Stack.HAMI].register
HOOKS: dict[str, Hook] = {"/mutate": "mutate", "/validate": "validate"}


class AdmissionApp(FastAPI):
    def __init__(self, cluster: Callable[[], Cluster]) -> None:
        super().__init__(openapi_url=None)
        self.cluster = cluster
        self.draining = False
        self.include_router(admission_app(lambda: self.cluster()).router)
        self.middleware("http")(self._close_if_draining)

    def reply(self, hook: Hook, body: bytearray) -> tuple[int, bytes]:
        response = respond(hook, bytes(body), self.cluster())
        return response.status_code, bytes(response.body)

    async def _close_if_draining(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        if self.draining:
            response.headers["connection"] = "close"
        return response


class LimitedTls(LimitedConnection):
    def __init__(self, app: AdmissionApp, tls: ssl.SSLContext, connections: Connections, **uvicorn: Any) -> None:
        config = uvicorn["config"] = copy.copy(uvicorn["config"])
        config.loaded_app = reporting_answers(app)
        super().__init__(tls, connections, **uvicorn)

    def buffer_updated(self, nbytes: int) -> None:
        self._connections.hold(self, nbytes)

    @property
    def backed_up(self) -> bool:
        return bool(self._socket.get_write_buffer_size())

    def answered(self, size: int, *, last: bool) -> None:
        self.answering(503 if last else 200, size)


async def fetch_plain(url: str, *, seconds: float, max_bytes: int) -> bytes:
    async with aiohttp.ClientSession() as session:
        return await fetch(session, url, Access(), seconds=seconds, max_bytes=max_bytes)
