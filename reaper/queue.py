"""Which of the workloads past their deadline go to the gate in this sweep."""

import time
from collections.abc import Callable

from bailiff.policy.model import Policy
from reaper import contention
from reaper.gate import Gate
from reaper.inventory import Inventory
from reaper.owners.methods import Obstacle
from reaper.plan import Step, Verdict
from reaper.reasons import Reason
from reaper.workloads import Workload

_ATTEMPTS_PER_SWEEP = 10  # each one reads a whole namespace
_RETRY_SWEEPS = 4
_NOT_CONTENDED = Obstacle(Reason.NOT_CONTENDED, "no waiting pod needs these GPUs")


class ReclaimQueue:
    def __init__(self, gate: Gate, inventory: Inventory) -> None:
        self._gate, self._inventory = gate, inventory
        self._sweep = 0
        self._tried: dict[str, int] = {}  # by workload UID: in which sweep
        self._held: dict[str, Obstacle] = {}

    async def work(
        self,
        workloads: list[Workload],
        verdicts: dict[str, Verdict],
        judge: Callable[[Workload, float], Verdict],
        policy: Policy,
    ) -> None:
        """Puts what became of each into `verdicts`."""
        self._sweep += 1
        warned = {uid for uid, verdict in verdicts.items() if _is_warned(verdict)}
        self._tried = {uid: sweep for uid, sweep in self._tried.items() if uid in warned}
        self._held = {uid: obstacle for uid, obstacle in self._held.items() if uid in warned}
        due = [w for w in workloads if verdicts[w.uid].step is Step.RECLAIM and not w.terminating and self._may_try(w)]
        due.sort(key=lambda workload: (not workload.enforced, verdicts[workload.uid].idle_since or 0))
        unneeded = self._unneeded(due, workloads, verdicts, policy)
        self._held |= dict.fromkeys(unneeded, _NOT_CONTENDED)
        # Those tried longest ago go first, so that some that never get through cannot keep the rest waiting.
        due.sort(key=lambda workload: (not workload.enforced, self._tried.get(workload.uid, 0)))
        for workload in [workload for workload in due if workload.uid not in unneeded][:_ATTEMPTS_PER_SWEEP]:
            self._tried[workload.uid] = self._sweep
            if obstacle := await self._gate.attempt(workload, policy, judge):
                self._held[workload.uid] = obstacle
            else:
                verdicts[workload.uid] = judge(workload, time.time())
        for uid, obstacle in self._held.items():
            if _is_warned(verdicts[uid]):
                verdicts[uid] = verdicts[uid]._replace(reason=obstacle.reason, detail=obstacle.detail)

    def _may_try(self, workload: Workload) -> bool:
        obstacle = self._held.get(workload.uid)
        if obstacle in (None, _NOT_CONTENDED):
            return True
        if obstacle and obstacle.reason is Reason.WOULD_RECLAIM:
            return False  # saying it once is enough, and enforcing starts with a new warning
        return self._sweep - self._tried[workload.uid] >= _RETRY_SWEEPS

    def _unneeded(
        self, due: list[Workload], workloads: list[Workload], verdicts: dict[str, Verdict], policy: Policy
    ) -> set[str]:
        candidates = [workload for workload in due if workload.only_if_contended]
        unneeded = {workload.uid for workload in candidates}
        if candidates and (waiting := list(filter(contention.is_waiting, self._inventory.pods.items.values()))):
            leaving = {workload.uid for workload in due if workload.enforced and not workload.only_if_contended}
            leaving |= {uid for uid, verdict in verdicts.items() if verdict.reason is Reason.RECLAIMED}
            # In observe mode nothing goes, and without this each sweep would name one more workload for the same pod.
            leaving |= {uid for uid, obstacle in self._held.items() if obstacle.reason is Reason.WOULD_RECLAIM}
            unneeded -= contention.needed(
                waiting, candidates, workloads, leaving, self._inventory.nodes, policy.requests
            )
        return unneeded


def _is_warned(verdict: Verdict) -> bool:
    return verdict.reason in (Reason.WARNED, Reason.WOULD_WARN) and verdict.step is not Step.WARN
