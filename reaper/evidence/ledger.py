"""All the evidence that one reaper has: devices by node, and a clock for each holder."""

from collections.abc import Collection, Iterable

from bailiff.policy.model import Policy, Thresholds
from bailiff.times import DAY, NEVER
from reaper.evidence.attribution import NodeEvidence, look_at
from reaper.evidence.clock import Clock, freshness, tick
from reaper.evidence.devices import Device, judge
from reaper.holders import Holder
from reaper.telemetry.readings import Reading, Snapshot

_NOTHING = NodeEvidence((), frozenset())


class Ledger:
    def __init__(self) -> None:
        self.clocks: dict[str, Clock] = {}  # by pod UID
        self.nodes: dict[str, NodeEvidence] = {}
        self._devices: dict[str, dict[str, Device]] = {}

    def record(self, snapshot: Snapshot, nodes: Collection[str], policy: Policy, now: float) -> None:
        """Takes in what a source said when asked about `nodes`."""
        settings, forget_after = policy.telemetry, _forget_after(policy)
        listed = set()
        for reading in snapshot.readings:
            devices = self._devices.setdefault(reading.node, {})
            devices[reading.device] = judge(devices.get(reading.device), reading, settings, forget_after)
            listed.add((reading.node, reading.device))
        oldest = now - min(settings.max_gap, freshness(settings))
        for node in nodes:
            devices = self._devices.get(node, {})
            for key, device in list(devices.items()):
                if now - device.reading.at > (forget_after if device.reading.card else settings.max_gap):
                    del devices[key]
            if snapshot.exhaustive:
                current = frozenset(key for key in devices if (node, key) in listed)
            else:
                current = frozenset(key for key, device in devices.items() if device.reading.at >= oldest)
            self.nodes[node] = NodeEvidence(
                list(devices.values()), current, snapshot.fault or snapshot.faults.get(node, "")
            )

    def advance(
        self, holder: Holder, grace: float, policy: Policy, now: float, thresholds: Thresholds | None = None
    ) -> None:
        old = self.clocks.get(holder.uid)
        sight = look_at(holder, self.nodes.get(holder.pod.spec.node_name, _NOTHING), old.own if old else frozenset())
        self.clocks[holder.uid] = tick(old, holder, sight, grace, policy.telemetry, _forget_after(policy), now)

    def readings_of(self, holder: Holder) -> list[Reading]:
        """The newest of its own devices or, where those are not known, of its node's."""
        own = self.clocks[holder.uid].own
        devices = self.nodes.get(holder.pod.spec.node_name, _NOTHING).devices
        return [device.reading for device in devices if not own or holder.mislabelled or device.reading.device in own]

    def restart(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if uid in self.clocks:
                self.clocks[uid].idle_since = None

    def keep_only(self, uids: Collection[str], nodes: Collection[str]) -> None:
        self.clocks = {uid: clock for uid, clock in self.clocks.items() if uid in uids}
        self.nodes = {node: evidence for node, evidence in self.nodes.items() if node in nodes}
        self._devices = {node: devices for node, devices in self._devices.items() if node in nodes}


def _forget_after(policy: Policy) -> float:
    return 30 * DAY if policy.idle.max_timeout == NEVER else policy.idle.max_timeout
