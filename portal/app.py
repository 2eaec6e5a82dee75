"""The FastAPI app. A request's path holds the link, so it is never logged."""

import asyncio
import hashlib
import time
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from urllib.parse import parse_qsl, quote

import jinja2
import structlog
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import Counter
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from bailiff.kube.client import ApiError, Kube
from bailiff.policy.model import Policy
from portal.actions import EVENT_REASONS, AskFirst, Form, Refused, act
from portal.activity import events_of
from portal.page import Page, page_for, question_for
from portal.situation import Found, look
from reaper.tell import links
from reaper.tell.links import Claim

log = structlog.get_logger()

MAX_FORM_BYTES = 1024
_AT_ONCE = 8  # requests that may be reading the cluster
_ANSWER_WITHIN = 30
_TRIES = 4

_STYLE = files("portal").joinpath("style.css").read_text()
_TEMPLATE = jinja2.Environment(
    loader=jinja2.PackageLoader("portal", ""), autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
).get_template("page.html")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    f"base-uri 'none'; style-src 'sha256-{b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex, nofollow",
}

_NEWER = "Use the link in the latest message about your workload."
_PROBLEMS = {
    400: Page("That was not understood", ("Nothing was changed. Open the link again, and use one of its buttons.",)),
    403: Page("This link is not valid", ("It may have been cut short in copying, or withdrawn.", _NEWER)),
    404: Page("There is no page here", (_NEWER,)),
    410: Page("This link has expired", ("A link lasts for 7 days.", _NEWER)),
    500: Page("Something went wrong", ("Open the link again to see how things stand, or tell your cluster's admin.",)),
    503: Page("This cannot be done right now", ("Open the link again in a minute, or tell your cluster's admin.",)),
}

RESPONSES = Counter("gpu_bailiff_portal_responses_total", "The portal's answers", ["status"])


def portal_app(kube: Kube, policy: Callable[[], Policy], key: Callable[[], str | None]) -> FastAPI:
    """`key` returns the key that signs links, or None while there is none that can be trusted."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    turn = asyncio.Semaphore(_AT_ONCE)

    @app.api_route("/w/{token}", methods=["GET", "HEAD", "POST"])
    async def workload(token: str, request: Request) -> Response:
        claim = _claim(token, key())
        form = await _form(request) if request.method == "POST" else None
        try:
            async with asyncio.timeout(_ANSWER_WITHIN), turn:
                if form is None:
                    return await _shown(kube, await look(kube, claim, policy(), time.time()), policy())
                return await _answer(kube, claim, form, policy()) or _back_to(token)
        except (ApiError, TimeoutError) as error:
            cause = str(error) or "it took too long"
            log.warning(
                "request failed", namespace=claim.namespace, uid=claim.uid, action=form and form["action"], cause=cause
            )
            raise HTTPException(503) from None

    @app.exception_handler(HTTPException)
    async def problem(_: Request, error: HTTPException) -> Response:
        return _html(_PROBLEMS.get(error.status_code, _PROBLEMS[400]), error.status_code)

    @app.exception_handler(Exception)
    async def fault(_: Request, __: Exception) -> Response:
        return _html(_PROBLEMS[500], 500)

    return app


def _claim(token: str, key: str | None) -> Claim:
    if key is None:
        raise HTTPException(503)
    try:
        return links.claim_in(token, key, time.time())
    except links.Expired:
        raise HTTPException(410) from None
    except links.Forged:
        raise HTTPException(403) from None


async def _form(request: Request) -> Form:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_FORM_BYTES:
                raise HTTPException(413)
    except ClientDisconnect:
        raise HTTPException(400) from None
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    form = dict(pairs)
    if len(form) != len(pairs) or form.get("action") not in EVENT_REASONS:
        raise HTTPException(400)
    return form


async def _answer(kube: Kube, claim: Claim, form: Form, policy: Policy) -> Response | None:
    """Carries out the form's action. Returns None once it is done, or else a page with a question or a refusal."""
    for tries_left in reversed(range(_TRIES)):
        found = await look(kube, claim, policy, time.time())
        try:
            await act(kube, found, form, policy)
            break
        except AskFirst:
            return _html(question_for(found, policy.time_zone))
        except Refused as refusal:
            return await _shown(kube, found, policy, refusal)
        except ApiError as error:
            if error.status != 409 or not tries_left:  # after a conflict, all is decided again
                raise
    return None


async def _shown(kube: Kube, found: Found, policy: Policy, refusal: Refused | None = None) -> Response:
    page = page_for(found, await events_of(kube, found.claim), policy.time_zone)
    return _html(replace(page, refusal=str(refusal)), refusal.status) if refusal else _html(page)


def _back_to(token: str) -> Response:
    """Redirects to the page, so that a reload repeats no action. Relative, as a proxy may add a path prefix."""
    RESPONSES.labels(303).inc()
    return Response(status_code=303, headers=_HEADERS | {"Location": f"./{quote(token, safe='')}"})


def _html(page: Page, status: int = 200) -> Response:
    RESPONSES.labels(status).inc()
    return HTMLResponse(_TEMPLATE.render(page=page, style=_STYLE), status, _HEADERS)
