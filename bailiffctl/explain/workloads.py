"""What `explain` says about one workload, or about every workload in a namespace."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from bailiff import names
from bailiff.gpus.demand import may_hold_gpus
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Meta, Node, Object, OwnerReference, Pod
from bailiff.kube.resources import EVENTS, NAMESPACES, NODES, PODS, UNFINISHED
from bailiff.policy.model import Policy
from bailiff.times import format_instant
from bailiffctl import stored
from bailiffctl.explain.pods import PodVerdict, under_policy, verdict_on
from bailiffctl.report.read import read_findings
from bailiffctl.status.rows import Row
from bailiffctl.subjects import Subject, find_subject
from reaper.account.findings.finding import Finding
from reaper.model.chains import Chain, pod_link, workload_of
from reaper.model.identity import short
from reaper.model.kinds import END, Kinds, known_kinds
from reaper.model.reclaims import State
from reaper.model.record import record_on
from reaper.observe.owners import LiveOwners
from reaper.observe.releases import still_released
from reaper.store.summary import SUSPECTED_HANG, Summary
from reaper.tell import wording
from reaper.tell.contacts import in_words, who_is_told_of_all

T = TypeVar("T")

_MAX_DEPTH = 6
_ALWAYS_SEARCHED = (("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job"))  # for restore records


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
    told: str | None = None
    findings: list[str] = []


async def _unless_forbidden(read: Awaitable[T], otherwise: T) -> T:
    try:
        return await read
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return otherwise


@dataclass
class Explainer:
    """Explains a namespace, read once. Without the policy and the state, it uses conditions, annotations and Events."""

    kube: Kube
    namespace: str
    policy: Policy | None
    kinds: Kinds
    pods: list[tuple[Pod, Chain]]
    about: Object  # the Namespace
    nodes: dict[str, Node]
    events: list[Json]
    state: State | None
    summary: Summary | None
    findings: list[Finding]
    _owners: dict[str, Meta | None] = field(default_factory=dict)

    @classmethod
    async def of(cls, kube: Kube, namespace: str, policy: Policy | None) -> "Explainer":
        settings = policy or Policy()
        pods = [
            pod
            async for page in kube.pages(PODS.path(namespace), Pod, UNFINISHED)
            for pod in page.items or ()
            if may_hold_gpus(pod.metadata.annotations, pod.spec, settings.requests.extra_resources)
            or names.IDLE_TIMEOUT in pod.metadata.annotations
        ]
        kinds = known_kinds(settings.owners)
        chains = await LiveOwners(kube, kinds, namespace).chains([pod_link(pod.metadata) for pod in pods])
        nodes = await _unless_forbidden(kube.list(NODES.path(), Node), []) if settings.situational else []
        return cls(
            kube,
            namespace,
            policy,
            kinds,
            list(zip(pods, chains, strict=True)),
            await _unless_forbidden(kube.get(NAMESPACES.path(name=namespace), Object), Object()),
            {node.metadata.name: node for node in nodes},
            await _unless_forbidden(
                kube.list(EVENTS.path(namespace), Json, {"fieldSelector": "source=gpu-bailiff"}), []
            ),
            *await stored.read_reaper(kube, time.time()),
            [finding for finding in await read_findings(kube) if finding.namespace == namespace],
        )

    async def everything(self) -> list[Explanation]:
        """Each workload that asks for GPUs, and then those that are released."""
        held: dict[str, list[tuple[Pod, Chain]]] = {}
        for pod, chain in self.pods:
            held.setdefault(workload_of(chain).item.metadata.uid, []).append((pod, chain))
        tops = ((workload_of(pods[0][1]).item, pods) for pods in held.values())
        found = [self._with_pods(Explanation(self.namespace, top.kind, top.metadata.name), pods) for top, pods in tops]
        reclaimed = (event["involvedObject"] for event in self.events if event["reason"] == "GPUReclaimed")
        lately = {(about["apiVersion"].rpartition("/")[0], about["kind"]) for about in reclaimed} - {("", "Pod")}
        for kind in filter(None, map(self.kinds.get, sorted(lately.union(_ALWAYS_SEARCHED)))):
            for document in await _unless_forbidden(self.kube.list(kind.resource().path(self.namespace), Json), []):
                meta = msgspec.convert(document, Object).metadata
                if names.RECLAIMED in meta.annotations and meta.uid not in held:
                    typed = {"apiVersion": kind.api_version, "kind": kind.kind} | document
                    one = await self.explain(Subject(kind, self.namespace, meta.name, typed))
                    found += [one] if one.reclaimed else []
        return found

    async def explain(self, subject: Subject) -> Explanation:
        found = Explanation(subject.namespace, subject.kind.kind, subject.name)
        if subject.document is None:
            found.reclaimed = self._last_reclaim(found)
            if not found.reclaimed:
                raise subject.missing()
            return found
        try:
            if (record := record_on(subject.document)) and await still_released(self.kube, subject.document, record):
                found.reclaimed = Reclaim(record.at, record.why, wording.restore_command(subject.link))
        except ValueError as error:
            found.note = str(error)
        self._with_pods(found, [(pod, chain) for pod, chain in self.pods if await self._is_under(chain, subject)])
        if not found.pods and not found.reclaimed:
            found.reclaimed = self._last_reclaim(found) if END.is_set(subject.document) else None
            found.note = found.note or "It holds no GPUs."
        return found

    def _with_pods(self, found: Explanation, pods: list[tuple[Pod, Chain]]) -> Explanation:
        policy, now = self.policy, time.time()
        for pod, chain in pods:
            member = under_policy(pod, chain, policy, self.about, self.nodes, now) if policy else None
            seen = self.summary.pods.get(short(pod.metadata.uid)) if self.summary else None
            hangs = not self.summary and self._events("GPUSuspectedHang", "Pod", pod.metadata.name)
            found.pods.append(verdict_on(pod, chain, member, seen or (SUSPECTED_HANG if hangs else "", None)))
        tops = {(top.kind, top.metadata.name) for top in (workload_of(chain).item for _, chain in pods)}
        found.findings = [f"{f.finding}: {f.message}" for f in self.findings if (f.kind, f.name) in tops]
        if not self.summary:
            found.findings = [event["message"] for top in sorted(tops) for event in self._events("GPUFinding", *top)]
        if pods:
            told = who_is_told_of_all((chain for _, chain in pods), self.about, (policy or Policy()).contacts)
            # Without the policy no domain is known, so every contact is among the dropped.
            named = f"{told.dropped[0]}, if the policy has a receiver for that address" if told.dropped else "nobody"
            found.told = in_words(told, self.namespace, policy) if policy else f"In person: {named}."
        return found

    async def _is_under(self, chain: Chain, subject: Subject) -> bool:
        """Whether `subject` owns the pod, even through owner kinds that the reaper does not follow."""
        uid = subject.link.item.metadata.uid
        if any(link.item.metadata.uid == uid for link in chain):
            return True
        if "." not in subject.kind.group:
            return False
        reference = (chain[-1] if chain[-1].kind else chain[-2]).item.metadata.controller
        for _ in range(_MAX_DEPTH):
            if reference is None or reference.uid == uid:
                break
            owner = await self._read_owner(reference)
            reference = owner.controller if owner else None
        return reference is not None and reference.uid == uid

    async def _read_owner(self, reference: OwnerReference) -> Meta | None:
        if reference.uid not in self._owners:
            target = f"{reference.kind}.{reference.api_version.rpartition('/')[0]}/{reference.name}"
            try:
                owner = await find_subject(self.kube, target, self.namespace, self.policy)
                self._owners[reference.uid] = owner.link.item.metadata if owner.document else None
            except ApiError:  # a user can write any reference
                self._owners[reference.uid] = None
        return self._owners[reference.uid]

    def _events(self, reason: str, kind: str, name: str) -> list[Json]:
        about = ((event, event["involvedObject"]) for event in self.events if event["reason"] == reason)
        return [event for event, it in about if (it.get("kind"), it.get("name")) == (kind, name)]

    def _last_reclaim(self, of: Explanation) -> Reclaim | None:
        """The last reclaim of a workload that is gone or has ended.

        Events are tried first. They last an hour by default; the state lasts a week, but few may read it.
        """
        if events := self._events("GPUReclaimed", of.kind, of.name):
            event = max(events, key=lambda event: event["firstTimestamp"])
            return Reclaim(event["firstTimestamp"], event["message"], None)
        for entry in reversed(self.state.reclaims if self.state else ()):
            same = (entry.namespace, entry.kind, entry.name) == (of.namespace, of.kind, of.name)
            if same and entry.verb != "release" and entry.outcome != "failed":
                undo = f"To get it back, {wording.START_ON_HUB}." if entry.server else "That cannot be undone."
                return Reclaim(format_instant(entry.at), f"Its GPUs were idle past their timeout. {undo}", None)
        return None
