"""What the commands and the portal's view of a workload have retired, as thin wrappers over what took its place."""

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Pod
from bailiffctl.explain.pods import PodVerdict, verdict_of
from bailiffctl.stored import read_own
from reaper.client.pods import pod_view
from reaper.client.published import decode_reaper
from reaper.model.chains import Chain
from reaper.model.identity import short
from reaper.model.reclaims import State
from reaper.model.workloads import Member
from reaper.store.summary import Summary


async def read_reaper(kube: Kube, now: float) -> tuple[State | None, Summary | None]:
    return decode_reaper(await read_own(kube, names.STATE_CONFIGMAP), now)


def verdict_on(pod: Pod, chain: Chain, member: Member | None, seen: tuple[str, int | None]) -> PodVerdict:
    summary = Summary(0, 0, 0, {short(pod.metadata.uid): seen}) if seen[0] else None
    return verdict_of(pod_view(pod, chain, summary), member)
