"""Reads what has become of the workload that a link names. Nothing here writes."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data, Json, Unstructured, dig
from bailiff.policy.model import Policy
from bailiff.times import parse_instant
from portal import restores
from portal.authorship import annotation, manager_of, writers, written_by_another_since
from reaper.act.restore import NotRestorable, trusted_record
from reaper.client import free
from reaper.client.view import Standing, instant_on, standing_of
from reaper.decide.keep_until import KeepUntil
from reaper.model.chains import Link, path_of
from reaper.model.kinds import ABORT, Kind, known_kinds
from reaper.model.reclaims import Reclaim, State
from reaper.model.record import ReclaimRecord
from reaper.observe.releases import still_released
from reaper.store import state
from reaper.store.summary import Summary, decode_summary
from reaper.tell.links import Claim

_BACK = ("restored", "undone")


class Running(NamedTuple):
    """The workload has pods that hold GPUs or wait for them."""

    subject: Link
    standing: Standing
    kept_until: float = 0  # as the reaper counts it, under the ceiling
    kept_by_another: bool = False  # since the link was issued, and not through it
    is_back: bool = False  # it has come back from a reclaim


class Restorable(NamedTuple):
    at: float
    outcome: str  # completes the sentence "It was ..."
    asked_at: float | None = None
    freed_by_another: bool = False  # on somebody's request, since the link was issued and not through it


class Returned(NamedTuple):
    """The workload is back after a reclaim, but has no pods yet, or is a new object that the link does not name."""

    as_new_pod: bool


class Ended(NamedTuple):
    at: float
    verb: str


class Absent(NamedTuple):
    """The workload holds no GPUs, for some other reason than a reclaim."""

    exists: bool


Situation = Running | Restorable | Returned | Ended | Absent


class Found(NamedTuple):
    claim: Claim
    situation: Situation
    summary: Summary | None  # None unless the reaper has swept lately
    now: float


async def look(kube: Kube, claim: Claim, policy: Policy, now: float) -> Found:
    """Raises ApiError."""
    stored = await kube.find(state.PATH, Data) or Data()
    known = State(state.VERSION)
    with suppress(ValueError):
        known = state.decode_state(stored.data)
    summary = decode_summary(stored.data)
    fresh = summary if summary and now - summary.at <= summary.valid_for else None
    return Found(claim, await _situation(kube, claim, known, policy, now), fresh, now)


async def _situation(kube: Kube, claim: Claim, known: State, policy: Policy, now: float) -> Situation:
    last = next((r for r in reversed(known.reclaims) if r.uid == claim.uid and r.outcome != "failed"), None)
    kind = known_kinds(policy.owners).get((claim.api_version.rpartition("/")[0], claim.kind))
    path = kind.resource(claim.api_version).path(claim.namespace, claim.name) if kind else None
    document = await kube.find(path, Json) if path else None
    same = dig(document, "metadata", "uid") == claim.uid
    if last and last.verb == "stop":
        if last.outcome in _BACK or (document and not same):
            return Returned(as_new_pod=True)
        return Restorable(last.at, "stopped", await restores.asked_at(kube, claim, last.at, now))
    present = same and not dig(document, "metadata", "deletionTimestamp")
    # The reaper notes a reclaim before it makes it, and may yet be refused.
    if last and last.verb != "release" and not (present and last.outcome == "pending" and last.verb != "end"):
        return Ended(last.at, last.verb)
    if not (kind and document and present):
        return Absent(exists=False)

    subject = Link(kind, msgspec.convert(document, Unstructured))
    if record := await _record_in_force(kube, kind, document):
        if _stopped_again_by_hand(document, record, last):
            return Absent(exists=True)
        at = parse_instant(record.at)
        outcome = kind.switch.outcome if kind.switch else "released"
        asked_at = await restores.asked_at(kube, claim, at, now)
        return Restorable(at, outcome, asked_at, _freed_by_another(subject, document, claim, at))
    if standing := await standing_of(kube, subject, policy):
        is_back = last is not None and last.verb == "release"
        kept_until = KeepUntil(known.keep_until_seen, now).follow(standing.workload)
        kept_until = min(kept_until, standing.posted.keep_limit if standing.posted else kept_until)
        return Running(subject, standing, kept_until, await _kept_by_another(kube, standing, claim, now), is_back)
    asked_at = await restores.asked_at(kube, claim, last.at, now) if last else None
    return Returned(as_new_pod=False) if asked_at and now - asked_at < restores.PATIENCE else Absent(exists=True)


async def _record_in_force(kube: Kube, kind: Kind, document: Json) -> ReclaimRecord | None:
    with suppress(NotRestorable, ValueError):  # a record that cannot be used proves nothing
        record = trusted_record(kind, document)
        parse_instant(record.at)
        return record if await still_released(kube, document, record) else None
    return None


def _stopped_again_by_hand(document: Json, record: ReclaimRecord, last: Reclaim | None) -> bool:
    """Scaling up by hand leaves the record in place, and scaling down again then looks like our reclaim."""
    if last and last.outcome in _BACK and last.at >= parse_instant(record.at) - 1:
        return True
    if record.keda or record.kueue or record.field == ABORT.path:  # another controller sets the field for us
        return False
    ours = names.FIELD_MANAGER
    return ours in writers(document, annotation(names.RECLAIMED)) and ours not in writers(document, record.field)


def _freed_by_another(subject: Link, document: Json, claim: Claim, reclaimed_at: float) -> bool:
    through_link = manager_of(claim) in writers(document, annotation(names.RELEASE_ASKED))
    return claim.issued_at < instant_on(subject, names.RELEASE_ASKED) <= reclaimed_at and not through_link


async def _kept_by_another(kube: Kube, standing: Standing, claim: Claim, now: float) -> bool:
    for link in free.keeps(standing, now):
        document = await kube.find(path_of(link), Json) if link.kind else None
        if document and written_by_another_since(document, annotation(names.KEEP_UNTIL), claim):
            return True
    return False
