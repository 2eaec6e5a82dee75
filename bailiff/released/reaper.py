"""What the reaper has retired, as thin wrappers over what took its place."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from bailiff import names
from bailiff.gpus.nodes import GpuNode
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Node, Pod, dig
from bailiff.kube.resources import CONFIGMAPS, PODS
from bailiff.policy.model import NoticeKind, Policy, Receiver, Requests, Telemetry
from reaper.account import stage, winnings, writer
from reaper.account.findings.finding import SweepResult
from reaper.account.open_ledger import Head, Win
from reaper.account.sheet import Entries, Figure
from reaper.act import gate, restorer
from reaper.decide import keep_until, loans
from reaper.decide.events import Held, Reclaimed, Swept
from reaper.decide.placement import Placement, needed_on
from reaper.decide.state import GivenWarning, Verdict, WorkloadState
from reaper.decide.transition import advance
from reaper.judge.clock import Clock
from reaper.judge.evidence import Evidence
from reaper.model.identity import Identity
from reaper.model.kinds import END
from reaper.model.reasons import Obstacle, Reason
from reaper.model.reclaims import OPEN, Loan, Reclaim
from reaper.model.record import record_on
from reaper.model.workloads import Workload
from reaper.observe.inventory import Inventory
from reaper.observe.observer import Observer
from reaper.observe.releases import still_released
from reaper.store.state import StateStore
from reaper.tell import notifier, reporter
from reaper.tell.changes import facts_about
from reaper.tell.channels.webhooks import body_for
from reaper.tell.wording import facts_of

Name = tuple[str, str, str]
PATH = CONFIGMAPS.path(names.NAMESPACE, names.NOTICES_CONFIGMAP)
_EVENTS = {"warning": "GPUIdle", "withdrawal": "GPUIdleWithdrawn", "reclaim": "GPUReclaimed"}


def decide(
    workload: Workload,
    clocks: Mapping[str, Clock],
    notice: GivenWarning | None,
    hold: Obstacle | None,
    keep_until: float,
    settings: Telemetry,
    now: float,
) -> Verdict:
    """Its caller keeps no state, so the warning that it names counts as the last call too."""
    state = WorkloadState(warning=notice, last_call=workload.only_if_contended)
    return advance(state, workload, Swept(clocks, settings, hold=hold, keep_until=keep_until), now).verdict


def name_of(workload: Workload) -> Name:
    return workload.identity.place


def needed(
    waiting: Iterable[Pod],
    candidates: Sequence[Workload],
    workloads: Iterable[Workload],
    leaving: Collection[str],
    nodes: Mapping[str, tuple[Node, GpuNode]],
    requests: Requests,
) -> set[str]:
    return needed_on(Placement(workloads, leaving, nodes, requests), waiting, candidates)


def payload(receiver: Receiver, event: NoticeKind, workload: Workload, verdict: Verdict, message: str) -> Json:
    return body_for(receiver, event, facts_of(workload, verdict, message, "UTC"))


async def loan_of(kube: Kube, workload: Workload, generation: int, at: float) -> Loan:
    namespace = workload.meta.namespace
    shapes = [(count, await kube.get(PODS.path(namespace, name), Pod)) for count, name in loans.alike(workload.pods)]
    return Loan(at, *workload.identity[:5], generation, tuple((count, loans.needs_of(pod)) for count, pod in shapes))


class KeepUntil(keep_until.KeepUntil):
    of = keep_until.KeepUntil.follow


class Vigil(Observer):
    keep = Observer.keep_reading


class Gate(gate.Gate):
    async def attempt(self, proposed: Workload, policy: Policy, decide: gate.Decide) -> Obstacle | None:
        answer = await self.reclaim(proposed, policy, decide)
        if isinstance(answer, Reclaimed):
            self.reporter.lifecycles.apply(proposed, answer, time.time())
            await self.reporter.tell_changes(self.store, policy)
            return Obstacle(Reason.RECLAIMED, "")
        return answer.obstacle if isinstance(answer, Held) else None


@dataclass
class Restorer(restorer.Restorer):
    """It settles and tells a restore at once, with no follow-up."""

    tell: Callable[[restorer.Subject, str, Policy], Awaitable[None]]

    async def _attempt(self, subject: restorer.Subject, why: str, policy: Policy, now: float) -> bool:
        done, reclaim = await super()._attempt(subject, why, policy, now), self._reclaim_of(subject)
        if done and reclaim.restoring and reclaim.outcome in OPEN:
            self.store.settle(replace(reclaim, restoring=""), "restored")
            await self.tell(subject, why, policy)
        return done


class Notifier(notifier.Notifier):
    def send(
        self, receivers: tuple[Receiver, ...], event: NoticeKind, workload: Workload, verdict: Verdict, message: str
    ) -> None:
        self.tell(event, workload, verdict, message, replace(self.dispatcher.policy, notify=receivers))


class Reporter(reporter.Reporter):
    def promised(self, workload: Workload) -> float | None:
        return self._notifier.promised(workload)

    def describe(self, workload: Workload) -> Json:
        return self._evidence.describe(workload)

    async def announce(
        self, event: NoticeKind, workload: Workload, verdict: Verdict, message: str, policy: Policy
    ) -> bool:
        stored = await self._event(workload, _EVENTS[event], message, warning=event != "withdrawal")
        if stored or event != "warning":
            self._notifier.tell(event, workload, verdict, message, policy)
        return stored

    async def announce_reclaim(self, workload: Workload, verdict: Verdict, policy: Policy) -> None:
        await self.announce(
            "reclaim", workload, verdict, self.announcement(workload, verdict, policy).facts.text, policy
        )

    async def tell_restore(
        self, namespace: str, api_version: str, kind: str, name: str, uid: str, why: str, policy: Policy
    ) -> None:
        self._notifier.tell_restore(facts_about(Identity(api_version, kind, namespace, name, uid), why, policy), policy)


def follow_wins(
    head: Head, reclaims: Iterable[Reclaim], workloads: Sequence[Workload], seconds: float, now: float
) -> Entries:
    """For a caller with no follow-up: one that was freed and holds GPUs again is back, and a forgotten one goes on."""
    known, holding = {reclaim.key: reclaim for reclaim in reclaims}, set(map(name_of, workloads))
    for win in (win for win in head.wins if win.freed):
        place = win.payer.namespace, win.kind, win.name
        reclaim = known.setdefault((win.uid, win.at), Reclaim(win.at, *place, win.uid, "", win.gpus, 0, "", "freed"))
        known[reclaim.key] = replace(reclaim, outcome="restored") if place in holding else reclaim
    return winnings.credit_wins(head, known.values(), (), seconds, now)


async def confirm(kube: Kube, head: Head, win: Win, now: float) -> Entries:
    earned, win.checked_at = win.unconfirmed, now
    document = await kube.find(win.path, Json) or {}
    gone = dig(document, "metadata", "uid") != win.uid or dig(document, "metadata", "deletionTimestamp")
    with suppress(ValueError):
        record = None if gone else record_on(document)
        if await still_released(kube, document, record) if record else not gone and END.is_set(document):
            win.unconfirmed -= earned
            return {(win.payer, Figure.WON): earned}
    if win not in head.wins:
        return {}
    head.wins.remove(win)
    return {} if gone else {(win.payer, Figure.REGRETS): 1}


class Accountant(writer.LedgerWriter):
    """It confirms its own hours won, with no follow-up."""

    def _credit(self, head: Head, reclaims: Sequence[Reclaim], sweep: SweepResult, seconds: float) -> Entries:
        return follow_wins(head, reclaims, sweep.workloads, seconds, sweep.now)

    async def catch_up(self, policy: Policy, now: float) -> None:
        if ledger := self._ledger:
            waiting = sorted((win for win in ledger.head.wins if win.unconfirmed), key=lambda win: win.checked_at)
            with suppress(ApiError):
                for win in waiting[:5]:
                    writer._enter(ledger, await confirm(self._kube, ledger.head, win, now))
        await super().catch_up(policy, now)


class Bookkeeper(stage.AccountStage):
    def __init__(
        self, kube: Kube, inventory: Inventory, evidence: Evidence, store: StateStore, reporter: reporter.Reporter
    ) -> None:
        super().__init__(kube, inventory, evidence, store, reporter)
        self._writer = Accountant(kube, reporter)
