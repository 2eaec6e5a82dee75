"""From the policy's receivers and a workload's contacts to the recipients of one notice."""

from bailiff.policy.model import NoticeKind, Policy, Receiver
from bailiff.policy.people import PERSONAL, is_allowed
from reaper.people.contacts import Told, receivers_for
from reaper.people.outbox import Letter, Recipient


def receiver_id(receiver: Receiver) -> str:
    return " ".join(filter(None, (receiver.format, receiver.url_key, receiver.token_key)))


def recipients_of(
    event: NoticeKind, namespace: str, told: Told, policy: Policy, observed: bool = False
) -> list[Recipient]:
    """Who gets this notice. In observe mode (`observed`) only the rehearsal address does, if there is one."""
    found: list[Recipient] = []
    for receiver in receivers_for(event, namespace, policy):
        name, personal = receiver_id(receiver), receiver.format in PERSONAL
        if personal and policy.contacts.rehearsal:
            instead_of = ", ".join(told.addresses) or "nobody, as no contact was found"
            found.append(Recipient(name, policy.contacts.rehearsal, told.source, instead_of))
        elif not observed:
            found += [Recipient(name, to, told.source) for to in told.addresses] if personal else [Recipient(name)]
    return list(dict.fromkeys(found))


def receiver_of(letter: Letter, policy: Policy) -> Receiver | None:
    """The receiver through which to send the letter; None if the policy would no longer send it."""
    to, contacts = letter.to, policy.contacts
    if to.address and (
        not is_allowed(to.address, contacts) or contacts.rehearsal != (to.address if to.instead_of else None)
    ):
        return None
    matching = receivers_for(letter.event, letter.facts.namespace, policy)
    return next((receiver for receiver in matching if receiver_id(receiver) == to.receiver), None)
