"""The page's recent activity. Only an Event's reason and time are read: its message can quote the workload's spec."""

from datetime import datetime

from bailiff.kube.client import Kube
from bailiff.kube.objects import Partial
from bailiff.kube.resources import EVENTS
from bailiff.names import FIELD_MANAGER
from bailiff.times import NEVER
from portal.actions import EVENT_REASONS
from portal.situation import Ended, Found, Restorable, Running
from reaper.model.identity import short
from reaper.tell.links import Claim

_MOST = 8
_RECLAIMED = "GPUs taken back"
_RESTORE_FAILED = "Restore refused"
_WORDS = {
    "GPUIdle": "Warned",
    "GPUIdleWithdrawn": "Warning withdrawn",
    EVENT_REASONS["keep"]: "Kept",
    EVENT_REASONS["release"]: "Asked to free it",
    "GPUReclaimed": _RECLAIMED,
    EVENT_REASONS["restore"]: "Asked to restore it",
    "GPURestoreFailed": _RESTORE_FAILED,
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


def timeline(found: Found, events: list[Entry]) -> list[Entry]:
    """The latest first."""
    entries: list[Entry] = []
    situation = found.situation
    if isinstance(situation, Running):
        created = [at.timestamp() for pod in situation.standing.holders if (at := pod.metadata.creation_timestamp)]
        entries += [(min(created), "Started")] if created else []
        if (posted := situation.standing.posted) and posted.since:
            entries += [(posted.workload_since or posted.since, "GPUs went idle")] if posted.deadline else []
            entries += [(calm, "Last sign of life")] if (calm := posted.calm_since) and calm < NEVER else []
    # Events expire, as a rule after an hour.
    elif isinstance(situation, Restorable | Ended) and all(words != _RECLAIMED for _, words in events):
        events = [*events, (situation.at, _RECLAIMED)]
    return sorted([*entries, *events], key=lambda entry: entry[0])[::-1][:_MOST]


def restore_failed_since(events: list[Entry], asked_at: float) -> bool:
    return any(words == _RESTORE_FAILED and at >= int(asked_at) for at, words in events)


def utilization(found: Found) -> int | None:
    """The utilisation of the workload's busiest holder, as of the reaper's last summary."""
    if not (isinstance(found.situation, Running) and found.summary):
        return None
    known = (found.summary.pods.get(short(pod.metadata.uid)) for pod in found.situation.standing.holders)
    return max((percent for _, percent in filter(None, known) if percent is not None), default=None)
