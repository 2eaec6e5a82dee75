"""Kubernetes Events."""

import time
import uuid

import structlog

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Meta
from bailiff.kube.resources import EVENTS
from bailiff.times import format_instant

log = structlog.get_logger()


async def record_event(
    kube: Kube,
    api_version: str,
    kind: str,
    about: Meta,
    reason: str,
    message: str,
    *,
    warning: bool = True,
    once: str = "",
) -> bool:
    """Returns whether the Event was stored. With `once` it gets the same name each time, so a repeat adds nothing."""
    suffix = uuid.uuid5(uuid.NAMESPACE_OID, f"{about.uid} {reason} {once}") if once else uuid.uuid4()
    now = format_instant(time.time())
    subject = {"apiVersion": api_version, "kind": kind, "namespace": about.namespace, "name": about.name}
    event = {
        "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{suffix.hex[:16]}"},
        "involvedObject": subject | {"uid": about.uid},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": names.FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await kube.create(EVENTS.path(about.namespace), event)
    except ApiError as error:
        if once and error.status == 409:
            return True
        log.warning("event not recorded", reason=reason, name=about.name, cause=str(error))
        return False
    return True
