"""What the three buttons write, and the audit of it."""

import math
from collections.abc import Mapping

import structlog
from prometheus_client import Counter

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.events import record_event
from bailiff.kube.objects import Meta
from bailiff.policy.model import Policy
from bailiff.times import MINUTE, format_duration, format_instant, parse_duration
from portal import offers, restores
from portal.authorship import ThroughLink
from portal.situation import Found, Restorable, Running
from reaper.client import free
from reaper.client.keep import AlreadyReclaimed, NotExtendable, extend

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


async def act(kube: Kube, found: Found, form: Form, policy: Policy) -> None:
    """`form` has a known action. Raises Refused, AskFirst or ApiError."""
    action, claim = form["action"], found.claim
    audit = log.bind(
        action=action,
        namespace=claim.namespace,
        workload=f"{claim.kind}/{claim.name}",
        uid=claim.uid,
        link_issued=format_instant(claim.issued_at),
    )
    # If somebody else has extended it, do not write as this link: the link could then cancel their extension.
    shared = isinstance(found.situation, Running) and found.situation.kept_by_another
    writer = kube if shared else ThroughLink(kube, claim)
    try:
        if action == "keep":
            done = await _keep(writer, found, form, policy)
        else:
            done = await (_release if action == "release" else _restore)(writer, found, form)
    except Refused as refusal:
        ACTIONS.labels(action, "refused").inc()
        audit.info("audit", result="refused", why=str(refusal))
        raise
    result = "done" if done else "repeated"
    ACTIONS.labels(action, result).inc()
    audit.info("audit", result=result, what=done)
    if done:
        message = f"{done}, through the link sent at {format_instant(claim.issued_at)}."
        about = Meta(claim.name, claim.namespace, claim.uid)
        await record_event(kube, claim.api_version, claim.kind, about, EVENT_REASONS[action], message, warning=False)


async def _keep(kube: Kube, found: Found, form: Form, policy: Policy) -> str:
    """Extends the workload. An out-of-date page may do so too: this stops nothing, and shortens nobody's extension."""
    if not isinstance(running := found.situation, Running):
        raise Refused("it holds no GPUs to keep")
    try:
        seconds = parse_duration(form["for"]) if "for" in form else offers.usual_duration(running.standing, found.now)
    except ValueError:
        raise Refused("that is not a duration, such as 4h", 400) from None
    ceiling = offers.ceiling(running.standing)
    if not 0 < seconds <= ceiling:
        raise Refused(f"it can be kept for up to {format_duration(ceiling)} at a time", 400)
    if (left := offers.left_to_keep(running.standing, found.now)) <= 0:
        raise Refused("it has been kept idle for as long as the policy allows. Using its GPUs starts that time again")
    until = math.ceil(min(max(found.now + seconds, running.kept_until), found.now + left))
    # A second press comes a moment later, and so asks for a moment more.
    enough = until - min(MINUTE, seconds / 10) <= running.standing.latest(names.KEEP_UNTIL) <= found.now + ceiling + 1
    if enough and not running.standing.latest(names.RELEASE_ASKED):
        return ""
    try:
        kept = (await extend(kube, running.subject, until, policy)).until
    except AlreadyReclaimed:
        raise Refused("it has just been reclaimed") from None
    except NotExtendable as error:
        raise Refused(str(error).rstrip(".")) from None
    if kept > found.now + ceiling + MINUTE:
        # `extend` has left a later value in place, but the reaper caps that from when it first saw it.
        kept = until
        for link in free.keeps(running.standing, until):
            if free.may_annotate(running.standing, link):
                await free.annotate(kube, link, {names.KEEP_UNTIL: format_instant(until)})
    await free.withdraw(kube, running.standing)
    return f"Kept until {format_instant(kept)}"


async def _release(kube: Kube, found: Found, form: Form) -> str:
    if not isinstance(running := found.situation, Running):
        raise Refused("it holds no GPUs to free")
    if why := offers.against_release(running, found):
        raise Refused(why)
    if free.is_pending(running.standing, found.now):
        return ""
    _refuse_if_stale(found, form)
    saw_page = "seen" in form
    if offers.needs_confirming(running, found, saw_page=saw_page) and not (saw_page and form.get("confirm") == "yes"):
        raise AskFirst
    await free.ask(kube, running.standing)
    return "Asked to free its GPUs now"


async def _restore(kube: Kube, found: Found, form: Form) -> str:
    if not isinstance(restorable := found.situation, Restorable):
        raise Refused("there is no reclaim that can be undone")
    if why := offers.against_restore(restorable):
        raise Refused(why)
    _refuse_if_stale(found, form)
    if offers.awaits_restore(restorable, found.now):
        return ""
    await restores.ask(kube, found.claim, restorable.at, found.now)
    return f"Asked to undo the reclaim of {format_instant(restorable.at)}"


def _refuse_if_stale(found: Found, form: Form) -> None:
    if "seen" in form and form["seen"] != offers.fingerprint(found):
        raise Refused("the page that you used was out of date. This is how things stand now")
