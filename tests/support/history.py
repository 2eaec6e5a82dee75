"""Puts past samples into a real Prometheus by its remote-write protocol: protobuf, in an uncompressed snappy block."""

import struct
from collections import defaultdict


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def write(prometheus, samples):
    """Each is labels with `__name__`, a time and a value. Prometheus takes none an hour older than its newest."""
    series = defaultdict(bytes)
    for labels, at, value in samples:
        series[tuple(sorted(labels.items()))] += _field(
            2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(int(at * 1000))
        )
    message = b"".join(
        _field(
            1,
            b"".join(_field(1, _field(1, key.encode()) + _field(2, value.encode())) for key, value in labels) + points,
        )
        for labels, points in series.items()
    )
    block = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    prometheus.http.post("/api/v1/write", content=block, headers=headers).raise_for_status()
