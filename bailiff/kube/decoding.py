"""Decodes the API server's JSON so that no single object, however large, deep or odd, costs us the others."""

import re
import sys
from collections.abc import AsyncIterator, Iterable
from typing import Generic, TypeVar

import msgspec
import structlog

from bailiff.kube.objects import Meta, Object, Partial
from bailiff.text import printable

log = structlog.get_logger()
T = TypeVar("T")

PIECE_BYTES = 2 * 2**20  # of a list, decoded at a time
_MAX_DEPTH = 100  # far below anything that we read
_ITEMS = re.compile(rb'"items"\s*:\s*\[')
_BETWEEN_ITEMS = re.compile(rb"[\s,]*")
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_SKIP = msgspec.json.Decoder(msgspec.Raw)


class ListMeta(Partial, frozen=True):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct, Generic[T]):
    metadata: ListMeta
    items: list[T] | None = None
    unreadable: tuple[Meta, ...] = ()  # objects that are there, but not among the items


def decode(text: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises msgspec.DecodeError."""
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:  # Kubernetes stores 10,000 levels
        return msgspec.json.decode(_shallow(memoryview(text))[0], type=kind)


def report_left_out(meta: Meta, why: str) -> None:
    if structlog.is_configured():
        log.warning("object left out", namespace=meta.namespace, name=meta.name, cause=why)
    else:  # in a command, whose results have stdout to themselves
        print(printable(f"warning: {meta.namespace}/{meta.name} is left out: {why}"), file=sys.stderr)


def report_unreadable(text: bytes | msgspec.Raw, error: msgspec.ValidationError) -> Meta:
    """The API server checks an object's own metadata, so that much can always be read."""
    meta = decode(text, Object).metadata
    report_left_out(meta, f"it cannot be read: {error}")
    return Meta(meta.name, meta.namespace, meta.uid, meta.resource_version)


async def decode_list(chunks: AsyncIterator[bytes], kind: type[T]) -> AsyncIterator[Page[T]]:
    """One answer, in pieces as it arrives. Only the last piece has metadata. Raises msgspec.DecodeError."""
    buffer, head, wanted = bytearray(), b"", PIECE_BYTES
    async for chunk in chunks:
        buffer += chunk
        if len(buffer) >= wanted:
            head = head or _take_head(buffer)
            yield _page(ListMeta(), _take_items(buffer), kind)
            wanted = len(buffer) + PIECE_BYTES
    # Whatever has not been taken yet is read as a list, so no object depends on our finding where it ends.
    rest = decode(head + buffer.lstrip(b", \t\r\n"), Page[msgspec.Raw])
    yield _page(rest.metadata, rest.items or (), kind)


def _page(metadata: ListMeta, texts: Iterable[bytes | msgspec.Raw], kind: type[T]) -> Page[T]:
    items, unreadable = [], []
    for text in texts:
        try:
            items.append(decode(text, kind))
        except msgspec.ValidationError as error:
            unreadable.append(report_unreadable(text, error))
    return Page(metadata, items, tuple(unreadable))


def _take_head(buffer: bytearray) -> bytes:
    if not (found := _ITEMS.search(buffer)):
        raise msgspec.DecodeError("it is not a list")
    head = bytes(buffer[: found.end()])
    del buffer[: len(head)]
    return head


def _take_items(buffer: bytearray) -> list[bytes]:
    """Removes the complete objects from the start of the buffer."""
    text, start = memoryview(bytes(buffer)), 0
    items: list[bytes] = []
    while True:
        start = _BETWEEN_ITEMS.match(text, start).end()  # type: ignore[union-attr]  # it matches anywhere
        if not buffer.startswith(b"{", start) or not (length := _length_of_first(text[start:])):
            del buffer[:start]
            return items
        items.append(bytes(text[start : start + length]))
        start += length


def _length_of_first(text: memoryview) -> int:
    """0 while it is incomplete. msgspec has no streaming decoder, but its error says where a value ended.

    Under another wording a page would be decoded all at once. That costs only memory, and a test notices it.
    """
    try:
        _SKIP.decode(text)
    except RecursionError:
        return _shallow(text)[1]
    except msgspec.DecodeError as error:
        found = _TRAILING.search(str(error))
        return int(found[1]) - 1 if found else 0
    return len(text)


def _shallow(text: memoryview) -> tuple[bytes, int]:
    """The first value, with null for all that is nested too deeply, and its length in `text` (0 if incomplete)."""
    kept, depth, start, position = bytearray(), 0, 0, 0
    while bracket := _NEXT_BRACKET.match(text, position):
        position, opens = bracket.end(), bracket[1] in b"[{"
        depth += 1 if opens else -1
        if opens and depth == _MAX_DEPTH + 1:
            kept += bytes(text[start : position - 1]) + b"null"
        elif not opens and depth == _MAX_DEPTH:
            start = position
        elif not depth:
            return bytes(kept + text[start:position]), position
    return b"", 0
