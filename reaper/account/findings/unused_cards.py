"""Some of a working pod's cards do nothing."""

from collections.abc import Iterator

from bailiff.text import counted
from reaper.account.findings.finding import Detection, SweepResult
from reaper.judge.devices import LONG_AGO
from reaper.model.holders import Holder
from reaper.model.reasons import Reason


class UnusedCards:
    def __init__(self) -> None:
        self._idle_since: dict[str, dict[str, float]] = {}  # by pod UID and device

    def find(self, sweep: SweepResult) -> Iterator[Detection]:
        before, self._idle_since = self._idle_since, {}
        for workload in sweep.workloads:
            wasteful: list[tuple[Holder, list[float]]] = []
            for member in workload.members:
                holder = member.holder
                if holder.demand.devices > 1 and (unused := self._follow(holder, before.get(holder.uid, {}), sweep)):
                    wasteful.append((holder, unused))
            if wasteful:
                cards = {h.uid: h.demand.cards * len(unused) / h.demand.devices for h, unused in wasteful}
                holder, unused = min(wasteful, key=lambda pair: len(pair[1]))
                held, used = holder.demand.devices, holder.demand.devices - len(unused)
                who = "It" if len(workload.members) == 1 else f"Pod {holder.pod.metadata.name}"
                message = (
                    f"{who} uses {used} of {held} cards: request {used}. The rest did no work for {sweep.long_enough}."
                )
                if wasteful[1:]:
                    message += f" Cards are unused in {counted(len(wasteful) - 1, 'more pod')} too."
                yield Detection(workload, max(unused), sum(cards.values()), message, cards)

    def _follow(self, holder: Holder, before: dict[str, float], sweep: SweepResult) -> list[float]:
        """For each card that has been idle for `findings.after`, the time since which it has been."""
        if sweep.evidence.clocks[holder.uid].busy_at < sweep.working_since:
            return []
        since, unused = {}, []
        for device in sweep.devices_of(holder):
            if device.reason is Reason.IDLE:
                began = before.get(device.reading.device, LONG_AGO)
                began = began if began > max(device.disturbed_at, device.doubted_at) else sweep.now
                since[device.reading.device] = began
                if device.idle_at - began >= sweep.policy.findings.after:
                    unused.append(began)
        if since:
            self._idle_since[holder.uid] = since
        return unused if len(unused) < holder.demand.devices else []
