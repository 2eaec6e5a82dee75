"""Which of the workloads past their deadline go to the gate in this sweep."""

import time
from collections import Counter

from bailiff.policy.model import Policy
from bailiff.service import contained
from reaper.act.gate import Decide, Gate
from reaper.act.planner import Planner
from reaper.decide.budgets import in_turns, share_obstacle, spent_by_namespace
from reaper.decide.events import GateAnswer, Held, Stale
from reaper.decide.placement import is_waiting, needed_on
from reaper.decide.state import Step, Verdict
from reaper.model.reasons import FAULT, Obstacle, Reason
from reaper.model.workloads import Workload
from reaper.observe.inventory import Inventory

_ATTEMPTS_PER_SWEEP = 10  # each one reads a whole namespace
_RETRY_SWEEPS = 4
_REST_AFTER_SLOW = 4  # times as long as the slow attempt took, so that its namespace has a fifth of the gate's time
_COST_NOTHING = (Reason.NOT_CONTENDED, Reason.RECLAIM_BUDGET)  # to find out about
_NOT_CONTENDED = Held(Obstacle(Reason.NOT_CONTENDED, "no waiting pod needs these GPUs"))


class ReclaimQueue:
    def __init__(self, gate: Gate, inventory: Inventory, planner: Planner | None = None) -> None:
        self._gate, self._inventory, self._states = gate, inventory, gate.reporter.lifecycles
        self._planner = planner or Planner(inventory)
        self._sweep = 0
        self._tried: dict[str, int] = {}  # by workload UID: in which sweep
        self._resting: dict[str, float] = {}  # by namespace: until when, on the monotonic clock

    async def work(
        self, workloads: list[Workload], verdicts: dict[str, Verdict], judge: Decide, policy: Policy
    ) -> None:
        """Puts what became of each into `verdicts`."""
        self._sweep += 1
        self._tried = {uid: sweep for uid, sweep in self._tried.items() if uid in verdicts}
        self._resting = {namespace: until for namespace, until in self._resting.items() if until > time.monotonic()}
        due = [w for w in workloads if verdicts[w.uid].step in (Step.RECLAIM, Step.CHECK) and self._may_try(w)]
        renewed = [w for w in workloads if self._states[w.uid].renewed]
        unneeded = await self._unneeded(due, renewed, workloads, verdicts, policy)
        for workload in due:
            if workload.uid in unneeded:
                verdicts[workload.uid] = self._states.apply(workload, _NOT_CONTENDED, time.time())
        due = [workload for workload in due if workload.uid not in unneeded]
        # Those tried longest ago go first, so that some that never get through cannot keep the rest waiting.
        due.sort(key=lambda w: (not w.enforced, self._tried.get(w.uid, 0), verdicts[w.uid].idle_since))
        if due:
            await self._take_turns(due, renewed, workloads, verdicts, judge, policy)

    async def _take_turns(
        self,
        due: list[Workload],
        renewed: list[Workload],
        workloads: list[Workload],
        verdicts: dict[str, Verdict],
        judge: Decide,
        policy: Policy,
    ) -> None:
        most, store = policy.safety.max_reclaims_per_hour, self._gate.store
        wanting = {w.meta.namespace for w in due + renewed if w.enforced and self._wants_only_budget(w)}
        idle = {w.meta.namespace for w in workloads if w.enforced and verdicts[w.uid].deadline} | wanting
        promised = Counter(workload.meta.namespace for workload in renewed if workload.enforced)
        spent, attempts = spent_by_namespace(store.state.reclaims, time.time()), 0
        give_up = time.monotonic() + _time_for_attempts(policy)
        for workload in in_turns(due, spent):
            uid, namespace = workload.uid, workload.meta.namespace
            if workload.enforced and (obstacle := share_obstacle(namespace, spent, most, wanting, idle)):
                verdicts[uid] = self._states.apply(workload, Held(obstacle), time.time())
                continue
            # Nobody is warned again for a reclaim that the budget would hold back again.
            warns_again = workload.enforced and verdicts[uid].step is Step.CHECK
            if warns_again and share_obstacle(namespace, spent + promised, most, wanting, idle):
                continue
            if attempts < _ATTEMPTS_PER_SWEEP and time.monotonic() < give_up and namespace not in self._resting:
                attempts, self._tried[uid] = attempts + 1, self._sweep
                verdicts[uid] = await self._try(workload, judge, policy)
                promised[namespace] += warns_again and verdicts[uid].step is Step.WARN
                spent = spent_by_namespace(store.state.reclaims, time.time())

    async def _try(self, workload: Workload, judge: Decide, policy: Policy) -> Verdict:
        started = time.monotonic()
        answer: GateAnswer = Held(FAULT)
        with contained("reclaim not made", **workload.identity.for_log):
            answer = await self._gate.reclaim(workload, policy, judge)
        # A namespace that is slow to read could otherwise use up every sweep's time before the others' turn.
        if (took := time.monotonic() - started) > _time_for_attempts(policy) / 2:
            self._resting[workload.meta.namespace] = time.monotonic() + _REST_AFTER_SLOW * took
        verdict = self._states.apply(workload, answer, time.time())
        await self._gate.reporter.tell_changes(self._gate.store, policy)
        return judge(workload, time.time()) if isinstance(answer, Stale) else verdict  # the gate may have seen work

    def _wants_only_budget(self, workload: Workload) -> bool:
        held = self._states[workload.uid].held
        return not held or held.reason in _COST_NOTHING

    def _may_try(self, workload: Workload) -> bool:
        held = self._states[workload.uid].held
        if workload.terminating or (held and held.reason is Reason.WOULD_RECLAIM):
            return False  # saying it once is enough, and enforcing starts with a new warning
        waited = self._sweep - self._tried.get(workload.uid, -_RETRY_SWEEPS)
        return self._wants_only_budget(workload) or waited >= _RETRY_SWEEPS

    async def _unneeded(
        self,
        due: list[Workload],
        renewed: list[Workload],
        workloads: list[Workload],
        verdicts: dict[str, Verdict],
        policy: Policy,
    ) -> set[str]:
        # One that has had its last call goes first, or each sweep would give another for the same waiting pod.
        candidates = sorted(
            {w.uid: w for w in renewed + due if w.only_if_contended and not verdicts[w.uid].waived}.values(),
            key=lambda w: (not w.enforced, not self._states[w.uid].renewed, verdicts[w.uid].idle_since or 0),
        )
        unneeded = {workload.uid for workload in candidates}
        if candidates and (waiting := list(filter(is_waiting, self._inventory.pods.items.values()))):
            leaving = {w.uid for w in due if w.enforced and not w.only_if_contended and not self._states[w.uid].held}
            # In observe mode nothing goes, so those that would have gone count as leaving.
            leaving |= {uid for uid, v in verdicts.items() if v.reason in (Reason.RECLAIMED, Reason.WOULD_RECLAIM)}
            needed = await self._planner.plan(
                lambda placement: needed_on(placement, waiting, candidates), workloads, policy, leaving
            )
            unneeded -= needed or set()
        return unneeded


def _time_for_attempts(policy: Policy) -> float:
    return max(5, policy.telemetry.interval)
