"""For `Standing`, and retired with it. Free it now: waives the rest of an idle workload's time."""

from email.utils import parsedate_to_datetime

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.times import NEVER, format_instant
from reaper.client.standing import Standing, instant_on
from reaper.model.chains import Link, path_of
from reaper.model.reasons import HELD_AT_THE_GATE, Reason

_OBSERVED = "the policy only observes it, so nothing is taken back"
_ALIVE = "its GPUs are idle, but it shows other signs of life"
_WAIVABLE = {Reason.IDLE, Reason.WARNED, Reason.NOT_TOLD, Reason.NO_TIMEOUT, *HELD_AT_THE_GATE}
_OBJECTIONS: dict[str, str] = {
    Reason.BUSY: "it is using its GPUs",
    Reason.STARTING: "it has only just started",
    Reason.ACTIVE: _ALIVE,
    Reason.MEMBER_ACTIVE: "one of its pods is not idle",
    Reason.PAUSED: "reclaims are paused",
    Reason.EXEMPT: "the policy exempts it",
    Reason.UNSUPPORTED_OWNER: "gpu-bailiff does not stop workloads of this kind",
    Reason.UNSAFE_RELEASE: "gpu-bailiff has no safe way to stop it",
    Reason.MASS_IDLE_HOLD: "all reclaims are on hold",
    Reason.STATE_TOO_NEW: "all reclaims are on hold",
    Reason.BACKED_OFF: "a controller keeps starting it again",
    Reason.NOT_FREED: "it has been reclaimed already",
    Reason.RECLAIMED: "it has been reclaimed already",
    Reason.WOULD_WARN: _OBSERVED,
    Reason.WOULD_RECLAIM: _OBSERVED,
}


def objection(standing: Standing, now: float) -> str:
    """Why asking would come to nothing, or "" if it may be asked."""
    posted, top = standing.posted, standing.workload.top
    if not standing.holders:
        return "it holds no GPUs"
    if posted is None:
        return "it is not known to be idle"
    if posted.reason in _OBJECTIONS:
        return _OBJECTIONS[posted.reason]
    if posted.reason not in _WAIVABLE or posted.since is None:
        return "it is not known to be idle"
    if standing.quiet_since == NEVER:
        return _ALIVE
    if standing.observed:
        return _OBSERVED
    if top.kind is None:
        return f"its owner {top.name} cannot be read"
    for link in keeps(standing, now):
        if not may_annotate(standing, link):
            return f"{names.KEEP_UNTIL} on {link.name} keeps it, and must be removed there first"
    return ""


def keeps(standing: Standing, now: float) -> list[Link]:
    """The objects whose `keep-until` would win over a request."""
    return [link for link in standing.carriers(names.KEEP_UNTIL) if instant_on(link, names.KEEP_UNTIL) > now]


def is_final(standing: Standing) -> bool:
    """In doubt it is."""
    return standing.method is None or not standing.method.reversible


def is_pending(standing: Standing, now: float) -> bool:
    return standing.latest(names.RELEASE_ASKED) >= standing.quiet_since and not keeps(standing, now)


async def ask(kube: Kube, standing: Standing) -> float:
    """Returns the time of the request. Raises ApiError, with 409 if an object has changed since it was read."""
    at, asked = await _cluster_time(kube), _writable(standing)[0]
    for link in keeps(standing, at):
        if link.item.metadata.uid != asked.item.metadata.uid:
            await annotate(kube, link, {names.KEEP_UNTIL: None})
    await annotate(kube, asked, {names.KEEP_UNTIL: None, names.RELEASE_ASKED: format_instant(at)})
    return at


async def withdraw(kube: Kube, standing: Standing) -> None:
    """Left in place, a request would come true, with no warning, as soon as `keep-until` has passed."""
    for link in standing.carriers(names.RELEASE_ASKED):
        if may_annotate(standing, link):
            patch = {"uid": link.item.metadata.uid, "annotations": {names.RELEASE_ASKED: None}}
            await kube.patch(path_of(link), {"metadata": patch})


def _writable(standing: Standing) -> list[Link]:
    """The first takes the request. An owner above the workload, such as a CronJob, speaks for other workloads too."""
    top, pods = standing.workload.top, [pod for member in standing.workload.members for pod in member.chain[:1]]
    bound = {pod.metadata.uid for pod in standing.holders}
    pods.sort(key=lambda link: link.item.metadata.uid not in bound)
    # A restart would also start the idle clock again, which makes the request void.
    return pods if standing.workload.group or not top.kind or top.kind.restarts_when_annotated else [top, *pods]


def may_annotate(standing: Standing, link: Link) -> bool:
    return any(own.item.metadata.uid == link.item.metadata.uid for own in _writable(standing))


async def annotate(kube: Kube, link: Link, annotations: dict[str, str | None]) -> None:
    meta = link.item.metadata
    guard = {"uid": meta.uid, "resourceVersion": meta.resource_version}
    await kube.patch(path_of(link), {"metadata": guard | {"annotations": annotations}})


async def _cluster_time(kube: Kube) -> float:
    """A laptop's clock may be ahead, and a request from the future would cover work that is yet to be done."""
    async with kube.open("GET", "/version") as response:
        return parsedate_to_datetime(response.headers["Date"]).timestamp()
