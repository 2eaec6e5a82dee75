"""Keeps what we hold of an object small, whatever its author put in it."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from bailiff.kube.client import ApiError
from bailiff.kube.decoding import report_left_out
from bailiff.kube.objects import Object

T = TypeVar("T", bound=Object)

MAX_OBJECT_BYTES = 16 * 1024
_ORDINARY_BYTES = 4 * 1024
_MAX_EXCESS_BYTES = 8 * 2**20
_MAX_MAPPING_BYTES = 4 * 1024
_ENTRY_BYTES = 32  # tiny entries cost far more in memory than their text


def size_of(item: object) -> int:
    return len(msgspec.json.encode(item))


class Allowance:
    """For a decision, which must see all or nothing. Objects of ordinary size spend none of it."""

    def __init__(self, what: str) -> None:
        self._what, self._left = what, _MAX_EXCESS_BYTES

    def spend(self, item: T) -> T:
        """Raises ApiError."""
        self._left -= max(0, size_of(item) - _ORDINARY_BYTES)
        if self._left < 0:
            raise ApiError(413, f"{self._what} have over {_MAX_EXCESS_BYTES // 2**20} MiB of labels and the like")
        return item


def trimmed(item: T) -> T | None:
    """For an object that has been slimmed already. If it is still large it loses its longest labels and annotations,
    and if that is not enough it is left out. So what comes from here may propose a reclaim, but not decide one.
    """
    if size_of(item) <= MAX_OBJECT_BYTES:
        return item
    meta = item.metadata
    owners = (meta.controller,) if meta.controller else ()
    meta = replace(
        meta, labels=_shortest(meta.labels), annotations=_shortest(meta.annotations), owner_references=owners
    )
    if size_of(item := replace(item, metadata=meta)) <= MAX_OBJECT_BYTES:
        return item
    report_left_out(meta, f"the fields that are read of it exceed {MAX_OBJECT_BYTES // 1024} KiB")
    return None


def _shortest(entries: Mapping[str, str]) -> dict[str, str]:
    kept, room = {}, _MAX_MAPPING_BYTES
    for key, value in sorted(entries.items(), key=lambda entry: len(entry[0]) + len(entry[1])):
        if (room := room - size_of((key, value)) - _ENTRY_BYTES) < 0:
            break
        kept[key] = value
    return kept
