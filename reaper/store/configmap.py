"""The one writer of our ConfigMaps."""

import uuid
from collections.abc import Callable, Mapping

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Data, Json
from bailiff.kube.resources import CONFIGMAPS

VERSION = 1

Header = tuple[int, str | None]  # the format's version, and who wrote last


class TooNew(ValueError):
    """A later release wrote it, in a version that this one does not read."""


class Superseded(ApiError):
    """Another replica has written it since, so what was read before is out of date."""

    def __init__(self, message: str = "") -> None:
        super().__init__(409, message)


class ConfigMap(Data, frozen=True):
    binary_data: dict[str, bytes] = {}


def header_in(data: Mapping[str, str], writer_key: str = "writer") -> Header:
    version = data.get("version", "")
    return int(version[:9]) if version.isdecimal() else 0, data.get(writer_key)


def refuse_if_too_new(name: str, version: int) -> None:
    if version > VERSION:
        raise TooNew(f"{name} has version {version}, and this gpu-bailiff reads version {VERSION}")


class ConfigMapStore:
    """It never writes over another replica's change or a later version, and leaves alone the keys that it is not given.

    Its methods raise ApiError and TooNew.
    """

    def __init__(self, kube: Kube, name: str, header: Callable[[Mapping[str, str]], Header] = header_in) -> None:
        self.name = name
        self.writer = uuid.uuid4().hex  # what `header` will find in our own writes
        self.revision: str | None = None
        self._kube, self._header, self._path = kube, header, CONFIGMAPS.path(names.NAMESPACE, name)

    async def load(self) -> ConfigMap | None:
        stored = await self._read()
        self.revision = stored.metadata.resource_version if stored else None
        return stored

    async def save(
        self,
        data: Mapping[str, str],
        files: Mapping[str, bytes | None] | None = None,
        annotations: Mapping[str, None] | None = None,
    ) -> Json:
        """None removes a file or an annotation. Returns the metadata as written. Also raises Superseded."""
        try:
            return await self._write(data, files or {}, annotations or {})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        # That need not be another replica: the ConfigMap may have been deleted or labelled, or may hold a write of
        # ours that got no answer.
        stored = await self._read()
        if stored and self._header(stored.data)[1] not in (None, self.writer):
            raise Superseded(f"another replica has written {self.name}")
        self.revision = stored.metadata.resource_version if stored else None
        return await self._write(data, files or {}, annotations or {})

    async def _read(self) -> ConfigMap | None:
        stored = await self._kube.find(self._path, ConfigMap)
        if stored and stored.metadata.resource_version != self.revision:
            refuse_if_too_new(self.name, self._header(stored.data)[0])
        return stored

    async def _write(
        self, data: Mapping[str, str], files: Mapping[str, bytes | None], annotations: Mapping[str, None]
    ) -> Json:
        if self.revision is None:
            kept = {key: file for key, file in files.items() if file is not None}
            body: Json = {"metadata": {"name": self.name}, "data": data, "binaryData": kept}
            written = await self._kube.create(CONFIGMAPS.path(names.NAMESPACE), body)
        else:
            guard = {"resourceVersion": self.revision, "annotations": annotations}
            written = await self._kube.patch(self._path, {"metadata": guard, "data": data, "binaryData": files})
        metadata: Json = written["metadata"]
        self.revision = metadata["resourceVersion"]
        return metadata
