"""One node's devices, judged by one set of thresholds."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from bailiff.policy.model import Telemetry, Thresholds
from reaper.judge import parts
from reaper.judge.attribution import NodeEvidence
from reaper.judge.clock import freshness
from reaper.judge.devices import Device, judge
from reaper.model.readings import Reading
from reaper.model.reasons import Reason

_TELLING = (Reason.IDLE, Reason.BUSY, Reason.CONTRADICTION)
_SETTLED = parts.Tally()


class Standard(NamedTuple):
    """What readings are judged by."""

    settings: Telemetry
    allows_probes: bool


@lru_cache(maxsize=64)
def _with_engine_to_match(own: Thresholds, usual: Thresholds) -> Thresholds:
    """Utilisation and engine activity show the same kernels, so raising only the first would change nothing."""
    if own.utilization <= usual.utilization or own.engine_activity != usual.engine_activity:
        return own
    # Utilisation is rounded to whole percents.
    return replace(own, engine_activity=max(own.engine_activity, (own.utilization + 0.5) / 100))


def standard_for(own: Thresholds | None, settings: Telemetry) -> Standard:
    if own is None:
        return Standard(settings, allows_probes=False)
    usual = settings.thresholds
    return Standard(
        replace(settings, thresholds=_with_engine_to_match(own, usual)), own.utilization > usual.utilization
    )


class NodeRecord:
    def __init__(self) -> None:
        self.evidence = NodeEvidence((), frozenset())
        self._devices: dict[str, Device] = {}
        self._mig_cards: dict[str, Device] = {}
        self._tallies: dict[str, parts.Tally] = {}  # by card
        self._has_parts = False

    def fork(self) -> "NodeRecord":
        """For other thresholds. The history carries over, but nothing is idle until it has been judged by them."""

        def unjudged(device: Device) -> Device:
            if device.reason is not Reason.IDLE:
                return device
            return replace(device, reason=Reason.NO_TELEMETRY, detail="it has not yet been judged by these thresholds")

        fork = NodeRecord()
        fork.evidence = self.evidence._replace(devices=[unjudged(device) for device in self.evidence.devices])
        fork._devices = {key: unjudged(device) for key, device in self._devices.items()}
        fork._mig_cards, fork._tallies, fork._has_parts = dict(self._mig_cards), self._tallies, self._has_parts
        return fork

    def take(self, readings: Sequence[Reading], standard: Standard, forget_after: float) -> None:
        devices, (settings, allows_probes) = self._devices, standard
        for reading in readings:
            devices[reading.device] = judge(devices.get(reading.device), reading, settings, forget_after, allows_probes)
            if reading.device != reading.card:
                self._has_parts = True
        if self._has_parts:
            for card in parts.whole_cards(readings):
                self._mig_cards[card.device] = judge(self._mig_cards.get(card.device), card, settings, forget_after)

    def conclude(
        self, listed: Sequence[Reading] | None, fault: str, settings: Telemetry, forget_after: float, now: float
    ) -> None:
        """Renews `evidence`. `listed` is what a source that lists every device has just listed."""
        devices, slack = self._devices, freshness(settings)
        cards_before, shares_before = now - forget_after, now - settings.max_gap
        for known in (devices, self._mig_cards) if self._has_parts else (devices,):
            for device in [*known.values()]:
                reading = device.reading
                if reading.at < (cards_before if reading.card else shares_before):
                    del known[reading.device]
        if listed is None:
            oldest = now - min(settings.max_gap, slack)
            current = frozenset([key for key, device in devices.items() if device.reading.at >= oldest])
        else:
            oldest = now - settings.max_gap  # a sample can bring its own, old, timestamp
            current = frozenset([reading.device for reading in listed if reading.at >= oldest])
        self.evidence = NodeEvidence(list(devices.values()), current, fault)
        if self._has_parts:
            self._check_parts(slack, now - forget_after, now)

    def _check_parts(self, slack: float, forgotten_before: float, now: float) -> None:
        devices, tallies = dict(self._devices), {}
        witnesses: dict[str, tuple[Device, ...]] = {}
        for split in parts.splits(self._devices.values(), self._mig_cards.values(), now - slack):
            card, name = split.card, split.card.reading.device
            if max(card.idle_at, card.disturbed_at) < forgotten_before:
                continue  # a card that never tells anything leaves its parts to their own metrics
            tally = tallies[name] = parts.next_tally(self._tallies.get(name, _SETTLED), split, slack, now)
            explained = Reason.BUSY in [part.reason for part in split.explainers]
            # MIG instances come in the same rows as their card, so they have their own doubts already.
            readable = name in self._mig_cards or (name in self.evidence.current and card.reason in _TELLING)
            for part in split.parts:
                key = part.reading.device
                witnesses[key] = witnesses.get(key, ()) + (() if explained else (card,))
                devices[key] = parts.checked(devices[key], card, tally, slack, now)
                if not readable and not explained:
                    devices[key] = parts.unchecked(devices[key], now)
        self._tallies = tallies
        self.evidence = self.evidence._replace(devices=list(devices.values()), witnesses=witnesses)
