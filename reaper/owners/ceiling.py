"""Whether a `keep-until` lies past a workload's `maxTimeout`. The webhook never sees a custom resource's."""

from collections.abc import Mapping, Sequence

from bailiff import names
from bailiff.dry_runs import ASSUME_KINDS
from bailiff.kube.client import MERGE, ApiError, Kube
from bailiff.kube.objects import Json, Pod
from bailiff.kube.resources import PODS
from bailiff.policy.calendar import wall_clock
from bailiff.policy.model import Policy, Situation
from bailiff.times import MINUTE, NEVER, format_duration, format_instant
from reaper import conditions
from reaper.owners.chain import Chain
from reaper.owners.release import path_of
from reaper.workloads import subject_of

_RULE = " [keep-until]"  # ends the webhook's finding
_SLACK = MINUTE  # so that extending by exactly maxTimeout passes


def policy_objection(
    policy: Policy, holders: Sequence[Chain], namespace_labels: Mapping[str, str], until: float, now: float
) -> str:
    """As for the reaper, the highest ceiling among the holders counts."""
    today = Situation(wall_clock(now, policy.time_zone))
    ceiling = max(policy.profile_for(subject_of(chain, namespace_labels, today)).idle.max_timeout for chain in holders)
    if until <= now + ceiling + _SLACK:
        return ""
    latest = format_instant(now + ceiling)
    return f"{format_instant(until)} is more than {format_duration(ceiling)} ahead. Use {latest} or earlier."


def limit_objection(holders: Sequence[Pod], until: float) -> str:
    """By `idle.keepLimit`, which the reaper notes on the pods of a workload that is idle."""
    limit = max((found[0].keep_limit if (found := conditions.read(pod)) else NEVER for pod in holders), default=NEVER)
    if until <= limit + 1:
        return ""
    return (
        f"the policy's keepLimit lets its idle GPUs be kept until {format_instant(limit)} at most. "
        "Using them starts that time again."
    )


async def webhook_objection(kube: Kube, workload: Chain, holders: Sequence[Chain], until: float) -> str:
    """Tries the annotation on a pod in a dry run. No answer is no objection: the reaper caps it anyway."""

    def metadata(owners: Chain) -> Json:
        kinds = ",".join(link.item.kind for link in owners) or "Pod"
        return {"annotations": {names.KEEP_UNTIL: format_instant(until), ASSUME_KINDS: kinds}}

    if not holders:
        container = {"name": "probe", "image": "probe", "resources": {"limits": {"nvidia.com/gpu": 1}}}
        pod = {"metadata": metadata(workload) | {"generateName": "probe-"}, "spec": {"containers": [container]}}
        return await _finding(kube, "POST", PODS.path(workload[0].item.metadata.namespace), pod)
    objection = ""
    for chain in holders:
        objection = await _finding(kube, "PATCH", path_of(chain[0]), {"metadata": metadata(chain[1:])})
        if not objection:
            break
    return objection


async def _finding(kube: Kube, method: str, path: str, body: Json) -> str:
    content_type = MERGE if method == "PATCH" else "application/json"
    try:
        async with kube.open(method, path, {"dryRun": "All"}, body, content_type) as response:
            # Where the policy only warns of faults. Each is quoted, with its own quotes escaped.
            lines = [warning.replace('\\"', '"') for warning in response.headers.getall("Warning", ())]
    except ApiError as error:
        lines = str(error).splitlines()
    return next((line[line.find(names.KEEP_UNTIL) : line.find(_RULE)] for line in lines if _RULE in line), "")
