"""What the page's buttons do, with the rights of whoever started the dashboard."""

import math
import time
from typing import Annotated

from msgspec import Meta, Struct

from bailiff.kube.client import Kube
from bailiff.times import parse_duration
from bailiffctl.output import local_time
from bailiffctl.subjects import find_existing
from reaper.act.restore import NotRestorable, restore
from reaper.client.keep import NotExtendable, keep
from reaper.tell import wording


class Refused(Exception):
    pass


class Extend(Struct, tag="extend", tag_field="action"):
    namespace: Annotated[str, Meta(min_length=1)]
    target: str
    duration: str


class Restore(Struct, tag="restore", tag_field="action"):
    namespace: Annotated[str, Meta(min_length=1)]
    target: str


Action = Extend | Restore


async def act(kube: Kube, action: Action) -> str:
    """Returns what was done. Raises Refused or ApiError."""
    subject, policy = await find_existing(kube, action.target, action.namespace)
    try:
        if isinstance(action, Restore):
            await restore(kube, subject.kind, subject.path)
            return f"{wording.reference(subject.link)} is restored, with a fresh idle clock."
        wanted = math.ceil(time.time() + _seconds(action.duration))
        link, until = await keep(kube, subject.identity, wanted, policy, subject.kind)
    except (NotExtendable, NotRestorable) as error:
        raise Refused(str(error)) from None
    return f"{wording.reference(link)} keeps its GPUs until at least {local_time(until)}."


def _seconds(duration: str) -> float:
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise Refused(str(error)) from None
    if seconds < 1:
        raise Refused("the duration must be at least 1s")
    return seconds
