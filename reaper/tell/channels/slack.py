"""The format `slack-dm`: a direct message to whoever has that address in Slack."""

import json
from typing import Any

from bailiff.kube.objects import Json, dig
from bailiff.text import quoted
from reaper.tell.channels import Delivery, NotAccepted
from reaper.tell.channels.https import posted
from reaper.tell.channels.webhooks import as_slack_text

API = "https://slack.com/api"
_ABOUT_THE_PERSON = ("users_not_found", "channel_not_found", "user_disabled", "cannot_dm_bot", "msg_too_long")


async def send(delivery: Delivery) -> None:
    found = await _call(delivery, "users.lookupByEmail", repeatable=True, data={"email": delivery.address})
    body = as_slack_text(f"{delivery.message.subject}\n\n{delivery.message.body}", delivery.link)
    body |= {"channel": dig(found, "user", "id"), "unfurl_media": False}
    await _call(delivery, "chat.postMessage", repeatable=False, json=body)


async def _call(delivery: Delivery, method: str, **options: Any) -> Json:
    """Slack reports a failure inside a 200."""
    receiver = delivery.receiver
    api = delivery.secret(receiver.url_key).rstrip("/") if receiver.url_key else API
    headers = {"Authorization": f"Bearer {delivery.secret(receiver.token_key)}"}
    async with posted(f"{api}/{method}", headers=headers, **options) as response:
        answer: Json = json.loads(await response.aread())
    if dig(answer, "ok") is not True:
        error, needed = dig(answer, "error"), dig(answer, "needed")
        cause = f"Slack answers {quoted(error)}" + (f", and needs the scope {quoted(needed)}" if needed else "")
        cause += ": turn on the Messages tab in the app's App Home" * (error == "messages_tab_disabled")
        raise NotAccepted(cause, "final" if error in _ABOUT_THE_PERSON else "receiver")
    return answer
