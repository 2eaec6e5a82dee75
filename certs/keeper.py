"""Keeps the Secret, the caBundles and the served certificate in step.

Every write is conditional on a resourceVersion, so replicas need no leader.
"""

import asyncio
import ssl
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import NoReturn

import structlog
from prometheus_client import Gauge

from bailiff import names
from bailiff.kube.client import STRATEGIC, ApiError, Kube
from bailiff.kube.objects import Data, Json, Object, Partial
from bailiff.kube.resources import MUTATING_WEBHOOKS, SECRETS, VALIDATING_WEBHOOKS
from bailiff.kube.watch import Cache, named
from certs.issue import KeyPair
from certs.rotation import Lifetimes, Material, next_step
from certs.serving import SwitchingTls

log = structlog.get_logger()

EXPIRY = Gauge("gpu_bailiff_certificate_expiry_timestamp_seconds", "When a certificate expires", ["certificate"])
_SECRET = SECRETS.path(names.NAMESPACE, names.CERTIFICATE_SECRET)
_CONFIGURATIONS = (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)


class _ClientConfig(Partial, frozen=True):
    ca_bundle: bytes = b""


class _Hook(Partial, frozen=True):
    name: str
    client_config: _ClientConfig


class _Configuration(Object, frozen=True):
    webhooks: tuple[_Hook, ...] = ()


# Those that only some phases of a rotation have. Any other key stays, as it may be a later release's.
_PASSING_KEYS = ("next-ca.crt", "next-ca.key", "next-published", "retired-ca.crt")


class CertificateKeeper:
    def __init__(self, kube: Kube, lifetimes: Lifetimes | None) -> None:
        """With no `lifetimes` it only serves what someone else puts in the Secret."""
        self.tls = SwitchingTls()
        self.ready = asyncio.Event()
        self._kube, self._lifetimes = kube, lifetimes
        self._last_good: Material | None = None
        self._changed = asyncio.Event()
        params = named(names.CERTIFICATE_SECRET)
        self._secrets = Cache(kube, SECRETS.path(names.NAMESPACE), Data, params=params, on_change=self._on_secret)

    async def run(self) -> None:
        if self._lifetimes is None:
            await self._secrets.run()
        params = named(names.WEBHOOK_CONFIGURATION)
        caches = [
            Cache(self._kube, r.path(), Object, params=params, on_change=self._changed.set) for r in _CONFIGURATIONS
        ]
        await asyncio.gather(self._keep(self._lifetimes), self._secrets.run(), *(cache.run() for cache in caches))

    def _on_secret(self) -> None:
        self._changed.set()
        if self._lifetimes is None:
            data = _decoded(self._secrets.items.get((names.NAMESPACE, names.CERTIFICATE_SECRET)))
            try:
                self._serve(KeyPair(data.get("tls.crt", b""), data.get("tls.key", b"")))
            except (ssl.SSLError, ValueError) as error:
                log.warning("no usable certificate in the Secret", cause=str(error))
            else:
                self.ready.set()

    def _serve(self, leaf: KeyPair) -> None:
        self.tls.serve(leaf)
        EXPIRY.labels("leaf").set(leaf.expires)

    async def _keep(self, lifetimes: Lifetimes) -> NoReturn:
        while True:
            self._changed.clear()
            wait = lifetimes.tick
            try:
                await self._reconcile(lifetimes)
            except ApiError as error:
                log.log(10 if error.status == 409 else 30, "certificate step not taken", cause=str(error))
                wait = min(wait, 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._changed.wait()

    async def _reconcile(self, lifetimes: Lifetimes) -> None:
        # Configurations first, then the live Secret: a slow replica then cannot publish an old bundle over a new one.
        paths = [resource.path(name=names.WEBHOOK_CONFIGURATION) for resource in _CONFIGURATIONS]
        configurations = [await self._kube.find(path, _Configuration) for path in paths]
        secret = await self._kube.find(_SECRET, Data)
        try:
            stored: Material | None = Material.from_secret(_decoded(secret))
        except ValueError:
            stored = None  # what we last served is still trusted, so putting that back interrupts nothing
        published = stored is not None
        for path, configuration in zip(paths, configurations, strict=True):
            if stored and configuration and not await self._publish(path, configuration, stored.bundle):
                published = False
        if stored:
            self._last_good = stored
            self._serve(stored.leaf)
            EXPIRY.labels("ca").set(stored.ca.expires)
        wanted = next_step(self._last_good, published, lifetimes, time.time())
        if wanted != stored:
            await self._store(wanted, secret)
            self._changed.set()
        else:
            self.ready.set()

    async def _publish(self, path: str, configuration: _Configuration, bundle: bytes) -> bool:
        """Puts `bundle` into every hook of the configuration. Returns whether all of them had it already."""
        stale = [hook.name for hook in configuration.webhooks if hook.client_config.ca_bundle != bundle]
        if stale:
            patch = {
                "metadata": {"resourceVersion": configuration.metadata.resource_version},
                "$setElementOrder/webhooks": [{"name": hook.name} for hook in configuration.webhooks],
                "webhooks": [{"name": name, "clientConfig": {"caBundle": bundle}} for name in stale],
            }
            await self._kube.patch(path, patch, STRATEGIC)
            log.info("caBundle published", configuration=path)
        return not stale

    async def _store(self, material: Material, secret: Data | None) -> None:
        data: Json = {key: b64encode(value).decode() for key, value in material.to_secret().items()}
        if secret is None:
            await self._kube.create(
                SECRETS.path(names.NAMESPACE), {"metadata": {"name": names.CERTIFICATE_SECRET}, "data": data}
            )
        else:
            metadata = {"resourceVersion": secret.metadata.resource_version}
            await self._kube.patch(_SECRET, {"metadata": metadata, "data": dict.fromkeys(_PASSING_KEYS) | data})
        log.info("certificates stored", keys=sorted(data))


def _decoded(secret: Data | None) -> dict[str, bytes]:
    return {key: b64decode(value) for key, value in secret.data.items()} if secret else {}
