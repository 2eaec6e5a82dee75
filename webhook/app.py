"""The FastAPI app."""

import time
from collections.abc import Callable

from fastapi import FastAPI
from prometheus_client import Histogram
from starlette.types import Receive, Scope, Send

from webhook.facts import Cluster
from webhook.review import Hook, answer

# The API server takes objects up to 3 MiB, and an UPDATE carries two.
MAX_REVIEW_BYTES = 8 * 2**20
MAX_REVIEW_VALUES = 300_000  # decoded, a value of three bytes takes a hundred
TOO_LARGE = (413, f"a review may have {MAX_REVIEW_BYTES // 2**20} MiB and {MAX_REVIEW_VALUES:,} values\n".encode())
HOOKS: dict[str, Hook] = {"/mutate": "mutate", "/validate": "validate"}

LATENCY = Histogram(
    "gpu_bailiff_admission_seconds", "Time to decide a review", ["hook"], buckets=(0.0005, 0.001, 0.005, 0.025, 0.1, 1)
)


class _HookEndpoint:
    """Plain ASGI: a FastAPI path operation would take more time than the decision does."""

    def __init__(self, hook: Hook, app: "AdmissionApp") -> None:
        self._hook: Hook = hook
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = bytearray()
        more = True
        while more and len(body) <= MAX_REVIEW_BYTES:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            more = message.get("more_body", False)
        status, reply = self._app.reply(self._hook, body)
        headers = [(b"content-type", b"application/json" if status == 200 else b"text/plain")]
        headers.append((b"content-length", b"%d" % len(reply)))
        if self._app.draining or more:
            headers.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


class AdmissionApp(FastAPI):
    def __init__(self, cluster: Callable[[], Cluster]) -> None:
        super().__init__(openapi_url=None)
        self.cluster = cluster
        self.draining = False  # tells callers to take their next request to another replica
        self._hooks = {path: _HookEndpoint(hook, self) for path, hook in HOOKS.items()}
        self._latencies = {hook: LATENCY.labels(hook) for hook in HOOKS.values()}
        for path, endpoint in self._hooks.items():
            self.add_route(path, endpoint, methods=["POST"])  # type: ignore[arg-type]  # Starlette takes ASGI apps too

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._hooks.get(scope["path"]) if scope.get("method") == "POST" else None
        await (endpoint or super().__call__)(scope, receive, send)

    def reply(self, hook: Hook, body: bytearray) -> tuple[int, bytes]:
        """An HTTP status, and the body that goes with it."""
        if _too_large(body):
            return TOO_LARGE
        started = time.perf_counter()
        try:
            reply = answer(hook, bytes(body), self.cluster(), time.time())
        except (ValueError, RecursionError) as error:
            return 400, f"not an AdmissionReview: {error}\n".encode(errors="replace")
        self._latencies[hook].observe(time.perf_counter() - started)
        return 200, reply


def _too_large(body: bytearray) -> bool:
    if len(body) <= MAX_REVIEW_VALUES:
        return False
    return len(body) > MAX_REVIEW_BYTES or sum(map(body.count, b",[{")) > MAX_REVIEW_VALUES
