"""Reads that a caller may lack the right to, and can do without."""

from contextlib import suppress
from typing import TypeVar

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS, Resource
from bailiff.policy.environment import policy_from
from bailiff.policy.model import Policy
from reaper.model.reclaims import State
from reaper.store import state
from reaper.store.summary import Summary, decode_summary

T = TypeVar("T")


async def read_own(kube: Kube, name: str) -> Data | None:
    """One of our ConfigMaps; None also for a caller who has no right to read it."""
    try:
        return await kube.find(CONFIGMAPS.path(names.NAMESPACE, name), Data)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


async def read_policy(kube: Kube) -> Policy | None:
    configmap = await read_own(kube, names.POLICY_CONFIGMAP)
    with suppress(ValueError):
        return policy_from(configmap.data, {}) if configmap else None
    return None


async def read_reaper(kube: Kube, now: float) -> tuple[State | None, Summary | None]:
    """Its state, and its summary if that is recent."""
    return decode_reaper(await read_own(kube, names.STATE_CONFIGMAP), now)


def decode_reaper(configmap: Data | None, now: float) -> tuple[State | None, Summary | None]:
    data, stored = configmap.data if configmap else {}, None
    with suppress(ValueError):
        stored = state.decode_state(data)
    summary = decode_summary(data)
    return stored, summary if summary and now - summary.at <= summary.valid_for else None


async def readable(kube: Kube, resource: Resource, kind: type[T]) -> list[T]:
    """All objects of a kind; none where the cluster lacks the kind or the caller the right."""
    try:
        return await kube.list(resource.path(), kind, optional=True)
    except ApiError as error:
        if error.status != 403:
            raise
        return []
