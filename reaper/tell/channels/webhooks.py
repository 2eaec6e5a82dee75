"""The formats `json` and `slack`, each one POST to a shared URL."""

import html

from bailiff.kube.objects import Json
from bailiff.policy.model import NoticeKind, Receiver
from bailiff.times import format_instant
from reaper.model.facts import Facts
from reaper.tell.channels import Delivery
from reaper.tell.channels.https import posted


async def send(delivery: Delivery) -> None:
    receiver, headers = delivery.receiver, {"Idempotency-Key": delivery.id}  # which Slack ignores
    body = body_for(receiver, delivery.event, delivery.facts, delivery.link)
    async with posted(
        delivery.secret(receiver.url_key), repeatable=receiver.format == "json", json=body, headers=headers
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
