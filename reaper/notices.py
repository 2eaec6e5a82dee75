"""Turns what happens to workloads into letters in the outbox. `people/` finds their readers, and delivers them."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import aiohttp
import structlog
from msgspec.structs import replace

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Data, Json, Object
from bailiff.policy.model import NoticeKind, Policy, Receiver
from bailiff.policy.people import PERSONAL
from bailiff.times import NEVER
from reaper import conditions, state, wording
from reaper.lifecycle.state import Notice, Verdict
from reaper.lifecycle.transition import terms_of
from reaper.owners.methods import Method
from reaper.people import contacts
from reaper.people.channels.webhooks import body_for
from reaper.people.contacts import FALLBACK, Told, receivers_for
from reaper.people.dispatch import Dispatcher
from reaper.people.facts import Facts, facts_of
from reaper.people.outbox import Case, Letter
from reaper.people.recipients import receiver_id, recipients_of
from reaper.people.store import OutboxStore, most_needed
from reaper.workloads import Workload

log = structlog.get_logger()

MAX_QUEUED = 1000  # cases, beyond those whose warning stands
_MAX_CHAINS = 64  # of one workload, searched for contacts


def payload(receiver: Receiver, event: NoticeKind, workload: Workload, verdict: Verdict, message: str) -> Json:
    return body_for(receiver, event, facts_of(workload, verdict, message, "UTC"))


class Notifier:
    """Without `kube`, the outbox lives in memory only."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        credentials: Callable[[], Mapping[str, str]],
        kube: Kube | None = None,
        namespaces: Callable[[str], Object | None] = lambda _: None,
        leads: Callable[[], bool] = lambda: True,
    ) -> None:
        self._kube, self._namespaces, self._store = kube, namespaces, OutboxStore(kube) if kube else None
        self.dispatcher = Dispatcher(session, credentials, self._store, leads)

    @property
    def _cases(self) -> dict[str, Case]:
        return self.dispatcher.outbox.cases

    async def take_over(
        self, leader: str, workloads: list[Workload], notices: Mapping[str, Notice], policy: Policy
    ) -> None:
        """`notices` are the warnings that stand, now and later. Raises ApiError."""
        dispatcher = self.dispatcher
        dispatcher.stop()
        dispatcher.leader, dispatcher.policy = leader, policy
        dispatcher.stands, dispatcher.judged = notices.__contains__, False
        if not policy.notify or not self._kube or not self._store:
            return
        try:
            dispatcher.outbox = await self._store.load()
        except ApiError as error:
            if error.status != 403:
                raise
            log.error("the outbox may not be read: apply this release's RBAC", cause=str(error))
        live = {workload.uid: workload for workload in workloads if not workload.terminating}
        standing = {key: case for key, case in self._cases.items() if case.warning}
        if gone := [case for key, case in standing.items() if key not in live]:
            self._make_up_for_reclaims(gone, await self._kube.find(state.PATH, Data), policy)
        for key in standing.keys() & live.keys() & notices.keys():
            if not _is_about(standing[key], notices[key], conditions.tolerance(policy.telemetry)):
                standing[key].close(time.time())  # `follow` then sends the warning that does stand
        dispatcher.changed()  # once this is saved, a former leader's writes conflict

    def swept(self, policy: Policy) -> None:
        """Every workload has been judged, under this policy."""
        self.dispatcher.policy, self.dispatcher.judged = policy, True

    def send(
        self, receivers: tuple[Receiver, ...], event: NoticeKind, workload: Workload, verdict: Verdict, message: str
    ) -> None:
        self.tell(event, workload, verdict, message, replace(self.dispatcher.policy, notify=receivers))

    def tell(
        self,
        event: NoticeKind,
        workload: Workload,
        verdict: Verdict,
        message: str,
        policy: Policy,
        observed: bool = False,
    ) -> None:
        """A warning, a withdrawal or a reclaim. What is only `observed` can be a rehearsal, and no more."""
        if not self._is_wanted(workload, policy, observed):
            return
        now, known = time.time(), workload.uid in self._cases
        facts = replace(facts_of(workload, verdict, message, policy.time_zone), observed=observed)
        case, told = self._case(workload.uid, policy), self.who_is_told(workload, policy)
        if event == "warning":
            case.warn(facts, now)
            case.contacts, case.source = told.addresses, told.source
            if isinstance(workload.method, Method):
                case.if_reclaimed = wording.reclaimed(workload, verdict, workload.method)
            self._address_warning(case, workload, told, policy)
        elif event == "withdrawal":
            self._withdraw(case, known, facts, verdict, told, policy)
        else:
            self._reclaimed(case, facts, told, policy, now)

    def follow(self, workload: Workload, verdict: Verdict, notice: Notice | None, policy: Policy) -> None:
        """For each sweep: brings the outbox in line with the warning that stands, and with today's contacts."""
        case, observed = self._cases.get(workload.uid), not workload.enforced
        if notice is None:
            if case and case.warning:  # the last leader died between the notice and the condition
                message = wording.withdrawal(workload, verdict)
                self.tell("withdrawal", workload, verdict, message, policy, case.warning.observed)
        elif notice.terms != terms_of(workload) or verdict.waived or not self._is_wanted(workload, policy, observed):
            return
        elif not case or not case.warning:
            warned = wording.as_warning(workload, verdict, notice.deadline)
            self.tell("warning", workload, warned, wording.outlook(workload, warned), policy, observed)
        else:
            self._address_warning(case, workload, self.who_is_told(workload, policy), policy)

    def rehearse_reclaim(self, workload: Workload, verdict: Verdict, policy: Policy) -> None:
        if (case := self._cases.get(workload.uid)) and case.warning:
            self.tell("reclaim", workload, verdict, case.if_reclaimed, policy, observed=True)

    def tell_of(self, event: NoticeKind, key: str, facts: Facts, told: Told, policy: Policy) -> None:
        """A restore, a finding or a digest."""
        if recipients := recipients_of(event, facts.namespace, told, policy):
            now = time.time()
            self._case(key, policy).add([Letter(event, to, facts, now) for to in recipients], now)

    def who_is_told(self, workload: Workload, policy: Policy) -> Told:
        chains = (member.chain for member in workload.members[:_MAX_CHAINS])
        return contacts.who_is_told_of_all(chains, self._namespaces(workload.meta.namespace), policy.contacts)

    def tell_restore(self, facts: Facts, policy: Policy) -> None:
        """Those who were told of its reclaim. Failing that, the namespace's contact."""
        told = contacts.who_is_told((), self._namespaces(facts.namespace), policy.contacts)
        if (case := self._cases.get(facts.uid)) and case.contacts:
            told, facts = Told(case.contacts, case.source), replace(facts, title=case.title or facts.title)
        self.tell_of("restore", facts.uid, facts, told, policy)

    def promised(self, workload: Workload) -> float | None:
        case = self._cases.get(workload.uid)
        return case.promised(workload.requires_notice, time.time()) if case else None

    def troubles(self, workload: Workload, policy: Policy) -> dict[str, str]:
        """What keeps its warning from someone, by the reason of an Event."""
        found, case = {}, self._cases.get(workload.uid)
        personal = any(r.format in PERSONAL for r in receivers_for("warning", workload.meta.namespace, policy))
        if personal and case and (told := self.who_is_told(workload, policy)).dropped:
            found["GPUContactDropped"] = contacts.dropped_in_words(told, policy.contacts)
        waiting = [e for e in (case.letters if case else ()) if e.event == "warning" and not e.to.instead_of]
        if workload.requires_notice and self.promised(workload) is None and all(each.fault for each in waiting):
            nobody = contacts.in_words(self.who_is_told(workload, policy), workload.meta.namespace, policy)
            cause = f"The receiver {waiting[0].to.receiver} fails: {waiting[0].fault}." if waiting else nobody
            found["GPUNotTold"] = f"It is not reclaimed until a receiver has accepted its warning. {cause}"
        return found

    def keep_only(self, workloads: Collection[str]) -> None:
        now, count, closed = time.time(), len(self._cases), False
        for key, case in self._cases.items():
            if case.warning and key not in workloads:
                case.close(now)
                closed = True
        cases = {key: case for key, case in self._cases.items() if not case.is_over(now)}
        room = MAX_QUEUED + sum(case.warning is not None for case in cases.values())
        self.dispatcher.outbox.cases = most_needed(cases, room) if len(cases) > room else cases
        if closed or len(self._cases) != count:
            self.dispatcher.changed()

    def _is_wanted(self, workload: Workload, policy: Policy, observed: bool) -> bool:
        if (case := self._cases.get(workload.uid)) and case.warning:
            return True
        return bool(policy.notify and (not observed or policy.contacts.rehearsal))

    def _case(self, key: str, policy: Policy) -> Case:
        """To be changed at once."""
        self.dispatcher.policy = policy
        self.dispatcher.changed()
        return self._cases.setdefault(key, Case(time.time()))

    def _address_warning(self, case: Case, workload: Workload, told: Told, policy: Policy) -> None:
        assert case.warning
        namespace, observed = workload.meta.namespace, case.warning.observed
        recipients = recipients_of("warning", namespace, told, policy, observed)
        refused = {letter.to.id for letter in case.letters if letter.refused}
        if (personal := {to.id for to in recipients if to.address}) and personal <= refused:
            fallback = Told(policy.contacts.fallback, FALLBACK)
            extra = recipients_of("warning", namespace, fallback, policy, observed)
            recipients += [to for to in extra if to.address and to.id not in personal]
        if case.address_warning(recipients, workload.requires_notice, time.time()):
            self.dispatcher.changed()

    def _withdraw(self, case: Case, known: bool, facts: Facts, verdict: Verdict, told: Told, policy: Policy) -> None:
        takes_warnings = {receiver_id(receiver) for receiver in receivers_for("warning", facts.namespace, policy)}
        current = recipients_of("withdrawal", facts.namespace, told, policy, facts.observed)
        everyone = {to.id: to for to in current} | case.warned
        # More time, or a warning that has lapsed, is no false alarm.
        calm_since = verdict.calm_since or verdict.idle_since or NEVER
        worked = case.warning is not None and calm_since > case.warning.deadline - case.warning.period - 1
        recipients = [(to, known and to.receiver in takes_warnings) for to in everyone.values()]
        case.withdraw(facts, recipients, worked, time.time())
        case.contacts = ()

    def _reclaimed(self, case: Case, facts: Facts, told: Told, policy: Policy, at: float) -> None:
        current = recipients_of("reclaim", facts.namespace, told, policy, facts.observed)
        warned = {id: to for id, to in case.warned.items() if id in case.accepted}
        case.close(at)
        case.letters = [letter for letter in case.letters if letter.event != "withdrawal"]
        case.add([Letter("reclaim", to, facts, at) for to in (warned | {to.id: to for to in current}).values()], at)
        case.contacts = told.addresses if facts.reversible else ()
        case.source, case.title, case.false_alarms = told.source, facts.title, 0

    def _make_up_for_reclaims(self, gone: list[Case], stored: Data | None, policy: Policy) -> None:
        """The gate records a reclaim before it makes it, so one that the last leader never told of shows there."""
        reclaims: dict[str, state.Reclaim] = {}
        with suppress(ValueError):
            reclaims = {each.uid: each for each in state.decode_state(stored.data if stored else {}).reclaims}
        for case in gone:
            assert case.warning
            reclaim = reclaims.get(case.warning.uid)
            if reclaim and reclaim.outcome != "failed" and reclaim.at >= case.touched:
                facts = replace(case.warning, text=case.if_reclaimed)
                self._reclaimed(case, facts, Told(case.contacts, case.source), policy, reclaim.at)


def _is_about(case: Case, notice: Notice, tolerance: float) -> bool:
    """Whether a stored case is about this warning, and not an earlier one."""
    assert case.warning
    latest = max(case.warning.deadline, case.earned or 0, case.held_to) + tolerance
    return (case.warning.verb, case.warning.observed) == (notice.terms.verb, notice.terms.observed) and (
        notice.deadline <= latest
    )
