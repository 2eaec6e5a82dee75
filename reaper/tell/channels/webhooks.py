"""The formats `json` and `slack`, each one POST to a shared URL, and what all channels over HTTP share."""

import html
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from bailiff.kube.objects import Json
from bailiff.policy.model import NoticeKind, Receiver
from bailiff.times import HOUR, format_instant
from reaper.model.facts import Facts
from reaper.tell.channels import Delivery, NotAccepted

_LONGEST_PAUSE = HOUR
_BAD_BODY = (400, 413, 422)


@asynccontextmanager
async def posted(session: aiohttp.ClientSession, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
    async with session.post(url, allow_redirects=False, **options) as response:
        if response.status >= 300:
            pause = retry_after(response.headers.get("Retry-After", ""), time.time())
            cause = f"it answers {response.status}"
            raise NotAccepted(cause, "parcel" if response.status in _BAD_BODY else "receiver", pause)
        yield response


def retry_after(header: str, now: float) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError, OverflowError):
        seconds = int(header) if header.strip().isdecimal() else parsedate_to_datetime(header).timestamp() - now
        return min(max(seconds, 0), _LONGEST_PAUSE)
    return 0


async def send(session: aiohttp.ClientSession, delivery: Delivery) -> None:
    body = body_for(delivery.receiver, delivery.event, delivery.facts, delivery.link)
    async with posted(
        session, delivery.secret(delivery.receiver.url_key), json=body, headers={"Idempotency-Key": delivery.id}
    ):
        pass


def body_for(receiver: Receiver, event: NoticeKind, facts: Facts, link: str = "") -> Json:
    if receiver.format == "slack":
        about = f"{facts.namespace}/{facts.reference}" if facts.name else facts.headline
        return as_slack_text(f"{about}: {facts.text}", link)
    commands = {"warning": facts.extend, "reclaim": facts.restore}
    extra = {"link": link, "finding" if event == "finding" else "subject": facts.headline}
    return {
        "version": 1,
        "event": event,
        "namespace": facts.namespace,
        "kind": facts.kind,
        "name": facts.name,
        "gpus": facts.gpus,
        "message": facts.text,
        "deadline": format_instant(facts.deadline) if facts.deadline and event in commands else None,
        "command": commands.get(event) or None,
    } | {key: value for key, value in extra.items() if value}


def as_slack_text(text: str, link: str = "") -> Json:
    """Only our own link is made clickable."""
    escaped, own = html.escape(text, quote=False), html.escape(link, quote=False)
    if link:
        escaped = escaped.replace(own, f"<{own}>") if own in escaped else f"{escaped} <{own}>"
    return {"text": escaped, "mrkdwn": False, "parse": "none", "unfurl_links": False}
