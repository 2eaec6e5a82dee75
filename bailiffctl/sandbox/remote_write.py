"""Puts samples into a real server by the remote-write protocol: protobuf, in an uncompressed snappy block."""

import struct
from collections.abc import Iterable, Mapping

import httpx


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def encode_labels(labels: Mapping[str, str]) -> bytes:
    """With the metric's name as `__name__`."""
    return b"".join(_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in sorted(labels.items()))


def encode_sample(at: float, value: float) -> bytes:
    return _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(int(at * 1000)))


def send(http: httpx.Client, series: Iterable[bytes]) -> None:
    """Each is its labels and then its samples. Prometheus takes none that is an hour older than its newest."""
    message = b"".join(_field(1, each) for each in series)
    block = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    http.post("/api/v1/write", content=block, headers=headers, timeout=600).raise_for_status()
