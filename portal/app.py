"""The FastAPI app. A request's path holds the link, so it is never logged.

Every POST ends in a redirect, so that neither Back nor a reload can send a form again.
"""

import asyncio
import hashlib
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib.resources import files
from urllib.parse import parse_qsl, quote
from weakref import WeakValueDictionary

import jinja2
import msgspec
import structlog
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from itsdangerous import BadData, URLSafeTimedSerializer
from prometheus_client import Counter
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from bailiff.kube.client import ApiError, Kube
from bailiff.policy.model import Policy
from portal.actions import EVENT_REASONS, AskFirst, Form, Refused, carry_out
from portal.activity import events_of
from portal.page import Page, page_of, question_of
from portal.visit import visit_of
from reaper.client.read import again_on_conflict
from reaper.tell import links
from reaper.tell.links import Claim

log = structlog.get_logger()

MAX_FORM_BYTES = 1024
_AT_ONCE = 8  # requests that may be reading the cluster
_FOR_EACH_LINK = 4  # requests that may be under way or waiting
_ANSWER_WITHIN = 30
_REFUSAL_SHOWN_FOR = 60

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
_BAD_LINKS = {
    403: Page("This link is not valid", ("It may have been cut short in copying, or withdrawn.", _NEWER)),
    404: Page("There is no page here", (_NEWER,)),
    410: Page("This link has expired", ("A link lasts for 7 days.", _NEWER)),
}
_PROBLEMS = {
    400: Page("That was not understood", ("Nothing was changed. Use one of the page's buttons.",), way_back=True),
    413: Page("That was too long", ("Nothing was changed. Use one of the page's buttons.",), way_back=True),
    429: Page("This link is busy", ("It is being used many times at once. Try again in a moment.",), way_back=True),
    500: Page("Something went wrong", ("If that goes on, tell your cluster's admin.",), way_back=True),
    503: Page("This cannot be done right now", ("Try in a minute, or tell your cluster's admin.",), way_back=True),
}

RESPONSES = Counter("gpu_bailiff_portal_responses_total", "The portal's answers", ["status"])


class _Turns:
    """Shares out the cluster's time. A workload has one request served at a time, so no link can crowd out another."""

    def __init__(self) -> None:
        self._everyone = asyncio.Semaphore(_AT_ONCE)
        self._links: WeakValueDictionary[Claim, asyncio.Semaphore] = WeakValueDictionary()
        self._workloads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def of(self, claim: Claim) -> AsyncIterator[None]:
        link = self._links.setdefault(claim, asyncio.Semaphore(_FOR_EACH_LINK))
        if link.locked():
            raise HTTPException(429)
        async with link, self._workloads.setdefault(claim.group or claim.uid, asyncio.Lock()), self._everyone:
            yield


def portal_app(kube: Kube, policy: Callable[[], Policy], key: Callable[[], str | None]) -> FastAPI:
    """`key` returns the key that signs links, or None while there is none that can be trusted."""
    app, turns = FastAPI(openapi_url=None, redirect_slashes=False), _Turns()

    @app.api_route("/w/{token}", methods=["GET", "HEAD", "POST"])
    async def workload(token: str, request: Request) -> Response:
        if (secret := key()) is None:
            raise HTTPException(503)
        claim, query = _claim(token, secret), request.query_params
        # A refusal travels in the redirect. It is signed, so that nobody can put words of their own on the page.
        signer = URLSafeTimedSerializer(secret, f"refusal {claim.uid}", signer_kwargs={"digest_method": hashlib.sha256})
        form = await _form(request) if request.method == "POST" else None
        if form is None and (status := next((s for s in _PROBLEMS if str(s) == query.get("problem")), None)):
            raise HTTPException(status)
        try:
            async with asyncio.timeout(_ANSWER_WITHIN), turns.of(claim):
                if form is None:
                    return await _shown(kube, claim, policy(), query, signer)
                await again_on_conflict(lambda: _press(kube, claim, form, policy()))
        except AskFirst:
            return _redirect("?confirm=release")
        except Refused as refusal:
            return _redirect(f"?refused={signer.dumps([str(refusal), refusal.status])}")
        except (ApiError, TimeoutError) as error:
            cause = str(error) or "it took too long"
            log.warning(
                "request failed", namespace=claim.namespace, uid=claim.uid, action=form and form["action"], cause=cause
            )
            raise HTTPException(503) from None
        return _redirect(f"./{quote(token, safe='')}")

    @app.exception_handler(HTTPException)
    @app.exception_handler(Exception)
    async def problem(request: Request, error: Exception) -> Response:
        status = error.status_code if isinstance(error, HTTPException) else 500
        if request.method == "POST":
            return _redirect(f"?problem={status}")
        return _html(_BAD_LINKS.get(status) or _PROBLEMS.get(status, _PROBLEMS[400]), status)

    return app


def _claim(token: str, key: str) -> Claim:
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


async def _press(kube: Kube, claim: Claim, form: Form, policy: Policy) -> None:
    await carry_out(kube, await visit_of(kube, claim, policy, time.time()), form, policy)


async def _shown(
    kube: Kube, claim: Claim, policy: Policy, query: Mapping[str, str], signer: URLSafeTimedSerializer
) -> Response:
    visit = await visit_of(kube, claim, policy, time.time())
    events = await events_of(kube, claim)
    if (about := visit.view.identity.uid) != claim.uid:  # a group's Events are about its oldest pod
        events += await events_of(kube, msgspec.structs.replace(claim, uid=about))
    page = page_of(visit, events, policy.time_zone)
    if "confirm" in query and page.release:  # after Back, there may be nothing left to confirm
        return _html(question_of(visit, policy.time_zone))
    with suppress(BadData):
        refusal, status = signer.loads(query.get("refused", ""), _REFUSAL_SHOWN_FOR)
        return _html(replace(page, refusal=refusal), status)
    return _html(page)


def _redirect(location: str) -> Response:
    """`location` is relative, as a proxy may add a path prefix."""
    RESPONSES.labels(303).inc()
    return Response(status_code=303, headers=_HEADERS | {"Location": location})


def _html(page: Page, status: int = 200) -> Response:
    RESPONSES.labels(status).inc()
    return HTMLResponse(_TEMPLATE.render(page=page, style=_STYLE), status, _HEADERS)
