"""What each workload's people have heard, and what they have yet to hear. It does no I/O.

An entry holds at most one waiting warning or withdrawal for each recipient, so what is no longer true is replaced
before it is sent.
"""

import math
import uuid
from collections.abc import Iterable, Iterator, Sequence

from msgspec import field

from bailiff.policy.model import NoticeKind, Policy, Receiver
from bailiff.policy.people import PERSONAL, is_allowed
from bailiff.times import DAY, HOUR, MINUTE
from reaper.model.documents import MutableStored, Stored
from reaper.model.facts import Facts
from reaper.tell.channels import TIMEOUT
from reaper.tell.contacts import Audience, receivers_for
from reaper.tell.messages import PRECISE_BELOW

MAX_RECIPIENTS = 64  # of one warning, however often its contacts are changed
MAX_NOTICES = 128  # of one entry
FLAP_WINDOW = 6 * HOUR
GIVE_UP_AFTER = DAY
_RESTORABLE_FOR = 30 * DAY
_LONGEST_DEFERRAL = 4  # notice periods


class Recipient(Stored, frozen=True):
    receiver: str  # its format and the keys of its secrets
    address: str = ""  # empty for a shared receiver
    source: str = ""
    instead_of: str = ""  # set in a rehearsal
    extra: bool = False  # a guessed address beside a named one

    @property
    def id(self) -> str:
        return f"{self.receiver} {self.address} {'rehearsal' * bool(self.instead_of)}"

    @property
    def counts(self) -> bool:
        """Whether a warning that reaches them has reached somebody."""
        return not self.instead_of and not self.extra

    @property
    def is_person(self) -> bool:
        return bool(self.address) and self.counts

    @property
    def hears_every_turn(self) -> bool:
        """These two formats feed logs and scripts, which count on each warning."""
        return self.receiver.startswith(("json ", "slack "))


class Notice(MutableStored, rename="camel", omit_defaults=True, eq=False):
    event: NoticeKind
    to: Recipient
    facts: Facts
    at: float
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    binding: bool = False  # a warning whose notice period runs from its acceptance
    if_warned: bool = False  # a withdrawal that is only for those whom the warning reached
    not_before: float = 0
    tries: int = 0
    fault: str = ""
    refused: bool = False  # the receiver says that trying again will not help
    unconfirmed: int = 0  # tries that may each have left a copy
    over_quota_at: float = 0  # when the hourly bound last made it wait


class OutboxEntry(MutableStored, rename="camel", omit_defaults=True):
    """One workload's waiting notices, and what its people have been told so far."""

    touched: float
    notices: list[Notice] = field(default_factory=list, name="letters")
    contacts: tuple[str, ...] = ()  # as of its reclaim
    source: str = ""
    title: str = ""
    warning: Facts | None = None  # the warning that stands
    if_reclaimed: str = ""  # the Event's text, should a new leader find it reclaimed
    accepted: set[str] = set()  # the recipients of the warning that stands
    warned: dict[str, Recipient] = {}  # those who last heard a warning, this or an earlier one
    earned: float | None = None  # the deadline that gives a whole notice period after a warning was accepted
    deferred_to: float = 0
    held_to: float = 0  # a deferred warning holds the reclaim back until then
    false_alarms: int = 0
    withdrawn_at: float = 0
    threads: dict[str, str] = {}  # by recipient: their last warning, which later mails follow up
    told: tuple[str, ...] = ()  # the last few changes of its reclaims that have been queued
    addressed: bool = False  # the warning that stands has been queued for a person
    due_at: float = 0  # the first sweep after its deadline

    def warn(self, facts: Facts, now: float) -> None:
        """Records a new warning.

        After a recent false alarm it is sent only once the workload has stayed idle to the deadline, and the notice
        period then runs from the sending.
        """
        self.close(now)
        if now - self.withdrawn_at > FLAP_WINDOW:
            self.false_alarms = 0
        self.warning = facts
        if self.false_alarms and not facts.last_call:
            periods = min(2 ** min(self.false_alarms - 1, 8), _LONGEST_DEFERRAL)
            self.deferred_to = max(facts.deadline + (periods - 1) * facts.period, now + 1)

    def address_warning(self, recipients: Sequence[Recipient], required: bool, now: float) -> bool:
        """Queues the warning for the recipients who lack it, and for nobody else. Returns whether anything changed."""
        assert self.warning
        before, wanted = self.notices, {to.id: to for to in recipients if to.id not in self.accepted}
        self.notices = [each for each in before if each.event != "warning" or each.to.id in wanted]
        waiting = {each.to.id for each in self.notices if each.event == "warning"}
        missing = [to for to in wanted.values() if to.id not in waiting]
        # The first people to be told get a whole notice period, even if a rehearsal has used up most of it.
        first = bool(missing) and not self._was_addressed(before)
        late = first and now > self.warning.deadline - self.warning.period + TIMEOUT
        self.addressed |= any(to.is_person for to in recipients)
        for to in missing[: max(0, MAX_RECIPIENTS - len(self.accepted) - len(waiting))]:
            if late and to.is_person:
                self.deferred_to = max(self.deferred_to, now)
            deferred = now <= self.deferred_to and not to.hears_every_turn
            binding = (deferred or (required and self.earned is None)) and not to.instead_of
            notice = Notice("warning", to, self.warning, now, binding=binding, not_before=self.deferred_to * deferred)
            if self.is_true(notice, now):
                self.notices = [each for each in self.notices if (each.event, each.to.id) != ("withdrawal", to.id)]
                self.notices.append(notice)
                if deferred and binding:
                    self.held_to = max(self.held_to, _a_period_after(self.deferred_to, self.warning.period))
        return before != self.notices

    def _was_addressed(self, notices: list[Notice]) -> bool:
        """An earlier release's entry has no `addressed`."""
        queued = any(each.event == "warning" and each.to.is_person for each in notices)
        return self.addressed or queued or self._has_warned_a_person()

    def _has_warned_a_person(self) -> bool:
        return any(to.is_person and id in self.accepted for id, to in self.warned.items())

    def wait_for_quota(self, notice: Notice, until: float, now: float) -> None:
        """The bound is ours, so it costs nobody their only warning: the reclaim waits too."""
        notice.not_before, notice.over_quota_at = until, now
        if notice.event == "warning" and notice.to.counts and not self._has_warned_a_person():
            notice.binding, self.deferred_to = True, max(self.deferred_to, now)

    def withdraw(
        self, facts: Facts, recipients: Sequence[tuple[Recipient, bool]], worked: bool, now: float
    ) -> list[Notice]:
        """Queues a withdrawal for each recipient. Where the flag beside one is True, only if a warning reached them."""
        if worked:
            self.false_alarms += any(not to.hears_every_turn and id in self.accepted for id, to in self.warned.items())
            self.withdrawn_at = now
        self.close(now)
        self.notices = [notice for notice in self.notices if notice.event != "withdrawal"]
        return self.add(
            [Notice("withdrawal", to, facts, now, if_warned=if_warned) for to, if_warned in recipients], now
        )

    def close(self, now: float) -> None:
        """No warning stands any more."""
        self.notices = [notice for notice in self.notices if notice.event != "warning"]
        self.warning, self.earned, self.accepted, self.if_reclaimed = None, None, set(), ""
        self.deferred_to = self.held_to = self.due_at = 0
        self.touched, self.addressed = now, False

    def add(self, notices: list[Notice], now: float) -> list[Notice]:
        """Returns those for which there is no room: the oldest, but warnings and reclaims last."""
        everything = self.notices + notices
        excess = sorted(everything, key=lambda each: each.event in ("warning", "reclaim"))[:-MAX_NOTICES]
        self.notices, self.touched = [each for each in everything if each not in excess], now
        return excess

    def has_told(self, once: str) -> bool:
        return once in self.told

    def add_for(
        self, recipients: Iterable[Recipient], event: NoticeKind, facts: Facts, at: float, once: str
    ) -> list[Notice]:
        """With `once`, a repeat adds nothing. Should this entry have been lost, the notices still get the same ids."""
        if self.has_told(once):
            return []
        seed = uuid.uuid5(uuid.NAMESPACE_OID, once) if once else uuid.uuid4()
        self.told = (*self.told, once)[-3:] if once else self.told
        return self.add([Notice(event, to, facts, at, uuid.uuid5(seed, to.id).hex) for to in recipients], at)

    def promised(self, required: bool, now: float) -> float | None:
        if required and self.earned is None:
            return None
        # Someone whose warning we have put off believes that there is none, so the reclaim waits while their receiver
        # is down.
        if self.warning and self.deferred_to <= now < self.deferred_to + GIVE_UP_AFTER and self.owed():
            return max(self.held_to, _a_period_after(now, self.warning.period))
        return max(self.held_to, (self.earned or 0) * required) or None

    def owed(self) -> list[Notice]:
        """The waiting warnings that a reclaim may have to wait for."""
        binding = (each for each in self.notices if each.binding and not each.refused and not each.to.hears_every_turn)
        return [each for each in binding if each.to.counts and not (each.over_quota_at and self._has_warned_a_person())]

    def deadline_in(self, notice: Notice, now: float) -> float:
        """The deadline that this warning must name if it is sent now."""
        if notice.binding:
            return max(notice.facts.deadline, _a_period_after(now, notice.facts.period))
        return max(notice.facts.deadline, self.held_to)

    def is_true(self, notice: Notice, now: float) -> bool:
        if notice.event == "warning":
            timeless = notice.binding or notice.facts.if_needed or not notice.facts.deadline
            return timeless or now < self.deadline_in(notice, now)
        since = max(notice.at, notice.over_quota_at) if notice.event == "reclaim" else notice.at
        return now - since < GIVE_UP_AFTER and (not notice.if_warned or notice.to.id in self.warned)

    def accept(self, notice: Notice, named: float, now: float) -> None:
        """Records that a receiver has accepted the notice, which may have been replaced while it was under way."""
        current = self.discard(notice)
        if notice.event in ("withdrawal", "reclaim"):
            self.warned.pop(notice.to.id, None)
        elif notice.event == "warning":
            self.note_warned(notice)
            if current:
                self.accepted.add(notice.to.id)
            if current and not notice.to.instead_of and (notice.binding or self.earned is None):
                earned = max(self.earned or 0, named, now + notice.facts.period)
                self.earned = earned if notice.to.counts else self.earned
                self.held_to = max(self.held_to, earned * notice.binding)

    def note_warned(self, notice: Notice) -> None:
        """Whoever has, or may have, got a warning hears how it ends."""
        self.warned = dict([*self.warned.items(), (notice.to.id, notice.to)][-MAX_RECIPIENTS:])
        self.threads = {id: self.threads.get(id, "") for id in self.warned} | {notice.to.id: notice.id}

    def discard(self, notice: Notice) -> bool:
        waiting = notice in self.notices
        self.notices = [each for each in self.notices if each is not notice]
        return waiting

    def next_notices(self, now: float) -> Iterator[Notice]:
        """Each recipient's oldest notice, if its time has come. One that waits for the bound holds up no other."""
        in_line = [notice for notice in self.notices if not notice.over_quota_at or notice.not_before <= now]
        first = {notice.to.id: notice for notice in reversed(in_line)}
        return (notice for notice in reversed(first.values()) if notice.not_before <= now)

    def is_over(self, now: float) -> bool:
        kept_for = _RESTORABLE_FOR if self.contacts else FLAP_WINDOW
        return not self.warning and not self.notices and now - self.touched > kept_for


def _a_period_after(sent: float, period: float) -> float:
    """The deadline one notice period after `sent`, plus the time that the receiver may take to accept the notice."""
    step = MINUTE if period >= PRECISE_BELOW else 1
    return math.ceil((sent + min(TIMEOUT, period) + period) / step) * step


def receiver_id(receiver: Receiver) -> str:
    return " ".join(filter(None, (receiver.format, receiver.url_key, receiver.token_key)))


def recipients_of(
    event: NoticeKind, namespace: str, told: Audience, policy: Policy, observed: bool = False
) -> list[Recipient]:
    """Who gets this notice. In observe mode (`observed`) only the rehearsal address does, if there is one."""
    found: list[Recipient] = []
    extra = told.guessed if told.guessed != told.addresses else ()
    for receiver in receivers_for(event, namespace, policy):
        name, personal = receiver_id(receiver), receiver.format in PERSONAL
        if personal and policy.contacts.rehearsal:
            instead_of = ", ".join(told.addresses) or "nobody, as no contact was found"
            found.append(Recipient(name, policy.contacts.rehearsal, told.source, instead_of))
        elif not observed:
            people = [Recipient(name, to, told.source, extra=to in extra) for to in told.addresses]
            found += people if personal else [Recipient(name)]
    return list(dict.fromkeys(found))


def receiver_of(notice: Notice, policy: Policy) -> Receiver | None:
    """The receiver through which to send the notice; None if the policy would no longer send it."""
    to, contacts = notice.to, policy.contacts
    if to.address and (
        not is_allowed(to.address, contacts) or contacts.rehearsal != (to.address if to.instead_of else None)
    ):
        return None
    matching = receivers_for(notice.event, notice.facts.namespace, policy)
    return next((receiver for receiver in matching if receiver_id(receiver) == to.receiver), None)
