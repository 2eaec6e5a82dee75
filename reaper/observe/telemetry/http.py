"""Bounded, authenticated requests to exporters and to Prometheus."""

import ssl
from base64 import b64encode
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import aiohttp
from yarl import URL

from bailiff import names
from bailiff.policy.model import Auth


class FetchError(Exception):
    """Its text goes into pod conditions, so it holds no address or secret and stays the same while the fault does."""

    def __init__(self, message: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 where there was no answer


class Access(NamedTuple):
    headers: dict[str, str] = {}
    tls: ssl.SSLContext | bool = True
    server_name: str | None = None


def access_for(auth: Auth, credentials: Mapping[str, str]) -> Access:
    def secret(key: str) -> str:
        if key not in credentials:
            raise FetchError(f"the Secret {names.CREDENTIALS_SECRET} has no key {key}")
        return credentials[key].strip()

    headers = {}
    if auth.bearer_token_key:
        headers["Authorization"] = f"Bearer {secret(auth.bearer_token_key)}"
    if auth.username and auth.password_key:
        headers["Authorization"] = (
            "Basic " + b64encode(f"{auth.username}:{secret(auth.password_key)}".encode()).decode()
        )
    return Access(headers, _trusting(secret(auth.ca_key)) if auth.ca_key else True, auth.server_name)


@lru_cache(maxsize=4)
def _trusting(pem: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise FetchError("the CA is not a PEM certificate") from None


async def fetch(
    session: aiohttp.ClientSession,
    url: str | URL,
    access: Access,
    *,
    seconds: float,
    max_bytes: int,
    params: Mapping[str, str] | None = None,
    method: str = "GET",
    expected: tuple[int, ...] = (200,),
) -> bytes:
    try:
        async with session.request(
            method,
            url,
            params=params,
            headers=access.headers,
            ssl=access.tls,
            server_hostname=access.server_name if str(url).startswith("https:") else None,
            timeout=aiohttp.ClientTimeout(total=seconds),
            allow_redirects=False,
        ) as response:
            if response.status not in expected:
                raise FetchError(f"it answers {response.status}", response.status)
            chunks, size = [], 0
            async for chunk in response.content.iter_any():
                if (size := size + len(chunk)) > max_bytes:
                    raise FetchError(f"its answer is larger than {max_bytes // 2**20} MiB")
                chunks.append(chunk)
            return b"".join(chunks)
    except TimeoutError:
        raise FetchError("it does not answer in time") from None
    except aiohttp.ClientSSLError:
        raise FetchError("its TLS certificate is not trusted, or it does not speak TLS") from None
    except aiohttp.ClientConnectorError:
        raise FetchError("it cannot be reached") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise FetchError(f"the exchange fails ({type(error).__name__})") from None
