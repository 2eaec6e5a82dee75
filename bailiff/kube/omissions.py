"""Says which objects we go on without."""

import sys

import structlog

from bailiff.kube.objects import Meta
from bailiff.text import printable

log = structlog.get_logger()


def report_left_out(meta: Meta, why: str) -> None:
    if structlog.is_configured():
        log.warning("object left out", namespace=meta.namespace, name=meta.name, cause=why)
    else:  # in a command, whose results have stdout to themselves
        print(printable(f"warning: {meta.namespace}/{meta.name} is left out: {why}"), file=sys.stderr)
