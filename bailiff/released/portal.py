"""What the portal has retired, as thin wrappers over `Visit` and the view."""

from typing import NamedTuple

from bailiff.kube.client import Kube
from bailiff.policy.model import Policy
from bailiff.released.client import Standing
from portal.actions import Form, carry_out
from portal.activity import Entry, recent
from portal.page import Page, page_of, question_of
from portal.visit import Visit, visit_of
from reaper.client.published import LastSweep, Published, read_published
from reaper.client.view import LastReclaim, Stage, Top, View, view_from
from reaper.model.chains import Link
from reaper.model.identity import identity_in
from reaper.model.methods import Method
from reaper.store.summary import Summary
from reaper.tell.links import Claim

_NO_LINK = Claim("", "", "", "", "", 0)
_ENDINGS = {"evict": "evicted", "delete": "deleted", "end": "ended as failed"}


class Running(NamedTuple):
    subject: Link
    standing: Standing
    kept_until: float = 0
    kept_by_another: bool = False
    is_back: bool = False


class Restorable(NamedTuple):
    at: float
    outcome: str
    asked_at: float | None = None
    freed_by_another: bool = False


class Returned(NamedTuple):
    as_new_pod: bool


class Ended(NamedTuple):
    at: float
    verb: str


class Absent(NamedTuple):
    exists: bool


Situation = Running | Restorable | Returned | Ended | Absent


class Found(NamedTuple):
    claim: Claim
    situation: Situation
    summary: Summary | None
    now: float


async def look(kube: Kube, claim: Claim, policy: Policy, now: float) -> Found:
    published = await read_published(kube, policy.telemetry.interval, now)
    return Found(claim, _situation(await visit_of(kube, claim, policy, now)), published.summary, now)


def _situation(visit: Visit) -> Situation:
    view, reclaim = visit.view, visit.view.reclaim
    if reclaim and reclaim.restorable:
        return Restorable(reclaim.at, reclaim.method.outcome, visit.restore_asked_at, visit.freed_by_another)
    if reclaim and visit.is_taken:
        return Ended(reclaim.at, reclaim.method.verb)
    if view.workload and view.stage not in (Stage.NO_GPUS, Stage.GONE):
        standing = Standing(view.workload, view.condition, view.method, view.observed)
        subject = view.top.link if view.top else view.workload.top
        return Running(subject, standing, view.kept_until, visit.kept_by_another, view.is_back)
    if view.is_back or view.stage is Stage.RESTORING:
        return Returned(as_new_pod=view.stage is Stage.GONE)
    return Absent(exists=view.stage is Stage.NO_GPUS)


def _visit(found: Found) -> Visit:
    claim, situation, summary, now = found
    published = Published(None, summary, LastSweep(summary.at if summary else None, summary is None))
    view = View(identity_in(claim), Stage.GONE, None, None, (), None, True, LastSweep())
    match situation:
        case Running(subject, standing, kept_until, kept_by_another, is_back):
            workload, top = standing.workload, Top((subject,), {})
            pods = [(member.holder.pod, member.chain) for member in workload.members]
            view = view_from(workload.identity, top, workload, pods, published, now, knows_policy=True)
            view = view._replace(method=standing.method, observed=standing.observed)
            return Visit(claim, view._replace(kept_until=kept_until, is_back=is_back), now, kept_by_another)
        case Restorable(at, outcome, asked_at, freed_by_another):
            reclaim = LastReclaim(at, Method("release", outcome), "", restorable=True)
            view = view._replace(stage=Stage.RECLAIMED, reclaim=reclaim)
            return Visit(claim, view, now, False, freed_by_another, asked_at)
        case Ended(at, verb):
            method = Method(verb, _ENDINGS.get(verb, "stopped"))  # type: ignore[arg-type]
            view = view._replace(stage=Stage.RECLAIMED, reclaim=LastReclaim(at, method, ""))
        case Returned(as_new_pod=True):
            view = view._replace(is_back=True, reclaim=LastReclaim(now, Method("stop", "stopped"), ""))
        case Returned():
            view = view._replace(is_back=True, stage=Stage.RESTORING)
        case Absent(exists=True):
            view = view._replace(stage=Stage.NO_GPUS)
    return Visit(claim, view, now)


def _visit_to(standing: Standing, now: float, kept_until: float = 0) -> Visit:
    return _visit(Found(_NO_LINK, Running(standing.workload.top, standing, kept_until), None, now))


async def act(kube: Kube, found: Found, form: Form, policy: Policy) -> None:
    await carry_out(kube, _visit(found), form, policy)


def page_for(found: Found, events: list[Entry], zone: str) -> Page:
    return page_of(_visit(found), events, zone)


def question_for(found: Found, zone: str) -> Page:
    return question_of(_visit(found), zone)


def timeline(found: Found, events: list[Entry]) -> list[Entry]:
    return recent(_visit(found).view, events)


def utilization(found: Found) -> int | None:
    reading = _visit(found).view.utilization
    return reading[0] if reading else None


def ceiling(standing: Standing) -> float:
    return _visit_to(standing, 0).ceiling


def left_to_keep(standing: Standing, now: float) -> float:
    return _visit_to(standing, now).view.keep_limit - now


def usual_duration(standing: Standing, now: float) -> float:
    return _visit_to(standing, now).usual_duration


def durations(standing: Standing, kept_until: float, now: float) -> list[float]:
    return _visit_to(standing, now, kept_until).durations


def against_release(running: Running, found: Found) -> str:
    return _visit(found._replace(situation=running)).against_freeing


def needs_confirming(running: Running, found: Found, *, saw_page: bool) -> bool:
    """Having seen the page no longer spares the question."""
    return _visit(found._replace(situation=running)).must_confirm


def against_restore(restorable: Restorable) -> str:
    return _visit(Found(_NO_LINK, restorable, None, restorable.at)).against_restoring


def awaits_restore(restorable: Restorable, now: float) -> bool:
    return _visit(Found(_NO_LINK, restorable, None, now)).awaits_restore


def fingerprint(found: Found) -> str:
    return _visit(found).fingerprint
