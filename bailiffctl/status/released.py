"""Workloads that a reclaim has released. They have no pods, so they are found by the record that each carries."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Object, Unstructured
from reaper.owners.chain import Link
from reaper.owners.kinds import Kind
from reaper.owners.record import Reclaimed, record_on, still_released


class Released(NamedTuple):
    link: Link
    record: Reclaimed


async def read_released(kube: Kube, kinds: Iterable[Kind], namespace: str) -> list[Released]:
    found = await asyncio.gather(*(_of_kind(kube, kind, namespace) for kind in kinds if kind.switch))
    return [each for of_kind in found for each in of_kind]


async def _of_kind(kube: Kube, kind: Kind, namespace: str) -> list[Released]:
    found, resource = [], kind.resource()
    try:
        for item in await kube.list(resource.path(namespace), Object):
            copy = kind.kind == "ReplicaSet" and item.metadata.controller  # of its Deployment's annotations
            if names.RECLAIMED in item.metadata.annotations and not copy:
                document = await kube.find(resource.path(item.metadata.namespace, item.metadata.name), Json)
                with suppress(ValueError):  # a record that cannot be read proves nothing
                    if document and (record := record_on(document)) and await still_released(kube, document, record):
                        found.append(Released(Link(kind, msgspec.convert(document, Unstructured)), record))
    except ApiError as error:
        if not error.status:  # otherwise a kind that is absent, not the caller's, or whose operator is down
            raise
    return found
