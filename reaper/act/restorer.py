"""The only place where the reaper restores a workload."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.events import record_event
from bailiff.kube.objects import Json, Meta, Pod
from bailiff.kube.resources import PODS
from bailiff.policy.model import Policy
from bailiff.times import format_instant
from reaper.act.planner import Planner
from reaper.act.restore import NotRestorable, restore, trusted_record
from reaper.decide import loans
from reaper.decide.placement import is_waiting
from reaper.model.holders import slim_pod
from reaper.model.kinds import known_kinds
from reaper.model.reclaims import OPEN, Loan
from reaper.model.servers import Server, hub_of
from reaper.model.workloads import Workload
from reaper.observe.hubs import Hubs
from reaper.observe.inventory import Inventory
from reaper.observe.telemetry.http import FetchError
from reaper.store.requests import RestoreRequest, requests_in
from reaper.store.state import StateStore

log = structlog.get_logger()

_PER_SWEEP = 10
_ASKED = "somebody asked for it through its link"
_AVAILABLE = "its GPUs are free again, and nobody waits for them"

Subject = RestoreRequest | Loan


@dataclass
class Restorer:
    kube: Kube
    inventory: Inventory
    store: StateStore
    hubs: Hubs
    room: Planner
    may_act: Callable[[], bool]
    tell: Callable[[Subject, str, Policy], Awaitable[None]]
    _answered: set[RestoreRequest] = field(default_factory=set)
    _room_since: dict[str, float] = field(default_factory=dict)  # by a loan's UID

    async def work(self, workloads: Sequence[Workload], policy: Policy, now: float) -> None:
        requests = set(requests_in(self.inventory.requests(), now).values())
        self._answered &= requests
        for request in sorted(requests - self._answered, key=lambda request: request.at)[:_PER_SWEEP]:
            if await self._settle(request, _ASKED, policy):
                self._answered.add(request)
        for loan in (await self._loans_due(workloads, policy, now))[:_PER_SWEEP]:
            if await self._settle(loan, _AVAILABLE, policy):
                self._keep_loans([other for other in self.store.state.loans if other != loan])

    async def _loans_due(self, workloads: Sequence[Workload], policy: Policy, now: float) -> list[Loan]:
        state = self.store.state
        self._keep_loans(loans.still_open(state.loans, state.reclaims, now))
        idles = (policy.idle, *(profile.idle for profile in policy.profiles))
        lending = any(idle.restore_when == "available" and idle.mode == "enforce" for idle in idles)
        fitting: list[Loan] = []
        if self.store.state.loans and lending and not policy.safety.paused:
            holding = {workload.uid for workload in workloads}
            down = [loan for loan in self.store.state.loans if loan.uid not in holding]
            waiting = list(filter(is_waiting, self.inventory.pods.items.values()))
            fitting = (
                await self.room.plan(lambda placement: loans.with_room(down, waiting, placement), workloads, policy)
                or []
            )
        self._room_since = {loan.uid: self._room_since.get(loan.uid, now) for loan in fitting}
        return [x for x in fitting if now - self._room_since[x.uid] >= loans.calm_needed(x, state.reclaims, policy)]

    def _keep_loans(self, kept: Sequence[Loan]) -> None:
        self.store.state = replace(self.store.state, loans=tuple(kept))

    async def _settle(self, subject: Subject, why: str, policy: Policy) -> bool:
        """Restores one workload, or gives up on it. Returns False if it is worth trying again."""
        if not self.may_act() or self.store.too_new:
            return False
        about = {"namespace": subject.namespace, "workload": f"{subject.kind}/{subject.name}", "uid": subject.uid}
        meta = Meta(subject.name, subject.namespace, subject.uid)
        try:
            await (self._start_server if subject.kind == "Pod" else self._restore)(subject, policy)
        except NotRestorable as error:
            log.info("not restored", **about, cause=str(error))
            return True
        except (ApiError, FetchError) as error:
            log.warning("not restored", **about, cause=str(error))
            if refused := 400 <= error.status < 500 and error.status not in (409, 429):
                message = f"It could not be restored: {error}"
                await record_event(self.kube, subject.api_version, subject.kind, meta, "GPURestoreFailed", message)
            return refused
        log.info("audit", **about, action="restore", why=why)
        for entry in self.store.state.reclaims:
            if entry.uid == subject.uid and entry.outcome in OPEN:
                self.store.settle(entry, "restored")
        await self.tell(subject, why, policy)
        return True

    async def _restore(self, subject: Subject, policy: Policy) -> None:
        kind = known_kinds(policy.owners).get((subject.api_version.rpartition("/")[0], subject.kind))
        if kind is None:
            raise NotRestorable("the reaper does not know its kind")
        path = kind.resource(subject.api_version).path(subject.namespace, subject.name)

        def check(document: Json) -> None:
            record, metadata = trusted_record(kind, document), document["metadata"]
            if metadata["uid"] != subject.uid or record.at != format_instant(subject.reclaimed_at):
                raise NotRestorable("that reclaim is no longer its last")
            # Kueue itself edits a job that it stops.
            if isinstance(subject, Loan) and metadata.get("generation", 0) != subject.generation and not record.kueue:
                raise NotRestorable("somebody has changed it since its reclaim")

        if await self.kube.find(path, Json) is None:
            raise NotRestorable("it has been deleted")
        await restore(self.kube, kind, path, check=check)

    async def _start_server(self, subject: Subject, policy: Policy) -> None:
        hub = hub_of(subject.namespace, policy.jupyterhub)
        for entry in self.store.state.reclaims:
            if hub and entry.server and entry.uid == subject.uid and entry.outcome in OPEN:
                server = Server(hub, *entry.server)
                running = await self.hubs.find(server)
                if running and running.pending != "stop":
                    raise NotRestorable("its user has already started it")
                if running:
                    raise ApiError(409, "it is still stopping")
                return await self.hubs.start(server)
        raise NotRestorable("it is no JupyterHub server that is stopped by a reclaim")


async def loan_of(kube: Kube, workload: Workload, generation: int, at: float) -> Loan:
    """Records a loan with each pod's scheduling needs, read live since the cache drops them once a pod is bound."""
    alike: dict[object, list[Pod]] = {}
    for pod in workload.pods:
        alike.setdefault((pod.metadata.controller, repr(pod.spec.containers)), []).append(pod)
    shapes = []
    for pods in alike.values():
        whole = await kube.get(PODS.path(workload.meta.namespace, pods[0].metadata.name), Pod)
        slim = slim_pod(replace(whole, spec=replace(whole.spec, node_name="")))
        requests = {key: value for key, value in slim.metadata.annotations.items() if "/" not in key}  # KAI's
        shapes.append((len(pods), Pod(Meta(annotations=requests), slim.spec)))
    top, meta = workload.top.item, workload.meta
    return Loan(at, top.api_version, top.kind, meta.namespace, meta.name, meta.uid, generation, tuple(shapes))
