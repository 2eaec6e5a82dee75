"""The one owner of every workload's state."""

from collections.abc import Collection, Iterator, MutableMapping

from reaper.decide.events import Clear, Event, Reclaimed, Swept, Warned
from reaper.decide.state import GivenWarning, Step, Terms, Verdict, WorkloadState
from reaper.decide.transition import advance
from reaper.model.workloads import Workload

_NEW = WorkloadState()


class Lifecycles:
    def __init__(self) -> None:
        self._states: dict[str, WorkloadState] = {}

    def __getitem__(self, uid: str) -> WorkloadState:
        return self._states.get(uid, _NEW)

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def after(self, workload: Workload, event: Event, now: float) -> WorkloadState:
        # Pods that have only now become this workload may have left a working one behind.
        return advance(self._states.get(workload.uid) or WorkloadState(worked_at=now), workload, event, now)

    def apply(self, workload: Workload, event: Event, now: float) -> Verdict:
        state = self._states[workload.uid] = self.after(workload, event, now)
        return state.verdict

    def rehearse(self, workload: Workload, found: Swept, now: float) -> Verdict:
        """A sweep in which every warning is delivered and the gate lets every reclaim through."""
        verdict = self.apply(workload, found, now)
        if verdict.step is Step.CHECK:
            verdict = self.apply(workload, Clear(), now)
        if verdict.step is Step.WARN:
            self.apply(workload, Warned(verdict.deadline or now), now)
        elif verdict.step is Step.RECLAIM:
            self.apply(workload, Reclaimed(verdict), now)
        return verdict

    def inherit(self, uid: str, state: WorkloadState) -> None:
        self._states[uid] = state

    def keep_only(self, uids: Collection[str]) -> None:
        self._states = {uid: state for uid, state in self._states.items() if uid in uids}


class StandingWarnings(MutableMapping[str, GivenWarning]):
    """A live view of the warnings that stand, by workload UID."""

    def __init__(self, lifecycles: Lifecycles) -> None:
        self._lifecycles = lifecycles

    def __getitem__(self, uid: str) -> GivenWarning:
        if (warning := self._lifecycles[uid].warning) is None:
            raise KeyError(uid)
        return warning

    def __setitem__(self, uid: str, warning: GivenWarning) -> None:
        typed = GivenWarning(Terms.stored_as(warning.terms), warning.deadline)
        self._lifecycles.inherit(uid, self._lifecycles[uid]._replace(warning=typed))

    def __delitem__(self, uid: str) -> None:
        if uid not in self:
            raise KeyError(uid)
        self._lifecycles.inherit(uid, self._lifecycles[uid]._replace(warning=None))

    def __iter__(self) -> Iterator[str]:
        return (uid for uid in self._lifecycles if self._lifecycles[uid].warning)

    def __len__(self) -> int:
        return sum(1 for _ in self)
