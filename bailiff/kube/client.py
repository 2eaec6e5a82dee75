"""Requests on raw bytes. The `kubernetes` package supplies configuration and credentials; its models are too slow."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec
import yarl
from kubernetes.aio import config as kubeconfig
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from bailiff import names
from bailiff.kube.objects import Json, Partial

T = TypeVar("T")
Params = Mapping[str, str]

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
PAGE_SIZE = 500
_TIMEOUT = aiohttp.ClientTimeout(total=15, connect=5)
_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    """A refusal by the API server or, with status 0, no answer from it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _ListMeta(Partial, frozen=True):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct, Generic[T]):
    metadata: _ListMeta
    items: list[T] | None = None


class Kube:
    """Use as `async with Kube(...)`. Finds its cluster as kubectl does, and else uses the in-cluster account."""

    def __init__(self, config_file: str | None = None, context: str | None = None) -> None:
        default = Path.home() / ".kube" / "config"
        self._config_file = config_file or os.environ.get("KUBECONFIG") or (str(default) if default.exists() else None)
        self._context = context
        self.namespace = "default"

    async def __aenter__(self) -> "Kube":
        await self._load_configuration()
        connector = aiohttp.TCPConnector(limit=0)
        self._session = aiohttp.ClientSession(connector=connector, headers={"User-Agent": names.FIELD_MANAGER})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _load_configuration(self) -> None:
        configuration = Configuration()
        try:
            if self._config_file:
                loader = await kubeconfig.load_kube_config(
                    self._config_file, self._context, configuration, persist_config=False
                )
                self.namespace = loader.current_context["context"].get("namespace") or "default"
            elif "KUBERNETES_SERVICE_HOST" in os.environ:
                kubeconfig.load_incluster_config(configuration)
                self.namespace = _ACCOUNT_NAMESPACE.read_text().strip()
            else:
                raise ValueError("pass --kubeconfig or set KUBECONFIG")
            configuration.disable_strict_ssl_verification = True  # many cluster CAs predate Python 3.13's checks
            self._tls = RESTClientObject(configuration).ssl_context
        except Exception as error:  # the loader raises whatever a malformed file makes it trip over
            where = f" in {self._config_file}" if self._config_file else ""
            raise ApiError(0, f"no usable cluster{where}: {' '.join(str(error).split())}") from error
        self._configuration = configuration

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response. Only reads are retried on 429: a late write may rest on stale evidence."""
        host = self._configuration.host
        try:
            for last_try in (False, False, True):
                token = await self._configuration.get_api_key_with_prefix("BearerToken")
                async with self._session.request(
                    method,
                    yarl.URL(host.rstrip("/") + path, encoded=True).with_query(params or {}),
                    data=None if body is None else msgspec.json.encode(body),
                    headers={"Content-Type": content_type} | ({"Authorization": token.strip()} if token else {}),
                    timeout=timeout,
                    ssl=self._tls,
                    server_hostname=self._configuration.tls_server_name,
                    proxy=self._configuration.proxy,
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    refusal = ApiError(response.status, _message(await response.read(), response.status))
                if response.status == 401 and not last_try:
                    await self._load_configuration()  # the token may have rotated
                elif response.status == 429 and method == "GET" and not last_try:
                    await asyncio.sleep(1)
                else:
                    raise refusal
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"cannot reach the cluster at {host}: {str(error) or 'it did not answer'}") from error

    async def send(
        self, method: str, path: str, body: object, content_type: str = "application/json", params: Params | None = None
    ) -> Json:
        async with self.open(method, path, params, body, content_type) as response:
            return _decode(await response.read(), Json)

    async def get(self, path: str, kind: type[T], params: Params | None = None) -> T:
        async with self.open("GET", path, params) as response:
            return _decode(await response.read(), kind)

    async def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return await self.get(path, kind)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def pages(self, path: str, kind: type[T], params: Params | None = None) -> AsyncIterator[Page[T]]:
        query = {**(params or {}), "limit": str(PAGE_SIZE)}
        while True:
            page: Page[T] = await self.get(path, Page[kind], query)  # type: ignore[valid-type]
            yield page
            if not page.metadata.continue_token:
                return
            query["continue"] = page.metadata.continue_token

    async def list(self, path: str, kind: type[T], params: Params | None = None, *, optional: bool = False) -> list[T]:
        """With `optional`, a kind that the cluster does not serve has no objects."""
        try:
            return [item async for page in self.pages(path, kind, params) for item in page.items or ()]
        except ApiError as error:
            if optional and error.status == 404:
                return []
            raise

    async def create(self, path: str, body: Json) -> Json:
        return await self.send("POST", path, body)

    async def patch(self, path: str, body: Any, content_type: str = MERGE) -> Json:
        return await self.send("PATCH", path, body, content_type)


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the cluster's answer cannot be read: {error}") from None


def _message(body: bytes, status: int) -> str:
    try:
        return str(msgspec.json.decode(body, type=Json)["message"])
    except (msgspec.DecodeError, KeyError):
        return f"the cluster answered {status}"
