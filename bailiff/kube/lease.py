"""Leader election. A Lease does not fence, so the leader's writes carry their own preconditions too."""

import asyncio
import math
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

import structlog

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Unstructured
from bailiff.kube.resources import LEASES
from bailiff.times import format_instant

log = structlog.get_logger()

NOTE = "gpu-bailiff/last-sweep"
NOTED_AT = "gpu-bailiff/swept-at"


class Lease:
    """The holder can leave a `note`, which the next one finds there. When it last did shows that it still works."""

    def __init__(self, kube: Kube, name: str, duration: float) -> None:
        self.identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._note = self._noted_at = ""
        self.term = 0  # goes up whenever someone else may have led in between
        self._kube, self._name, self._duration = kube, name, duration
        self._valid_until = 0.0
        self._seen = ("", 0.0)  # a resourceVersion, and when we first saw it: others' clocks are not trusted

    @property
    def held(self) -> bool:
        return time.monotonic() < self._valid_until

    @property
    def note(self) -> str:
        return self._note

    @note.setter
    def note(self, text: str) -> None:
        self._note, self._noted_at = text, format_instant(time.time())

    async def run(self) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(self._duration / 2):
                    await self._try()
            except (ApiError, TimeoutError) as error:
                log.warning("lease not taken or renewed", cause=str(error) or "no answer")
            await asyncio.sleep(self._duration / 7)

    async def release(self) -> None:
        """Spares the next leader the wait."""
        self._valid_until = 0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._kube.get(LEASES.path(names.NAMESPACE, self._name), Unstructured)
                if lease.spec.get("holderIdentity") == self.identity:
                    await self._write(lease, "")

    async def _try(self) -> None:
        started = time.monotonic()
        lease = await self._kube.find(LEASES.path(names.NAMESPACE, self._name), Unstructured)
        holder = lease.spec.get("holderIdentity") if lease else None
        if holder != self.identity:
            self._valid_until = 0
            if lease and holder:
                if lease.metadata.resource_version != self._seen[0]:
                    self._seen = (lease.metadata.resource_version, time.monotonic())
                if started - self._seen[1] < lease.spec.get("leaseDurationSeconds", self._duration):
                    return
            left = lease.metadata.annotations if lease else {}
            self._note, self._noted_at = left.get(NOTE, ""), left.get(NOTED_AT, "")
            self.term += 1
        await self._write(lease, self.identity)
        self._valid_until = started + self._duration * 2 / 3  # we stop well before another may start

    async def _write(self, lease: Unstructured | None, holder: str) -> None:
        renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": math.ceil(self._duration), "renewTime": renewed}
        metadata = {"name": self._name, "annotations": {NOTE: self._note, NOTED_AT: self._noted_at}}
        if lease is None:
            await self._kube.create(LEASES.path(names.NAMESPACE), {"metadata": metadata, "spec": spec})
        else:
            metadata["resourceVersion"] = lease.metadata.resource_version
            await self._kube.patch(LEASES.path(names.NAMESPACE, self._name), {"metadata": metadata, "spec": spec})
