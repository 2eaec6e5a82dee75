"""Stops a server through its Hub, so that its user finds "Start My Server" and not a crash."""

from typing import NamedTuple

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Meta, Object
from bailiff.kube.resources import PODS
from reaper.hubs.client import Hubs
from reaper.hubs.servers import Server, mismatch
from reaper.telemetry.http import FetchError


class HubError(ApiError):
    """A stop through the Hub failed. With status 424 the server was not stopped; with 0 it may have been."""


class Stop(NamedTuple):
    """The Hub stops whichever pod runs now, so the Hub's record and the pod are read again at the last moment."""

    hubs: Hubs
    server: Server
    pod: Meta

    async def send(self, kube: Kube, *, dry_run: bool = False) -> Json:
        try:
            doubt = mismatch(await self.hubs.find(self.server), self.pod)
        except FetchError as error:
            doubt = f"asking JupyterHub fails: {error}"
        if doubt:
            raise HubError(424, doubt)
        if dry_run:
            return {}
        live = (await kube.get(PODS.path(self.pod.namespace, self.pod.name), Object)).metadata
        if (live.uid, live.resource_version) != (self.pod.uid, self.pod.resource_version):
            raise ApiError(409, "the pod has just changed")
        try:
            await self.hubs.stop(self.server)
        except FetchError as error:
            refused = 400 <= error.status < 500
            hint = "; its token needs the scope delete:servers" * refused
            raise HubError(424 if refused else 0, f"stopping it through JupyterHub fails: {error}{hint}") from None
        return {}
