"""The format `slack-dm`: a direct message to whoever has that address in Slack."""

from typing import Any

import aiohttp

from bailiff.kube.objects import Json, dig
from bailiff.text import quoted
from reaper.tell.channels import Delivery, NotAccepted
from reaper.tell.channels.webhooks import as_slack_text, posted

API = "https://slack.com/api"
_ABOUT_THE_PERSON = ("users_not_found", "channel_not_found", "user_disabled", "cannot_dm_bot", "msg_too_long")


async def send(session: aiohttp.ClientSession, delivery: Delivery) -> None:
    found = await _call(session, delivery, "users.lookupByEmail", data={"email": delivery.address})
    body = as_slack_text(f"{delivery.message.subject}\n\n{delivery.message.body}", delivery.link)
    body |= {"channel": dig(found, "user", "id"), "unfurl_media": False}
    await _call(session, delivery, "chat.postMessage", json=body)


async def _call(session: aiohttp.ClientSession, delivery: Delivery, method: str, **body: Any) -> Json:
    """Slack reports a failure inside a 200."""
    receiver = delivery.receiver
    api = delivery.secret(receiver.url_key).rstrip("/") if receiver.url_key else API
    headers = {"Authorization": f"Bearer {delivery.secret(receiver.token_key)}"}
    async with posted(session, f"{api}/{method}", headers=headers, **body) as response:
        answer: Json = await response.json()
    if dig(answer, "ok") is not True:
        error, needed = dig(answer, "error"), dig(answer, "needed")
        cause = f"Slack answers {quoted(error)}" + (f", and needs the scope {quoted(needed)}" if needed else "")
        raise NotAccepted(cause, "final" if error in _ABOUT_THE_PERSON else "receiver")
    return answer
