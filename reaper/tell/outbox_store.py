"""The outbox's ConfigMap. It holds addresses and sentences, and never a link or a secret."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping

import msgspec
import structlog

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS
from reaper.tell.outbox import OutboxEntry

log = structlog.get_logger()

VERSION = 1
PATH = CONFIGMAPS.path(names.NAMESPACE, names.NOTICES_CONFIGMAP)
MAX_BYTES = 700_000
_VERSION_KEY, _LEADER_KEY, _OUTBOX_KEY = "version", "leader", "outbox.json.zlib.base64"


class Outbox(msgspec.Struct, rename="camel"):
    entries: dict[str, OutboxEntry] = msgspec.field(default_factory=dict, name="cases")  # by workload UID
    quiet_until: dict[str, float] = {}  # by receiver: it has failed, or asked for a pause


def encode_outbox(outbox: Outbox) -> str:
    """Where not all fits, settled cases are left out first, and then the oldest."""
    entries = outbox.entries
    while True:
        text = b64encode(zlib.compress(msgspec.json.encode(Outbox(entries, outbox.quiet_until)), 1)).decode()
        if len(text) <= MAX_BYTES:
            return text
        entries = most_needed(entries, len(entries) * 3 // 4)


def most_needed(entries: dict[str, OutboxEntry], count: int) -> dict[str, OutboxEntry]:
    ranked = sorted(entries.items(), key=lambda pair: (not pair[1].warning, not pair[1].notices, -pair[1].touched))
    return dict(ranked[:count])


def decode_outbox(data: Mapping[str, str]) -> Outbox:
    try:
        return msgspec.json.decode(zlib.decompress(b64decode(data[_OUTBOX_KEY])), type=Outbox)
    except (KeyError, ValueError, zlib.error) as error:
        log.error("the outbox cannot be read, and is replaced", cause=type(error).__name__)
        return Outbox()


class OutboxStore:
    """Stores the leader's outbox. If a later release wrote the ConfigMap, it is left alone, and nothing is stored."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._version: str | None = None
        self._too_new = False

    async def load(self) -> Outbox:
        """Raises ApiError."""
        configmap = await self._kube.find(PATH, Data)
        self._version = configmap.metadata.resource_version if configmap else None
        version = configmap.data.get(_VERSION_KEY, "") if configmap else ""
        self._too_new = version.isdecimal() and int(version[:9]) > VERSION
        if self._too_new:
            log.error("the outbox is a later release's, so notices are kept in memory only", version=version)
        return decode_outbox(configmap.data) if configmap and not self._too_new else Outbox()

    async def save(self, outbox: Outbox, leader: str) -> int:
        """Returns the number of bytes stored. Raises ApiError, with 409 if someone else has written since we read."""
        if self._too_new:
            return 0
        data = {_VERSION_KEY: str(VERSION), _LEADER_KEY: leader, _OUTBOX_KEY: encode_outbox(outbox)}
        try:
            if self._version is None:
                body = {"metadata": {"name": names.NOTICES_CONFIGMAP}, "data": data}
                written = await self._kube.create(CONFIGMAPS.path(names.NAMESPACE), body)
            else:
                written = await self._kube.patch(PATH, {"metadata": {"resourceVersion": self._version}, "data": data})
        except ApiError as error:
            if error.status in (404, 409):
                await self.load()  # for the next try, which only a leader makes
            raise
        self._version = written["metadata"]["resourceVersion"]
        return len(data[_OUTBOX_KEY])
