"""The FastAPI app."""

import time
from collections.abc import Callable
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import Histogram
from starlette.requests import ClientDisconnect

from webhook.facts import Cluster
from webhook.review import Hook, answer

# The API server takes objects up to 3 MiB, and an UPDATE carries two.
MAX_REVIEW_BYTES = 8 * 2**20
MAX_REVIEW_VALUES = 300_000  # decoded, a value of three bytes takes a hundred
TOO_LARGE = (413, f"a review may have {MAX_REVIEW_BYTES // 2**20} MiB and {MAX_REVIEW_VALUES:,} values\n".encode())

LATENCY = Histogram(
    "gpu_bailiff_admission_seconds", "Time to decide a review", ["hook"], buckets=(0.0005, 0.001, 0.005, 0.025, 0.1, 1)
)


def admission_app(cluster: Callable[[], Cluster]) -> FastAPI:
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    for hook in ("mutate", "validate"):
        LATENCY.labels(hook)  # so that it is exported before the first review

    @app.post("/mutate")
    async def mutate(request: Request) -> Response:
        return respond("mutate", await _body(request), cluster())

    @app.post("/validate")
    async def validate(request: Request) -> Response:
        return respond("validate", await _body(request), cluster())

    return app


def respond(hook: Hook, body: bytes, cluster: Cluster) -> Response:
    if _too_large(body):
        status, text = TOO_LARGE
        return PlainTextResponse(text, status)
    started = time.perf_counter()
    try:
        reply = answer(hook, body, cluster, time.time())
    except (ValueError, RecursionError) as error:
        return PlainTextResponse(f"not an AdmissionReview: {error}\n".encode(errors="replace"), 400)
    LATENCY.labels(hook).observe(time.perf_counter() - started)
    return Response(reply, media_type="application/json")


async def _body(request: Request) -> bytes:
    """Stops reading once it is too large. It is empty if the client has gone."""
    body = bytearray()
    with suppress(ClientDisconnect):
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REVIEW_BYTES:
                break
        return bytes(body)
    return b""


def _too_large(body: bytes) -> bool:
    if len(body) <= MAX_REVIEW_VALUES:
        return False
    return len(body) > MAX_REVIEW_BYTES or sum(map(body.count, b",[{")) > MAX_REVIEW_VALUES
