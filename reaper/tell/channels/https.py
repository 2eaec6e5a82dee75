"""What all channels over HTTP share. These calls leave the cluster, so unlike our others they heed a proxy."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from bailiff.times import HOUR
from reaper.tell.channels import TIMEOUT, NotAccepted

_LONGEST_PAUSE = HOUR
_BAD_BODY = (400, 413, 422)

logging.getLogger("httpx").setLevel(logging.WARNING)  # below that it logs URLs


@asynccontextmanager
async def posted(url: str, *, repeatable: bool, **options: Any) -> AsyncIterator[httpx.Response]:
    """The answer's body is left unread. `repeatable` says that a second call would show nobody a second copy."""
    # The system's CAs, in which a site may have its own, in place of httpx's bundle.
    secure = url.lower().startswith("https:")
    tls = await asyncio.to_thread(ssl.create_default_context) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        async with (
            httpx.AsyncClient(verify=tls, proxy=_proxy_for(url), trust_env=False, timeout=TIMEOUT) as client,
            client.stream("POST", url, **options) as response,
        ):
            check_status(response.status_code, response.headers)
            yield response
    except (httpx.ReadTimeout, httpx.ReadError, httpx.RemoteProtocolError):
        raise NotAccepted("it does not answer", unconfirmed=not repeatable) from None


def _proxy_for(url: str) -> str | None:
    """httpx would read the variables itself, but fails on an IPv6 range in NO_PROXY, which dual-stack clusters have."""
    target, proxies = httpx.URL(url), getproxies()
    if not (proxy := proxies.get(target.scheme) or proxies.get("all")) or proxy_bypass(target.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def check_status(status: int, headers: Mapping[str, str]) -> None:
    if status >= 300:
        pause = retry_after(headers.get("Retry-After", ""), time.time())
        raise NotAccepted(f"it answers {status}", "parcel" if status in _BAD_BODY else "receiver", pause)


def retry_after(header: str, now: float) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError, OverflowError):
        seconds = int(header) if header.strip().isdecimal() else parsedate_to_datetime(header).timestamp() - now
        return min(max(seconds, 0), _LONGEST_PAUSE)
    return 0
