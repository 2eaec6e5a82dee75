"""Workloads that a reclaim has released. They have no pods, so they are found by the record that each carries."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Unstructured
from bailiff.times import parse_instant
from reaper.model.chains import Link
from reaper.model.kinds import Kind
from reaper.model.record import ReclaimRecord, record_on
from reaper.observe.releases import still_released


class Released(NamedTuple):
    link: Link
    record: ReclaimRecord
    at: float


async def read_released(kube: Kube, kinds: Iterable[Kind], namespace: str) -> list[Released]:
    found = await asyncio.gather(*(_of_kind(kube, kind, namespace) for kind in kinds if kind.switch))
    return [each for of_kind in found for each in of_kind]


async def _of_kind(kube: Kube, kind: Kind, namespace: str) -> list[Released]:
    found = []
    try:
        async for page in kube.pages(kind.resource().path(namespace), Unstructured):
            for item in page.items or ():
                copy = kind.kind == "ReplicaSet" and item.metadata.controller  # of its Deployment's annotations
                if names.RECLAIMED in item.metadata.annotations and not copy:
                    found.append(await _released(kube, kind, item))
    except ApiError as error:
        if not error.status:  # any HTTP error means the kind is absent, forbidden, or its operator is down
            raise
    return [each for each in found if each]


async def _released(kube: Kube, kind: Kind, item: Unstructured) -> Released | None:
    item = replace(item, api_version=kind.api_version, kind=kind.kind)  # lists of built-in kinds leave these out
    document = msgspec.to_builtins(item)
    with suppress(ValueError):  # a record that cannot be read proves nothing
        if (record := record_on(document)) and await still_released(kube, document, record):
            return Released(Link(kind, item), record, parse_instant(record.at))
    return None
