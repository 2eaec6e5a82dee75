"""What the three buttons write, and the audit of it."""

import math
from collections.abc import Mapping
from typing import Any

import structlog
from prometheus_client import Counter

from bailiff import names
from bailiff.kube.client import MERGE, Kube
from bailiff.kube.events import record_event
from bailiff.kube.objects import Json
from bailiff.policy.model import Policy
from bailiff.times import LONGEST, MINUTE, format_instant, parse_duration
from portal import restores
from portal.visit import Visit, manager_of
from reaper.client.free import write_request
from reaper.client.keep import AlreadyReclaimed, NotExtendable, keep
from reaper.client.view import Stage
from reaper.tell.links import Claim
from reaper.tell.messages import exactly

log = structlog.get_logger()

EVENT_REASONS = {"keep": "GPUKept", "release": "GPUReleaseAsked", "restore": "GPURestoreAsked"}
ACTIONS = Counter("gpu_bailiff_portal_actions_total", "Buttons pressed in the portal", ["action", "result"])

Form = Mapping[str, str]


class Refused(Exception):
    """Says why, to the person. Nothing has changed."""

    def __init__(self, why: str, status: int = 409) -> None:
        super().__init__(why)
        self.status = status


class AskFirst(Exception):
    pass


class ThroughLink(Kube):
    """A client whose patches carry one link's field manager, so that `managedFields` shows which link wrote what."""

    def __init__(self, kube: Kube, claim: Claim) -> None:
        super().__init__()
        self.open = kube.open  # type: ignore[method-assign]
        self._manager = manager_of(claim)

    async def patch(self, path: str, body: Any, content_type: str = MERGE) -> Json:
        return await self.send("PATCH", path, body, content_type, {"fieldManager": self._manager})


async def carry_out(kube: Kube, visit: Visit, form: Form, policy: Policy) -> None:
    """`form` has a known action. Raises Refused, AskFirst or ApiError, with 409 if it must be decided again."""
    action, claim = form["action"], visit.claim
    audit = log.bind(
        action=action,
        namespace=claim.namespace,
        workload=f"{claim.kind}/{claim.name}",
        uid=claim.uid,
        link_issued=format_instant(claim.issued_at),
    )
    # If somebody else has extended it, do not write as this link: the link could then cancel their extension.
    writer = kube if visit.kept_by_another else ThroughLink(kube, claim)
    try:
        if action == "keep":
            done = await _keep(writer, visit, form, policy)
        else:
            done = await (_release if action == "release" else _restore)(writer, visit, form)
    except Refused as refusal:
        ACTIONS.labels(action, "refused").inc()
        audit.info("audit", result="refused", why=str(refusal.__cause__ or refusal))
        raise
    result = "done" if done else "repeated"
    ACTIONS.labels(action, result).inc()
    audit.info("audit", result=result, what=done)
    if done:
        message = f"{done}, through the link sent at {format_instant(claim.issued_at)}."
        about, reason = visit.view.identity, EVENT_REASONS[action]  # of a group, a pod that is still in it
        await record_event(kube, about.api_version, about.kind, about.meta, reason, message, warning=False)


async def _keep(kube: Kube, visit: Visit, form: Form, policy: Policy) -> str:
    """An out-of-date page may do this too: it stops nothing, and shortens nobody's extension."""
    view, now = visit.view, visit.now
    if not visit.ceiling:
        raise Refused("it holds no GPUs to keep")
    try:
        seconds = parse_duration(form["for"]) if "for" in form else visit.usual_duration
    except ValueError:
        raise Refused("that is not a length of time. Choose one of those on the page", 400) from None
    if not 0 < seconds <= visit.ceiling:
        raise Refused(f"it can be kept for up to {exactly(min(visit.ceiling, LONGEST))} at a time", 400)
    until = math.ceil(min(now + seconds, view.keep_limit))
    # A second press comes a moment later, and so asks for a moment more.
    enough = max(now, until - min(MINUTE, seconds / 10)) <= view.latest(names.KEEP_UNTIL) <= now + visit.ceiling + 1
    if enough and not view.request and not view.keep_limit_spent:
        return ""
    if visit.keep_spent:
        raise Refused("it has been kept idle for as long as is allowed")
    try:
        return f"Kept until {format_instant((await keep(kube, view.identity, until, policy)).until)}"
    except AlreadyReclaimed as error:
        raise Refused("its GPUs have just been taken back") from error
    except NotExtendable as error:  # its text is for the command line, and goes to the audit
        raise Refused("it could not be kept. This is how things stand now") from error


async def _release(kube: Kube, visit: Visit, form: Form) -> str:
    if why := visit.against_freeing:
        raise Refused(why)
    if visit.is_being_freed:
        return ""
    _refuse_if_stale(visit, form)
    if visit.must_confirm and not ("seen" in form and form.get("confirm") == "yes"):
        raise AskFirst
    await write_request(kube, visit.view)
    return "Asked to free its GPUs now"


async def _restore(kube: Kube, visit: Visit, form: Form) -> str:
    if visit.view.stage is Stage.RESTORING:
        return ""
    if why := visit.against_restoring:
        raise Refused(why)
    _refuse_if_stale(visit, form)
    if visit.awaits_restore:
        return ""
    assert visit.view.reclaim
    await restores.ask(kube, visit.claim, visit.view.reclaim.at, visit.now)
    return f"Asked to undo the reclaim of {format_instant(visit.view.reclaim.at)}"


def _refuse_if_stale(visit: Visit, form: Form) -> None:
    if "seen" in form and form["seen"] != visit.fingerprint:
        raise Refused("the page that you used was out of date. This is how things stand now")
