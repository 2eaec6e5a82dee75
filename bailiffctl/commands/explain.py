import time

from bailiff import names
from bailiff.gpus.demand import may_hold_gpus
from bailiff.kube.client import Kube
from bailiff.kube.objects import Json, Object, Pod
from bailiff.kube.resources import EVENTS, NAMESPACES, PODS, UNFINISHED
from bailiff.overrides import timeout_in_force
from bailiff.policy.model import Policy
from bailiff.times import format_instant
from bailiffctl import options, stored
from bailiffctl.output import heading, print_json, say
from bailiffctl.report import Row
from bailiffctl.session import with_cluster
from bailiffctl.subjects import Subject, find_subject
from reaper import conditions, wording
from reaper.owners.chain import Chain, pod_link, workload_of
from reaper.owners.kinds import END, known_kinds
from reaper.owners.lookup import LiveOwners
from reaper.owners.record import record_on, still_released
from reaper.reasons import Reason
from reaper.state import short
from reaper.summary import Summary
from reaper.workloads import annotations_of, subject_of


class PodVerdict(Row):
    name: str
    node: str
    workload: str
    verdict: str
    message: str
    idle_since: str | None = None
    deadline: str | None = None
    utilization: int | None = None
    keep_until: str | None = None


class Reclaim(Row):
    at: str
    why: str
    restore: str | None


class Explanation(Row):
    namespace: str
    kind: str
    name: str
    pods: list[PodVerdict] = []
    reclaimed: Reclaim | None = None
    note: str | None = None


def command(
    target: options.Target,
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Say why something will or will not be reclaimed, or why it was."""
    found = with_cluster(kubeconfig, context, lambda kube: _explain(kube, target, namespace))
    if output is options.Format.JSON:
        print_json(found)
        return
    heading(f"{found.kind} {found.namespace}/{found.name}")
    if found.reclaimed:
        say(f"at {found.reclaimed.at}. {found.reclaimed.why}", lead="  Reclaimed ")
        if found.reclaimed.restore:
            say(found.reclaimed.restore, lead="  To get it back: ")
    if found.note:
        say(found.note, lead="  ")
    for pod in found.pods:
        say()
        owned = "" if pod.workload.startswith("pod/") else f", of {pod.workload}"
        say(f"{pod.name} on {pod.node or 'no node yet'}{owned}", lead="  Pod:      ")
        say(
            pod.verdict + ("" if pod.utilization is None else f", at {pod.utilization}% utilisation"),
            lead="  Verdict:  ",
        )
        say(pod.message, lead="  Because:  ")
        if pod.keep_until:
            say(f"until {pod.keep_until}, or maxTimeout if that is sooner", lead="  Kept:     ")


async def _explain(kube: Kube, target: str, namespace: str | None) -> Explanation:
    policy = await stored.read_policy(kube)
    subject = await find_subject(kube, target, namespace, policy)
    found = Explanation(subject.namespace, subject.kind.kind, subject.name)
    if subject.document is None:
        found.reclaimed = await _last_reclaim(kube, subject)
        if not found.reclaimed:
            raise subject.missing()
        return found
    try:
        if (record := record_on(subject.document)) and await still_released(kube, subject.document, record):
            found.reclaimed = Reclaim(record.at, record.why, wording.restore_command(subject.link))
    except ValueError as error:
        found.note = str(error)

    extra = policy.requests.extra_resources if policy else ()
    pods = await kube.list(PODS.path(subject.namespace), Pod, UNFINISHED)
    pods = [
        p
        for p in pods
        if may_hold_gpus(p.metadata.annotations, p.spec, extra) or names.IDLE_TIMEOUT in p.metadata.annotations
    ]
    kinds = {(subject.kind.group, subject.kind.kind): subject.kind} | known_kinds(policy.owners if policy else ())
    chains = await LiveOwners(kube, kinds, subject.namespace).chains([pod_link(pod.metadata) for pod in pods])
    summary = (await stored.read_reaper(kube, time.time()))[1]
    labels = (
        (await kube.get(NAMESPACES.path(name=subject.namespace), Object)).metadata.labels
        if policy and policy.profiles
        else {}
    )
    for pod, chain in zip(pods, chains, strict=True):
        if any(link.item.metadata.uid == subject.document["metadata"]["uid"] for link in chain):
            found.pods.append(_verdict(pod, chain, _rule(chain, policy, labels), summary))
    if not found.pods and not found.reclaimed:
        ended = END.is_set(subject.document)
        found.reclaimed = await _last_reclaim(kube, subject) if ended else None
        found.note = found.note or "It holds no GPUs."
    return found


def _verdict(pod: Pod, chain: Chain, rule: str, summary: Summary | None) -> PodVerdict:
    verdict, utilization = summary.pods.get(short(pod.metadata.uid), ("", None)) if summary else ("", None)
    message = f"{rule} No lasting idleness has been seen: it works, or has just started."
    row = PodVerdict(
        pod.metadata.name, pod.spec.node_name, wording.reference(workload_of(chain)), verdict or "Active", message
    )
    row.utilization = utilization
    row.keep_until = max(
        filter(None, (link.item.metadata.annotations.get(names.KEEP_UNTIL) for link in chain)), default=None
    )
    if not pod.spec.node_name:
        row.verdict, row.message = "Waiting", f"{rule} It holds no GPUs until it is scheduled."
    elif found := conditions.read(pod):
        posted, row.message = found
        row.verdict = verdict if verdict and posted.reason == Reason.BUSY else posted.reason
        row.idle_since, row.deadline = (format_instant(at) if at else None for at in (posted.since, posted.deadline))
    return row


def _rule(chain: Chain, policy: Policy | None, namespace_labels: dict[str, str]) -> str:
    pod, workload = chain[0].item.metadata.annotations, annotations_of(chain)
    if policy:
        return wording.rule(timeout_in_force(workload, pod, policy.profile_for(subject_of(chain, namespace_labels))))
    if names.IDLE_TIMEOUT in workload:
        return f"Timeout {workload[names.IDLE_TIMEOUT]}, from the workload's annotation."
    if names.IDLE_TIMEOUT in pod:
        origin = pod.get(names.TIMEOUT_FROM, names.FROM_USER)
        return f"Timeout {pod[names.IDLE_TIMEOUT]}, from {origin}, as stamped on the pod."
    return "Its timeout is the policy's."


async def _last_reclaim(kube: Kube, subject: Subject) -> Reclaim | None:
    """Of something that is gone. Events last an hour by default; the state, which few may read, a week."""
    events = await kube.list(EVENTS.path(subject.namespace), Json, {"fieldSelector": "reason=GPUReclaimed"})
    about = (subject.kind.kind, subject.name)
    if events := [e for e in events if (e["involvedObject"].get("kind"), e["involvedObject"].get("name")) == about]:
        event = max(events, key=lambda event: event["firstTimestamp"])
        return Reclaim(event["firstTimestamp"], event["message"], None)
    state = (await stored.read_reaper(kube, time.time()))[0]
    for entry in reversed(state.reclaims if state else ()):
        if (entry.namespace, entry.kind, entry.name) == (subject.namespace, *about) and entry.verb != "release":
            return Reclaim(
                format_instant(entry.at), "Its GPUs were idle past their timeout. That cannot be undone.", None
            )
    return None
