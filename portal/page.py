"""What a page says, in plain words and the policy's time zone."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from bailiff import names
from bailiff.text import counted
from bailiff.times import DAY, HOUR, MINUTE, format_duration
from portal import activity, offers
from portal.restores import PATIENCE
from portal.situation import Absent, Ended, Found, Restorable, Returned, Running
from reaper.client import free
from reaper.client.view import Standing
from reaper.model.identity import short
from reaper.model.reasons import Reason
from reaper.tell.links import LIFETIME

Tone = Literal["good", "idle", "urgent", "plain"]

_LEFT_ALONE = (Reason.EXEMPT, Reason.UNSUPPORTED_OWNER, Reason.UNSAFE_RELEASE)
_HELD_BACK: dict[str, str] = {
    Reason.NOT_CONTENDED: "Nobody needs its GPUs yet.",
    Reason.NOT_TOLD: "That waits until the warning has been delivered.",
    Reason.DISRUPTION_BUDGET: "A disruption budget holds that back for now.",
    Reason.RECLAIM_BUDGET: "The hourly limit on reclaims holds that back for now.",
    Reason.HUB_UNAVAILABLE: "That waits until JupyterHub can be reached.",
    Reason.REFUSED: "The cluster has refused that so far.",
}
_ENDINGS = {"evict": "evicted", "delete": "deleted", "end": "ended as failed"}
_UNITS = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"))
_LOSS = "What is in memory is lost."


class Choice(NamedTuple):
    value: str
    words: str
    chosen: bool


@dataclass(frozen=True)
class Page:
    headline: str
    lines: tuple[str, ...] = ()
    tone: Tone = "plain"
    name: str = ""  # of the workload; a page about a bad link has none
    place: str = ""
    refusal: str = ""
    choices: tuple[Choice, ...] = ()  # the durations offered for "Keep it"
    release: str = ""  # what Free it now would do, if it is offered
    no_release: str = ""
    confirming: bool = False
    restore: bool = False
    seen: str = ""
    waiting: bool = False  # for the reaper, so the page reloads itself
    utilization: int | None = None
    activity: tuple[tuple[str, str], ...] = ()
    footer: str = ""
    way_back: bool = False  # from a problem to the workload's page


class Times(NamedTuple):
    zone: ZoneInfo
    now: float

    def short(self, instant: float) -> str:
        local = datetime.fromtimestamp(instant, self.zone)
        return f"{self._day(local).removeprefix('on ')} {local:%H:%M}"

    def full(self, instant: float) -> str:
        """The time and day, worded to follow "at", "since" or "until"."""
        local = datetime.fromtimestamp(instant, self.zone)
        return f"{local:%H:%M}\N{NBSP}{local:%Z} {self._day(local)}"

    def _day(self, local: datetime) -> str:
        days = (local.date() - datetime.fromtimestamp(self.now, self.zone).date()).days
        return {-1: "yesterday", 0: "today", 1: "tomorrow"}.get(days, f"on {local:%a} {local.day} {local:%b}")

    def until(self, instant: float) -> str:
        return f"until {self.full(instant)}" if instant - self.now < 300 * DAY else "until further notice"


def roughly(seconds: float) -> str:
    """Rounded down, so that nobody counts on time that they do not have."""
    for size, unit in _UNITS:
        if seconds >= 2 * size:
            return counted(seconds // size, unit)
    return counted(max(seconds, 1) // 1, "second")


def exactly(seconds: float) -> str:
    whole = (counted(seconds // size, unit) for size, unit in _UNITS if seconds % size == 0)
    return next(whole, format_duration(seconds))


def page_for(found: Found, events: list[activity.Entry], zone: str) -> Page:
    times = Times(ZoneInfo(zone), found.now)
    return replace(
        _framed(_body(found, events, times), found, times),
        utilization=activity.utilization(found),
        activity=tuple((times.short(at), words) for at, words in activity.timeline(found, events)),
    )


def question_for(found: Found, zone: str) -> Page:
    """The page that asks for confirmation of "Free it now", where that is final or cancels a "Keep it"."""
    assert isinstance(found.situation, Running)
    standing, times = found.situation.standing, Times(ZoneInfo(zone), found.now)
    lines = [f"{_subject(standing)} will be {_outcome(standing)}. {_stakes(standing)}"]
    if (until := found.situation.kept_until) > found.now:
        lines.append(f"It is being kept {times.until(until)}. That ends too.")
    headline = "Free it for good?" if free.is_final(standing) else "Free it now?"
    return _framed(Page(headline, tuple(lines), "urgent", confirming=True), found, times)


def _framed(page: Page, found: Found, times: Times) -> Page:
    claim = found.claim
    grouped = isinstance(found.situation, Running) and found.situation.standing.workload.group
    return replace(
        page,
        name=claim.name,
        place=f"{'Group of pods' if grouped else claim.kind} in {claim.namespace}",
        seen=offers.fingerprint(found),
        footer=f"Anyone with this link can use it, until {times.full(claim.issued_at + LIFETIME)}.",
    )


def _body(found: Found, events: list[activity.Entry], times: Times) -> Page:
    match found.situation:
        case Running() as running:
            return _running(running, found, times)
        case Restorable() as restorable:
            return _restorable(restorable, events, times)
        case Returned(as_new_pod=True):
            return Page("It is back", ("Your server was started again. Open JupyterHub as usual.",), "good")
        case Returned():
            return Page("It is back", ("It is starting, with a fresh idle clock.",), "good", waiting=True)
        case Ended(at, verb):
            what = f"It was {_ENDINGS.get(verb, 'stopped')} at {times.full(at)}, as its GPUs were idle."
            return Page("Its GPUs were taken back", (what, "That cannot be undone. To go on, start it again yourself."))
        case Absent(exists=True):
            return Page("It holds no GPUs", ("It has finished, or somebody has stopped it. There is nothing to do.",))
        case Absent():
            return Page("It no longer exists", ("This link does not apply to a new workload of the same name.",))


def _restorable(restorable: Restorable, events: list[activity.Entry], times: Times) -> Page:
    what = f"It was {restorable.outcome} at {times.full(restorable.at)}, as its GPUs were idle."
    if why := offers.against_restore(restorable):
        return Page("Its GPUs were taken back", (what, f"This link cannot restore it: {why}."))
    awaited = offers.awaits_restore(restorable, times.now)
    if restorable.asked_at and activity.restore_failed_since(events, restorable.asked_at):
        advice = "The restore was refused. Try again in a few minutes, or tell your cluster's admin."
        return Page("It could not be restored", (what, advice), "urgent", restore=not awaited)
    if awaited:
        return Page("Restoring it", ("You have asked for it back. It should start in a moment.",), "good", waiting=True)
    if restorable.asked_at:
        late = f"A restore was asked for at {times.full(restorable.asked_at)}. Try again, or tell your cluster's admin."
        return Page("It is not back yet", (what, late), "urgent", restore=True)
    return Page("Its GPUs were taken back", (what,), "idle", restore=True)


def _running(running: Running, found: Found, times: Times) -> Page:
    standing, now = running.standing, found.now
    objection = offers.against_release(running, found)
    pending = free.is_pending(standing, now) and not free.objection(standing, now)
    page = _being_freed(standing, now) if pending else _verdict(running, found, times)
    if found.summary is None:
        page = replace(page, lines=(*page.lines, "gpu-bailiff has not reported lately, so this may be out of date."))
    if standing.posted and standing.posted.reason in _LEFT_ALONE:
        return page
    durations = offers.durations(standing, running.kept_until, now)
    if (left := offers.left_to_keep(standing, now)) < offers.ceiling(standing):
        limit = f"Unless its GPUs are used, it can be kept only until {times.full(now + left)}."
        page, durations = replace(page, lines=(*page.lines, limit)), durations if left > 0 else []
    chosen = min(durations, key=lambda seconds: abs(seconds - offers.usual_duration(standing, now)), default=0)
    page = replace(page, choices=tuple(Choice(format_duration(s), exactly(s), s == chosen) for s in durations))
    if pending:
        return page
    if objection:
        return replace(page, no_release=f"It cannot be freed from here: {objection}.")
    return replace(page, release=f"{_subject(standing)} will be {_outcome(standing)} right away.")


def _being_freed(standing: Standing, now: float) -> Page:
    assert standing.posted
    lines = [f"Thank you. {_subject(standing)} will be {_outcome(standing)} in a moment, if it is still idle."]
    if standing.posted.reason in _HELD_BACK.keys() - {
        Reason.NOT_CONTENDED,
        Reason.NOT_TOLD,
    }:  # a request waives those two
        lines.append(_HELD_BACK[standing.posted.reason])
    return Page("Freeing its GPUs", tuple(lines), "idle", waiting=now - standing.latest(names.RELEASE_ASKED) < PATIENCE)


def _verdict(running: Running, found: Found, times: Times) -> Page:
    standing, posted = running.standing, running.standing.posted
    # A new warning, given as the extension runs out, is shown. One from before "Keep it" is not, though it stays
    # on the pod until the next sweep.
    warned_again = posted and posted.terms and (posted.deadline or 0) >= running.kept_until - 1
    if running.kept_until > found.now and not warned_again:
        return Page(f"Kept {times.until(running.kept_until)}", ("Until then it keeps its GPUs, idle or not.",), "good")
    if posted and posted.since is not None and posted.reason != Reason.MEMBER_ACTIVE:
        return _idle(standing, times)
    if running.is_back:
        line = "It has a fresh idle clock." if standing.holders else "It is waiting for a GPU."
        return Page("It is back", (line,), "good")
    if not standing.holders:
        return Page("It is waiting for a GPU", ("Its idle clock starts once it runs.",))
    summarized = found.summary.pods if found.summary else {}
    reasons = {summarized.get(short(pod.metadata.uid), ("",))[0] for pod in standing.holders}
    if Reason.BUSY in reasons or (posted and posted.reason == Reason.BUSY):
        return Page("It is using its GPUs", ("Nothing is taken from a workload that works.",), "good")
    return Page(
        "No deadline for now", ("It is not known to be idle. Should that change, a warning comes first.",), "good"
    )


def _idle(standing: Standing, times: Times) -> Page:
    posted = standing.posted
    assert posted and posted.since is not None
    idle = f"Its GPUs have been idle since {times.full(posted.workload_since or posted.since)}."
    if posted.reason == Reason.ACTIVE:
        return Page(
            "It is in use", (idle, "It shows other signs of life, which postpone a reclaim for a while."), "good"
        )
    if standing.observed:
        return Page("Idle, and left alone", (idle, "The policy only observes, so nothing will happen to it."))
    held = [_HELD_BACK[posted.reason]] if posted.reason in _HELD_BACK else []
    if posted.deadline is None or standing.method is None or posted.reason == Reason.ACTIVITY_UNKNOWN:
        why = free.objection(standing, times.now) if posted.reason in _LEFT_ALONE else ""
        outlook = f"It keeps them: {why}." if why else "It has no deadline for now. A warning would come first."
        return Page("Idle, and left alone", (idle, outlook), "idle")
    left, when = posted.deadline - times.now, times.full(posted.deadline)
    if standing.workload.only_if_contended:
        headline, when = "Idle, and kept until needed", f"after {when}, once somebody needs its GPUs"
    elif left > 0:
        headline, when = f"Its GPUs will be taken back in {roughly(left)}", f"at {when}"
    else:
        headline, when = "Its GPUs can be taken back at any moment", f"as its time ran out at {when}"
    what = f"{_subject(standing)} will be {_outcome(standing)} {when}."
    return Page(headline, (idle, " ".join([what, *held]), _stakes(standing)), "urgent" if posted.terms else "idle")


def _subject(standing: Standing) -> str:
    return "Every pod of its group" if standing.workload.group else "It"


def _outcome(standing: Standing) -> str:
    return standing.method.outcome if standing.method else "reclaimed"


def _stakes(standing: Standing) -> str:
    return f"{_LOSS} {'That cannot be undone.' if free.is_final(standing) else 'Afterwards you can restore it here.'}"
