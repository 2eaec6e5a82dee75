"""A workload's GPUs spin at full utilisation and get nothing done."""

from collections.abc import Iterator

from reaper.account.findings.finding import Detection, SweepResult
from reaper.model.readings import Signal


class SuspectedHang:
    def __init__(self) -> None:
        self._since: dict[str, float] = {}  # by workload UID

    def find(self, sweep: SweepResult) -> Iterator[Detection]:
        before, self._since = self._since, {}
        hung = {uid for uid, clock in sweep.evidence.clocks.items() if clock.hung}
        for workload in sweep.workloads if hung else ():
            holders = [member.holder for member in workload.members if member.holder.uid in hung]
            spinning = [d.reading.values for holder in holders for d in sweep.devices_of(holder) if d.hung_since]
            if not spinning:
                continue
            since = self._since[workload.uid] = before.get(workload.uid, sweep.now)
            if sweep.now - since >= sweep.policy.findings.after:
                utilization, watts = (spinning[0].get(signal, 0) for signal in (Signal.UTILIZATION, Signal.POWER))
                message = (
                    f"A GPU has shown {utilization:.0f}% utilisation at {watts:.0f} W, but hardly any work, for "
                    f"{sweep.long_enough}: look for a rank that has died, and restart the job if it hangs."
                )
                yield Detection(workload, since, workload.cards, message)
