"""Who is told about a workload. Users write most of what this reads, so every address is checked."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bailiff import names
from bailiff.kube.objects import Object
from bailiff.policy.model import Contacts, NoticeKind, Policy, Receiver, any_glob
from bailiff.policy.people import PERSONAL, is_allowed
from bailiff.text import quoted
from reaper.model.chains import Chain, submitter_of, workload_of

MAX_CONTACTS = 10  # of one workload
OWNER, FALLBACK = "its owner", "contacts.fallback"  # two of the sources

_KUBEFLOW_OWNER = "owner"


class Audience(NamedTuple):
    addresses: tuple[str, ...] = ()
    source: str = ""  # where they come from, in words
    dropped: tuple[str, ...] = ()  # entries that are not an address in contacts.domains


def who_is_told(chain: Chain, namespace: Object | None, contacts: Contacts) -> Audience:
    """The contacts from the first source that gives an allowed address. `chain` starts at the pod, if that is known."""
    dropped: list[str] = []
    for source, written in _sources(chain, namespace):
        entries = [entry.strip() for entry in written.split(",", 4 * MAX_CONTACTS) if entry.strip()]
        completed = [f"{e}@{contacts.domains[0]}" if contacts.domains and "@" not in e else e for e in entries]
        allowed = [address for address in completed if is_allowed(address, contacts)]
        dropped += [entry for entry, address in zip(entries, completed, strict=True) if address not in allowed]
        if allowed:
            return Audience(_distinct(allowed), source, _distinct(dropped))
    return Audience(contacts.fallback, FALLBACK if contacts.fallback else "", _distinct(dropped))


def who_is_told_of_all(chains: Iterable[Chain], namespace: Object | None, contacts: Contacts) -> Audience:
    """The contacts of a whole workload, whose pods may name different people."""
    each = [who_is_told(chain, namespace, contacts) for chain in chains]
    own = [told for told in each if told.source not in ("", FALLBACK)] or each
    addresses = _distinct(address for told in own for address in told.addresses)
    return Audience(addresses, own[0].source, _distinct(entry for told in each for entry in told.dropped))


def receivers_for(event: NoticeKind, namespace: str, policy: Policy) -> list[Receiver]:
    """An empty namespace stands for the whole cluster, which only a receiver of every namespace may hear of."""
    return [r for r in policy.notify if event in r.events and any_glob(r.namespaces, namespace)]


def in_words(told: Audience, namespace: str, policy: Policy) -> str:
    """What `explain` says about who would get a warning."""
    formats = dict.fromkeys(receiver.format for receiver in receivers_for("warning", namespace, policy))
    personal, shared = [f for f in formats if f in PERSONAL], [f for f in formats if f not in PERSONAL]
    if not personal:
        parts = ["Nobody is told in person: no email or slack-dm receiver takes this namespace's warnings."]
    elif told.addresses:
        parts = [f"A warning goes to {', '.join(told.addresses)} ({told.source}), by {' and '.join(personal)}."]
    else:
        parts = [f"Nobody is told in person: put an address in the annotation {names.NOTIFY}."]
    if personal and told.dropped:
        parts.append(dropped_in_words(told, policy.contacts))
    if personal and policy.contacts.rehearsal:
        parts.append(f"For now this is a rehearsal, and {policy.contacts.rehearsal} gets it instead.")
    return " ".join(parts + [f"A shared receiver is told ({', '.join(shared)})."] * bool(shared))


def dropped_in_words(told: Audience, contacts: Contacts) -> str:
    entries = ", ".join(map(quoted, told.dropped))
    return f"No notice goes to {entries}: only addresses at {', '.join(contacts.domains)} are allowed."


def _sources(chain: Chain, namespace: Object | None) -> Iterator[tuple[str, str]]:
    for link in (workload_of(chain), *reversed(chain)) if chain else ():
        yield f"the annotation {names.NOTIFY} on {link.name}", link.item.metadata.annotations.get(names.NOTIFY, "")
    yield OWNER, _without_issuer(submitter_of(chain))
    annotations = namespace.metadata.annotations if namespace else {}
    for key in (names.NOTIFY, _KUBEFLOW_OWNER):
        yield f"the annotation {key} on its namespace", annotations.get(key, "")


def _without_issuer(user: str) -> str:
    """The API server puts a prefix such as `oidc:` or `https://issuer#` before the name."""
    return re.split("[:#]", user)[-1].replace(",", ";")  # one name, never a list


def _distinct(entries: Iterable[str]) -> tuple[str, ...]:
    return tuple({entry.lower(): entry for entry in entries}.values())[:MAX_CONTACTS]
