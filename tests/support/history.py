"""Puts past samples into a real server."""

from collections import defaultdict

from bailiffctl.sandbox.remote_write import encode_labels, encode_sample, send


def write(prometheus, samples):
    """Each is labels with `__name__`, a time and a value. Prometheus takes none an hour older than its newest."""
    series = defaultdict(bytes)
    for labels, at, value in samples:
        series[tuple(sorted(labels.items()))] += encode_sample(at, value)
    send(prometheus.http, (encode_labels(dict(labels)) + points for labels, points in series.items()))
