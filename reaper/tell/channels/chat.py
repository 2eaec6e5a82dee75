"""The format `apprise`: any chat system that the library knows."""

import asyncio
import logging

from reaper.tell.channels import Delivery, NotAccepted

# apprise turns escaped mentions and links back into live ones, so these become look-alikes instead.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u200b", "]": "]\u200b", "&": "&\u200b"})


async def send(delivery: Delivery) -> None:
    url, message = delivery.secret(delivery.receiver.url_key), delivery.message
    body = "\n".join(line if line == delivery.link else line.translate(_INERT) for line in message.body.split("\n"))
    await asyncio.to_thread(_notify, url, message.subject.translate(_INERT), body)


def _notify(url: str, title: str, body: str) -> None:
    import apprise  # it costs tens of megabytes, which only those who use it should pay

    for name in ("apprise", "urllib3"):  # both log URLs
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    services = apprise.Apprise()
    if not services.add(url):
        raise NotAccepted("apprise does not understand the URL")
    if not services.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        raise NotAccepted("apprise could not send it, and gives no reason")
