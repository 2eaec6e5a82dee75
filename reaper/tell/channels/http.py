"""What the channels over HTTP share."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from bailiff.times import HOUR
from reaper.tell.channels import NotAccepted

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
