"""What took an aiohttp session to send a notice. Notices now go through httpx, and only `posted` uses the session."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from reaper.tell import delivery, dispatch
from reaper.tell.channels import Delivery, slack, webhooks
from reaper.tell.channels.https import check_status
from reaper.tell.outbox_store import OutboxStore


@asynccontextmanager
async def posted(session: aiohttp.ClientSession, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
    async with session.post(url, allow_redirects=False, **options) as response:
        check_status(response.status, response.headers)
        yield response


async def hand_over(session: aiohttp.ClientSession, parcel: Delivery) -> None:
    await delivery.hand_over(parcel)


async def send_to_slack(session: aiohttp.ClientSession, parcel: Delivery) -> None:
    await slack.send(parcel)


async def send_to_webhook(session: aiohttp.ClientSession, parcel: Delivery) -> None:
    await webhooks.send(parcel)


class Dispatcher(dispatch.Dispatcher):
    def __init__(
        self,
        session: aiohttp.ClientSession,
        credentials: Callable[[], Mapping[str, str]],
        store: OutboxStore | None,
        leads: Callable[[], bool],
    ) -> None:
        super().__init__(credentials, store, leads)
