"""The one gate that every destructive call goes through. It believes no cache."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from bailiff import names
from bailiff.gpus.demand import may_hold_gpus
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Object, Pod
from bailiff.kube.resources import CONFIGMAPS, DISRUPTION_BUDGETS, NAMESPACES, PODS
from bailiff.policy.model import Policy
from reaper import metrics, wording
from reaper.budgets import disruption_obstacle, hourly_obstacle
from reaper.evidence.clock import freshness
from reaper.evidence.ledger import Ledger
from reaper.inventory import Inventory
from reaper.observer import Observer
from reaper.owners.chain import pod_link, workload_of
from reaper.owners.kinds import known_kinds
from reaper.owners.lookup import LiveOwners
from reaper.owners.methods import Method, Obstacle
from reaper.owners.release import writes_for
from reaper.plan import Step, Verdict
from reaper.reasons import Reason
from reaper.reporter import Reporter
from reaper.state import Reclaim, StateStore
from reaper.workloads import Workload, group

log = structlog.get_logger()

_FREE_WITHIN_INTERVALS = 10  # beyond the pods' own grace period


@dataclass
class Gate:
    kube: Kube
    inventory: Inventory
    observer: Observer
    ledger: Ledger
    store: StateStore
    reporter: Reporter
    may_act: Callable[[], bool]

    async def attempt(
        self, proposed: Workload, policy: Policy, decide: Callable[[Workload, float], Verdict]
    ) -> Obstacle | None:
        """What became of the proposal, or None if it no longer stands. Observe mode stops short of writing."""
        if not self.may_act():
            return None
        try:
            return await self._attempt(proposed, policy, decide)
        except ApiError as error:
            log.warning(
                "reclaim not made", namespace=proposed.meta.namespace, workload=proposed.top.name, cause=str(error)
            )
            if error.status == 429 and "disruption budget" in str(error):
                return Obstacle(Reason.DISRUPTION_BUDGET, "a PodDisruptionBudget forbids the eviction")
            passing = error.status in (0, 404, 409, 429) or error.status > 500
            return None if passing else Obstacle(Reason.REFUSED, str(error)[:300].rstrip("."))

    async def _attempt(
        self, proposed: Workload, policy: Policy, decide: Callable[[Workload, float], Verdict]
    ) -> Obstacle | None:
        if obstacle := hourly_obstacle(self.store.state.reclaims, policy.safety.max_reclaims_per_hour, time.time()):
            return obstacle
        workload, going = await self._reread(proposed, policy)
        if workload is None or not isinstance(method := workload.method, Method):
            return None
        if workload.respects_budgets:
            budgets = await self.kube.list(DISRUPTION_BUDGETS.path(workload.meta.namespace), Json)
            if obstacle := disruption_obstacle(budgets, going):
                return obstacle
        if (verdict := decide(workload, time.time())).step is not Step.RECLAIM:
            return None
        if not workload.enforced:
            return Obstacle(Reason.WOULD_RECLAIM, "")

        why = wording.grounds(workload, verdict)
        writes = await writes_for(
            self.kube, workload.top, method, why, time.time(), ignore_budgets=not workload.respects_budgets
        )
        for write in writes:  # a refusal of the second must not come after the first
            await write.send(self.kube, dry_run=True)
        now = await self.observer.observe([workload], {m.holder.pod.spec.node_name for m in workload.members}, policy)
        if decide(workload, now).step is not Step.RECLAIM or not await self._policy_is_current(policy):
            return None

        grace = max(pod.spec.termination_grace_period_seconds for pod in going)
        free_by = now + grace + _FREE_WITHIN_INTERVALS * policy.telemetry.interval
        meta, pod = workload.meta, workload.members[0].holder.uid
        entry = Reclaim(
            now, meta.namespace, workload.top.item.kind, meta.name, meta.uid, method.verb, workload.cards, free_by, pod
        )
        self.store.add(entry)
        sent = 0
        try:
            await self.store.save()  # spends the budget first, and conflicts if another leader has taken over
            if not self.may_act() or self.store.too_new or time.time() - now > freshness(policy.telemetry):
                raise ApiError(409, "this replica no longer leads, or its evidence has aged")
            log.info("audit", **self.reporter.describe(workload), action=method.verb, uid=meta.uid, why=why)
            for write in writes:
                sent += 1
                await write.send(self.kube)
        except ApiError as error:
            # With no clear answer the write may have landed; the follow-up finds out.
            if not sent or (sent == 1 and 400 <= error.status < 500):
                self.store.settle(entry, "failed")
            raise
        del self.reporter.notices[workload.uid]
        metrics.RECLAIMS.labels(meta.namespace, method.verb).inc()
        await self.reporter.announce("reclaim", workload, verdict, wording.reclaimed(workload, verdict, method), policy)
        return Obstacle(Reason.RECLAIMED, "")

    async def _reread(self, proposed: Workload, policy: Policy) -> tuple[Workload | None, list[Pod]]:
        """The workload as the API server has it now, and all the pods that would go, with GPUs or without."""
        name, extra = proposed.meta.namespace, policy.requests.extra_resources
        namespace = await self.kube.get(NAMESPACES.path(name=name), Object)
        pods = [pod for pod in await self.kube.list(PODS.path(name), Pod) if not pod.finished]
        chains = await LiveOwners(self.kube, known_kinds(policy.owners), name).chains(
            [pod_link(pod.metadata) for pod in pods]
        )
        going = {
            c[0].item.metadata.uid: (p, c)
            for p, c in zip(pods, chains, strict=True)
            if workload_of(c).item.metadata.uid == proposed.uid
        }
        holders = self.inventory.holders(
            (pod for pod, _ in going.values() if may_hold_gpus(pod.metadata.annotations, pod.spec, extra)), policy
        )
        if {holder.uid for holder in holders} != {member.holder.uid for member in proposed.members}:
            return None, []
        (workload,) = group(((holder, going[holder.uid][1]) for holder in holders), policy, {("", name): namespace})
        # A pod without GPUs goes too, so its exemption protects the rest.
        exempt = any(
            policy.exempt.covering_key(name, pod.metadata.name, pod.metadata.labels) for pod, _ in going.values()
        )
        if exempt and isinstance(workload.method, Method):
            raise ApiError(422, "one of its pods without GPUs is exempt")
        return workload, [pod for pod, _ in going.values()]

    async def _policy_is_current(self, policy: Policy) -> bool:
        """Switching to observe is the emergency stop, so it must not wait for a watch."""
        live = self.inventory.policy
        configmap = await self.kube.find(CONFIGMAPS.path(names.NAMESPACE, names.POLICY_CONFIGMAP), Object)
        return live.current is policy and live.resource_version == (
            configmap.metadata.resource_version if configmap else ""
        )
