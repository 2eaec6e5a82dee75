"""Reads that a caller may lack the right to, and can do without."""

from contextlib import suppress
from typing import TypeVar

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS, Resource
from bailiff.policy.environment import policy_from
from bailiff.policy.model import Policy
from reaper.client.published import unless_forbidden

T = TypeVar("T")


async def read_own(kube: Kube, name: str) -> Data | None:
    """One of our ConfigMaps; None also for a caller who has no right to read it."""
    return await unless_forbidden(kube.find(CONFIGMAPS.path(names.NAMESPACE, name), Data), None)


async def read_policy(kube: Kube) -> Policy | None:
    configmap = await read_own(kube, names.POLICY_CONFIGMAP)
    with suppress(ValueError):
        return policy_from(configmap.data, {}) if configmap else None
    return None


async def readable(kube: Kube, resource: Resource, kind: type[T]) -> list[T]:
    """All objects of a kind; none where the cluster lacks the kind or the caller the right."""
    return await unless_forbidden(kube.list(resource.path(), kind, optional=True), list[T]())
