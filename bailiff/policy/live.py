"""Follows the policy ConfigMap."""

import asyncio
import os
from collections.abc import Callable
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

log = structlog.get_logger()

VALID = Gauge("gpu_bailiff_policy_valid", "1 while the policy ConfigMap is valid or absent")
VERSION = Gauge("gpu_bailiff_policy_resource_version", "The resourceVersion of the policy ConfigMap last read, or 0")


class LivePolicy:
    """`current` is the last good policy. Before any good one it is the defaults, which only observe."""

    def __init__(self, kube: Kube, on_change: Callable[[], None] = lambda: None) -> None:
        self.current = policy_from(None, os.environ)
        self.fault = ""  # why the stored policy could not be read whole, if so
        self.resource_version = ""  # of the ConfigMap as last read, good or bad
        self.changed = asyncio.Event()  # for one listener, which clears it
        self._kube, self._on_change = kube, on_change
        self._faults: asyncio.Queue[tuple[Data, str]] = asyncio.Queue()
        self._read_once = False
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
        try:
            self.current = policy_from(configmap.data if configmap else None, os.environ)
        except ValueError as error:
            self.fault = str(error)
            VALID.set(0)
            log.error("policy refused; the last good one stays", cause=str(error))
            self._faults.put_nowait((configmap or Data(), str(error)))
        else:
            self.fault = ""
            VALID.set(1)
            log.info("policy loaded", resource_version=version, mode=self.current.idle.mode)
        VERSION.set(int(version) if version.isdigit() else 0)
        self._on_change()
        self.changed.set()

    async def _report_faults(self) -> NoReturn:
        while True:
            configmap, cause = await self._faults.get()
            message = f"{cause}. The last good policy stays in force."
            await record_event(self._kube, "v1", "ConfigMap", configmap.metadata, "PolicyInvalid", message)
