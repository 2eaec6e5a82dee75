"""One versioned ConfigMap of compressed files, which is changed only if nobody else has changed it."""

import uuid
from collections.abc import Mapping

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS

VERSION = 1


class TooNew(ValueError):
    pass


class Superseded(Exception):
    """Another writer got there first, so what was read before is out of date."""


class _Stored(Data, frozen=True):
    binary_data: dict[str, bytes] = {}


class Shelf:
    def __init__(self, kube: Kube, suffix: str) -> None:
        self.name = names.LEDGER_CONFIGMAPS + suffix
        self._kube, self._path = kube, CONFIGMAPS.path(names.NAMESPACE, self.name)
        self._writer = uuid.uuid4().hex
        self._revision: str | None = None
        self._keys: set[str] = set()

    async def load(self) -> dict[str, bytes] | None:
        """Raises ApiError and TooNew."""
        stored = await self._read()
        self._go_on_from(stored)
        return stored.binary_data if stored else None

    async def save(self, files: Mapping[str, bytes]) -> None:
        """Replaces all files. Raises ApiError, TooNew and Superseded."""
        try:
            await self._write(files)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # That need not be another replica: the ConfigMap may have been deleted or labelled, or may hold a write
            # of ours that got no answer.
            stored = await self._read()
            if stored and stored.data.get("writer", self._writer) != self._writer:
                raise Superseded(f"another replica has written {self.name}") from None
            self._go_on_from(stored)
            await self._write(files)

    async def _read(self) -> _Stored | None:
        stored = await self._kube.find(self._path, _Stored)
        version = stored.data.get("version", "") if stored else ""
        if version.isdecimal() and float(version) > VERSION:
            raise TooNew(f"{self.name} has version {version[:20]}, and this gpu-bailiff reads version {VERSION}")
        return stored

    def _go_on_from(self, stored: _Stored | None) -> None:
        self._revision = stored.metadata.resource_version if stored else None
        self._keys = set(stored.binary_data) if stored else set()

    async def _write(self, files: Mapping[str, bytes]) -> None:
        data = {"version": str(VERSION), "writer": self._writer}
        if self._revision is None:
            body = {"metadata": {"name": self.name}, "data": data, "binaryData": files}
            written = await self._kube.create(CONFIGMAPS.path(names.NAMESPACE), body)
        else:
            changes = {**dict.fromkeys(self._keys), **files}
            patch = {"metadata": {"resourceVersion": self._revision}, "data": data, "binaryData": changes}
            written = await self._kube.patch(self._path, patch)
        self._revision, self._keys = written["metadata"]["resourceVersion"], set(files)
