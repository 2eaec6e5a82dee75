"""Follows the policy ConfigMap."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog
from prometheus_client import Gauge

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.events import record_event
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS
from bailiff.kube.watch import Cache, named
from bailiff.policy.environment import policy_from
from bailiff.policy.parse import UnknownNameError

log = structlog.get_logger()

VALID = Gauge("gpu_bailiff_policy_valid", "1 while the policy ConfigMap is valid or absent")
VERSION = Gauge("gpu_bailiff_policy_resource_version", "The resourceVersion of the policy ConfigMap last read, or 0")


class LivePolicy:
    """Of a policy with names that we do not know, as a later release has, `current` holds the rest.

    With any other fault the last good policy stays. If there has been none, it too holds what can be read.
    """

    def __init__(self, kube: Kube, on_change: Callable[[], None] = lambda: None) -> None:
        self.current = policy_from(None, os.environ)
        self.fault = ""  # why the stored policy could not be read whole, if so
        self.resource_version = ""  # of the ConfigMap as last read, good or bad
        self.changed = asyncio.Event()  # for one listener, which clears it
        self._kube, self._on_change = kube, on_change
        self._faults: asyncio.Queue[tuple[Data, str]] = asyncio.Queue()
        self._read_once = self._has_good = False
        path = CONFIGMAPS.path(names.NAMESPACE)
        self.cache = Cache(kube, path, Data, params=named(names.POLICY_CONFIGMAP), on_change=self._read)

    async def run(self) -> None:
        await asyncio.gather(self.cache.run(), self._report_faults())

    def _read(self) -> None:
        configmap = self.cache.items.get((names.NAMESPACE, names.POLICY_CONFIGMAP))
        version = configmap.metadata.resource_version if configmap else ""
        if self._read_once and version == self.resource_version:
            return
        self._read_once, self.resource_version = True, version
        self._load(configmap.data if configmap else None)
        VALID.set(not self.fault)
        if self.fault:
            log.error("policy not read whole; nothing is reclaimed", cause=self.fault)
            self._faults.put_nowait((configmap or Data(), self.fault))
        else:
            log.info("policy loaded", resource_version=version, mode=self.current.idle.mode)
        VERSION.set(int(version) if version.isdigit() else 0)
        self._on_change()
        self.changed.set()

    def _load(self, data: dict[str, str] | None) -> None:
        try:
            self.current, self.fault, self._has_good = policy_from(data, os.environ), "", True
        except ValueError as error:
            self.fault = str(error)
            if isinstance(error, UnknownNameError) or not self._has_good:
                with suppress(ValueError):  # it is not even YAML
                    self.current = policy_from(data, os.environ, strict=False)
                    self._has_good |= isinstance(error, UnknownNameError)

    async def _report_faults(self) -> NoReturn:
        while True:
            configmap, cause = await self._faults.get()
            message = f"{cause}. Nothing is reclaimed until the whole policy can be read."
            await record_event(self._kube, "v1", "ConfigMap", configmap.metadata, "PolicyInvalid", message)
