"""The page's recent activity. Only an Event's reason and time are read: its message can quote the workload's spec."""

from datetime import datetime
from itertools import groupby

from bailiff.kube.client import Kube
from bailiff.kube.objects import Partial
from bailiff.kube.resources import EVENTS
from bailiff.names import FIELD_MANAGER
from bailiff.times import NEVER
from portal.actions import EVENT_REASONS
from reaper.client.view import View
from reaper.tell.links import Claim

_MOST = 8
_RECLAIMED = "GPUs taken back"
_RESTORE_FAILED = "Restore refused"
_WORDS = {
    "GPUIdle": "Warned",
    "GPUIdleWithdrawn": "Warning withdrawn",
    EVENT_REASONS["keep"]: "Kept",
    EVENT_REASONS["release"]: "Asked to free it",
    "GPUReleaseDropped": "Request to free it dropped",
    "GPUReclaimed": _RECLAIMED,
    EVENT_REASONS["restore"]: "Asked to restore it",
    "GPURestoreFailed": _RESTORE_FAILED,
    "GPURestoreBlocked": "Restored, but could not start",
    "GPURestored": "Restored",
}

Entry = tuple[float, str]


class _Event(Partial, frozen=True):
    reason: str = ""
    last_timestamp: datetime | None = None


async def events_of(kube: Kube, claim: Claim) -> list[Entry]:
    selector = {"fieldSelector": f"involvedObject.uid={claim.uid},source={FIELD_MANAGER}"}
    events = await kube.list(EVENTS.path(claim.namespace), _Event, selector)
    order = list(_WORDS)  # breaks ties between Events of the same second
    known = sorted((event for event in events if event.reason in _WORDS), key=lambda event: order.index(event.reason))
    return [(event.last_timestamp.timestamp(), _WORDS[event.reason]) for event in known if event.last_timestamp]


def recent(view: View, events: list[Entry]) -> list[Entry]:
    """The latest first. Of several alike in a row, such as the warnings on a group's pods, only the last."""
    created = [each.created_at for each in view.holders if each.created_at]
    entries = [(min(created), "Started")] if created else []
    if view.condition and view.idle_since:
        entries += [(view.idle_since, "GPUs went idle")] if view.deadline else []
        entries += [(calm, "Last sign of life")] if (calm := view.condition.calm_since) and calm < NEVER else []
    if view.reclaim and all(words != _RECLAIMED for _, words in events):  # Events expire, as a rule after an hour
        events = [*events, (view.reclaim.at, _RECLAIMED)]
    latest = sorted([*entries, *events], key=lambda entry: entry[0])[::-1]
    return [next(alike) for _, alike in groupby(latest, key=lambda entry: entry[1])][:_MOST]


def restore_failed_since(events: list[Entry], asked_at: float) -> bool:
    return any(words == _RESTORE_FAILED and at >= int(asked_at) for at, words in events)
