"""The few calls that we make to a Hub."""

from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from bailiff.policy.model import Auth, Hub
from reaper.model.servers import Running, Server
from reaper.observe.telemetry.http import FetchError, access_for, fetch

T = TypeVar("T")

MAX_USERS = 20_000  # with a server running
_PAGE_SIZE = 200
_MAX_PAGE_BYTES = 8 * 2**20
_PAGED = {"Accept": "application/jupyterhub-pagination+json"}
_READ_SECONDS = 5
_ACT_SECONDS = 15  # the Hub answers 202 after 10


class _User(msgspec.Struct):
    name: str
    servers: dict[str, Running] | None = None  # left out where the token lacks the scope


class _Next(msgspec.Struct):
    offset: int


class _Pagination(msgspec.Struct):
    next: _Next | None = None


class _Users(msgspec.Struct):
    items: list[_User]
    pagination: _Pagination = msgspec.field(name="_pagination")


class Hubs:
    """Its methods raise FetchError."""

    def __init__(self, session: aiohttp.ClientSession, credentials: Callable[[], Mapping[str, str]]) -> None:
        self._session, self._credentials = session, credentials

    async def running(self, hub: Hub) -> dict[Server, Running]:
        found: dict[Server, Running] = {}
        following: _Next | None = _Next(0)
        for _ in range(MAX_USERS // _PAGE_SIZE):
            if following is None:
                return found
            page = await self._get(hub, f"/users?state=active&limit={_PAGE_SIZE}&offset={following.offset}", _Users)
            found |= {Server(hub, user.name, name): one for user in page.items for name, one in _servers(user).items()}
            following = page.pagination.next
        raise FetchError(f"it has more than {MAX_USERS} active users")

    async def find(self, server: Server) -> Running | None:
        return _servers(await self._get(server.hub, f"/users/{_segment(server.user)}", _User)).get(server.name)

    async def stop(self, server: Server) -> None:
        await self._call("DELETE", server.hub, _path(server), _ACT_SECONDS, (202, 204))

    async def start(self, server: Server) -> None:
        """Starts the server. The request has no body, so that the Hub reuses the profile that its user chose."""
        await self._call("POST", server.hub, _path(server), _ACT_SECONDS, (201, 202))

    async def _get(self, hub: Hub, path: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(await self._call("GET", hub, path, _READ_SECONDS, (200,)), type=kind)
        except (ValueError, RecursionError):
            raise FetchError("its answer is not that of a Hub's API, whose URL ends in /hub/api") from None

    async def _call(self, method: str, hub: Hub, path: str, seconds: float, expected: tuple[int, ...]) -> bytes:
        access = access_for(Auth(bearer_token_key=hub.token_key), self._credentials())
        url, access = URL(hub.url + path, encoded=True), access._replace(headers=access.headers | _PAGED)
        return await fetch(
            self._session, url, access, seconds=seconds, max_bytes=_MAX_PAGE_BYTES, method=method, expected=expected
        )


def _servers(user: _User) -> dict[str, Running]:
    if user.servers is None:
        raise FetchError("its token lacks the scope read:servers")
    return user.servers


def _path(server: Server) -> str:
    return f"/users/{_segment(server.user)}/{f'servers/{_segment(server.name)}' if server.name else 'server'}"


def _segment(name: str) -> str:
    """Escapes a name for a URL's path. Dots too, since a proxy would read ".." as the parent directory."""
    return quote(name, safe="").replace(".", "%2E")
