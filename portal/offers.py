"""What a link may do now. The page's buttons and the answer to a POST both come from here."""

import hashlib

from bailiff import names
from bailiff.times import DAY, HOUR, NEVER
from portal.restores import PATIENCE
from portal.situation import Found, Restorable, Running
from reaper.client import free
from reaper.client.view import Standing

_ROUND_DURATIONS = (HOUR, 4 * HOUR, DAY, 3 * DAY, 7 * DAY)
_MOST_CHOICES = 4


def ceiling(standing: Standing) -> float:
    return max(member.idle.max_timeout for member in standing.workload.members)


def left_to_keep(standing: Standing, now: float) -> float:
    """For how many more seconds `idle.keepLimit` lets the workload be kept idle."""
    return standing.posted.keep_limit - now if standing.posted else NEVER


def usual_duration(standing: Standing, now: float) -> float:
    """The default for "Keep it": the duration that the `extend` command in a warning suggests."""
    return min(4 * standing.workload.timeout.seconds, _longest(standing, now))


def _longest(standing: Standing, now: float) -> float:
    return max(1, min(ceiling(standing), left_to_keep(standing, now), _ROUND_DURATIONS[-1]) // 1)


def durations(standing: Standing, kept_until: float, now: float) -> list[float]:
    """The choices for "Keep it": within the ceiling, and longer than the time that the workload has left anyway."""
    longest, usual = _longest(standing, now), usual_duration(standing, now)
    deadline = standing.posted.deadline if standing.posted else None
    left = max(deadline or 0, kept_until) - now
    between = sorted({seconds for seconds in (usual, *_ROUND_DURATIONS) if left < seconds < longest})
    nearest = sorted(between, key=lambda seconds: max(seconds / usual, usual / seconds))[: _MOST_CHOICES - 1]
    return [*sorted(nearest), longest]


def against_release(running: Running, found: Found) -> str:
    """Why this link cannot free the workload's GPUs; empty if it can."""
    if objection := free.objection(running.standing, found.now):
        return objection
    if running.kept_by_another:
        return "somebody has chosen to keep it since this link was sent"
    created = (pod.metadata.creation_timestamp for pod in running.standing.workload.pods)
    if any(at and at.timestamp() > found.claim.issued_at for at in created):
        return "it has been started again or resized since this link was sent"
    return ""


def needs_confirming(running: Running, found: Found, *, saw_page: bool) -> bool:
    """Whether "Free it now" must ask first."""
    standing = running.standing
    used_since = standing.quiet_since > found.claim.issued_at + 1  # a condition rounds its times up
    return free.is_final(standing) or bool(free.keeps(standing, found.now)) or used_since


def against_restore(restorable: Restorable) -> str:
    if restorable.freed_by_another:
        return "somebody chose to free it after this link was sent. Use the link in the latest message"
    return ""


def awaits_restore(restorable: Restorable, now: float) -> bool:
    return restorable.asked_at is not None and now - restorable.asked_at < PATIENCE


def fingerprint(found: Found) -> str:
    """A hash of the facts on which a person frees or restores. Forms carry it, so that a stale page is noticed."""
    facts: object = None
    if isinstance(found.situation, Running):
        standing = found.situation.standing
        pods = sorted(pod.metadata.uid for pod in standing.workload.pods)
        facts = (pods, standing.quiet_since, standing.method, standing.latest(names.KEEP_UNTIL))
    elif isinstance(found.situation, Restorable):
        facts = found.situation.at
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
