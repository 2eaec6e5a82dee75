"""Checks the parts of a card against the whole: work that no part explains could be that of any of them.

A part is a MIG instance or a container's share. Its own metrics can stick at 0 while it works.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reaper.judge.devices import LONG_AGO, Device, activity
from reaper.model.readings import Reading, Signal
from reaper.model.reasons import Reason

_WIDE_GAP = 0.5  # in activity, between a card and its parts together: more than different sampling accounts for
_OF_THE_CARD = (Signal.POWER, Signal.ENERGY, Signal.PCIE_TX)


class Split(NamedTuple):
    """A card, and the parts that are or may be on it."""

    card: Device
    parts: Sequence[Device]
    explainers: Sequence[Device]  # the parts whose work can account for the card's


class Tally(NamedTuple):
    """How a card's work tallies with its parts'. They are sampled at different moments, so a difference must last."""

    open_since: float | None = None  # work that a part may yet own up to
    outweighed_since: float | None = None  # the card has been far busier than its parts
    unexplained_at: float = LONG_AGO
    suspects: frozenset[str] = frozenset()  # the parts that a neighbour's later work does not clear


def whole_cards(readings: Iterable[Reading]) -> list[Reading]:
    """Under MIG no row describes the card, but each instance repeats its power and energy."""
    cards: dict[tuple[str, float], Reading] = {}
    for reading in readings:
        values = reading.values
        if Signal.POWER not in values or not reading.is_mig:
            continue
        if (card := cards.get((reading.card, reading.at))) is None:
            shared = {signal: values[signal] for signal in _OF_THE_CARD if signal in values} | {Signal.ENGINE: 0}
            card = cards[reading.card, reading.at] = Reading(
                reading.node, reading.card, reading.at, shared, reading.card
            )
        if (engine := values.get(Signal.ENGINE) or values.get(Signal.SM, 0)) > card.values[Signal.ENGINE]:
            card.values[Signal.ENGINE] = engine
    return list(cards.values())


def splits(devices: Collection[Device], mig_cards: Iterable[Device], recently: float) -> Iterator[Split]:
    for card in mig_cards:
        instances = [device for device in devices if device.reading.card == card.reading.card]
        yield Split(card, instances, instances)
    if not (shares := [device for device in devices if not device.reading.card]):
        return
    cards = [device for device in devices if device.reading.card]
    by_place: dict[str, list[Device]] = {place: [] for card in cards for place in card.reading.places}
    unplaced: list[Device] = []
    for share in shares:
        found = [by_place[place] for place in share.reading.places if place in by_place]
        for sharers in found or [unplaced]:
            sharers.append(share)
    # A share that does not say where it is may be on any card, but cannot account for all of them.
    enough = unplaced and sum(s.busy_at >= recently for s in shares) >= sum(c.exerted_at >= recently for c in cards)
    for card in cards:
        placed = [share for place in card.reading.places for share in by_place[place]]
        if parts := placed + unplaced:
            yield Split(card, parts, parts if enough else placed)


def next_tally(old: Tally, split: Split, slack: float, now: float) -> Tally:
    """`slack` is how far apart a card and a part can report the same work."""
    card, parts, explainers = split
    worked_at = card.exerted_at
    if worked_at < now - slack and old.open_since is None:
        return Tally(unexplained_at=old.unexplained_at) if old.suspects or old.outweighed_since else old
    explained_at = max((part.busy_at for part in explainers), default=LONG_AGO)
    open_since, outweighed_since, unexplained_at, suspects = old
    if worked_at > max(explained_at + slack, unexplained_at):
        open_since = open_since or worked_at
    elif open_since and explained_at + slack >= open_since:
        open_since = None
    load = activity(card.reading)
    outweighed = load > _WIDE_GAP and load - sum(activity(part.reading) for part in explainers) > _WIDE_GAP
    outweighed_since = (outweighed_since or now) if outweighed else None

    began = min(open_since or now, outweighed_since or now)
    if now - began > slack or (open_since and open_since - unexplained_at <= slack):
        open_since, unexplained_at = None, worked_at
        gone_quiet = [part for part in parts if began - 2 * slack <= part.busy_at < now - slack]
        suspects = suspects or frozenset(part.reading.device for part in gone_quiet or parts)
    elif suspects and not suspects <= {part.reading.device for part in parts if part.busy_at <= unexplained_at}:
        suspects = frozenset()  # one of them has owned up to the work, or has left
    return Tally(open_since, outweighed_since, unexplained_at, suspects)


def checked(part: Device, card: Device, tally: Tally, slack: float, now: float) -> Device:
    """The part, with what its card has to say against it."""
    if part.reason is Reason.BUSY:
        return part
    # Work that the card shows just after the part's own was most likely the part's.
    disturbed_at = max(tally.unexplained_at, min(card.exerted_at, part.busy_at + slack))
    if suspected := part.reading.device in tally.suspects:
        disturbed_at = card.exerted_at
    if disturbed_at > part.disturbed_at:
        part = replace(part, disturbed_at=disturbed_at)
    if part.reason is not Reason.IDLE:
        return part
    if suspected or tally.unexplained_at >= now - slack:
        detail = "it reads 0 while its card shows work that nothing on it explains"
        return replace(part, reason=Reason.CONTRADICTION, detail=detail, working_watts=card.working_watts)
    if tally.open_since or tally.outweighed_since:
        detail = "its card shows work, and whose that is cannot be told yet"
        return replace(part, reason=Reason.SHARED_DEVICE, detail=detail, doubted_at=now)
    return part


def unchecked(part: Device, now: float) -> Device:
    """The part, while its card cannot be read."""
    if part.reason is not Reason.IDLE:
        return part
    return replace(part, reason=Reason.NO_TELEMETRY, detail="its card has no usable readings", doubted_at=now)
