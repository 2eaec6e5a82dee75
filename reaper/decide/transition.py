"""The one transition: from a workload's last state and an event to its next state, whose verdict names a step."""

from functools import cache

from bailiff.times import MINUTE, NEVER
from reaper.decide import events as e
from reaper.decide.state import GivenWarning, Step, Terms, Verdict, WorkloadState
from reaper.judge.clock import freshness
from reaper.judge.devices import LONG_AGO
from reaper.model.reasons import Obstacle, Reason
from reaper.model.workloads import Workload

_TIME_TO_REACH_THE_GATE = 3 * MINUTE  # behind others, or with a slow API server
_shared_terms = cache(Terms)  # there are few, and each idle workload needs them in each sweep


def terms_of(workload: Workload) -> Terms:
    """A warning counts only for what it announced, and one given in observe mode never counts in enforce mode."""
    verb = "nothing" if isinstance(workload.method, Obstacle) else workload.method.verb
    return _shared_terms(verb, workload.only_if_contended, not workload.enforced)


def notice_period(workload: Workload, last_call: bool = False) -> float:
    period = max(min(member.idle.warn_before, member.timeout.seconds / 2) for member in workload.members)
    return min(period, max(member.idle.last_call for member in workload.members)) if last_call else period


def advance(state: WorkloadState, workload: Workload, event: e.Event, now: float) -> WorkloadState:
    verdict = state.verdict
    match event:
        case e.Swept():
            return _swept(state, workload, event, now)
        case e.Held(obstacle):
            return state._replace(verdict=_held_by(obstacle, verdict, Step.NONE), held=obstacle, renewed=False)
        case e.Clear():
            # Only a warning that said "as soon as somebody needs them" still stands after a hold.
            last_call = state.warning is not None
            return state._replace(
                verdict=_warned(verdict, workload, now + notice_period(workload, last_call), last_call)
            )
        case e.Reclaimed(decided):
            return WorkloadState(decided._replace(reason=Reason.RECLAIMED, detail="", step=Step.NONE))
        case e.Telling(told):
            return (_without_warning(state, told) if told.step is Step.WITHDRAW else state)._replace(verdict=told)
        case e.Warned(deadline):
            warning = GivenWarning(terms_of(workload), max(deadline, now + notice_period(workload, verdict.last_call)))
            return state._replace(warning=warning, renewed=state.held is not None, held=None)
        case e.WithdrawalTold():
            return state._replace(withdrawn=None)
        case e.Back():
            return WorkloadState(worked_at=now)
        case e.Stale():
            return state


def _swept(state: WorkloadState, workload: Workload, found: e.Swept, now: float) -> WorkloadState:
    pods = frozenset(workload.holder_uids)
    idle_since, through, seen = LONG_AGO, now, True
    for uid, member in zip(workload.holder_uids, workload.members, strict=True):
        clock = found.clocks[uid]
        if clock.idle_since is None:
            reason = Reason.STARTING if clock.reason is Reason.IDLE else clock.reason
            afresh = WorkloadState(
                swept_at=now, pods=pods, worked_at=now, warning=state.warning, withdrawn=state.withdrawn
            )
            return _without_warning(afresh, Verdict(reason, member.holder.pod.metadata.name))
        idle_since, through = max(idle_since, clock.idle_since), min(through, clock.through)
        seen = seen and clock.reason is Reason.IDLE
    # A pod that has left may have worked until just now, and a pod that has joined has had no warning.
    if state.pods and pods != state.pods and (state.verdict.idle_since is None or not pods <= state.pods):
        idle_since = now
    state = _with_signs(state._replace(pods=pods, worked_at=max(idle_since, state.worked_at)), found, now)
    return _idle(state, workload, found, through if seen else None, now)


def _with_signs(state: WorkloadState, found: e.Swept, now: float) -> WorkloadState:
    """As with GPU readings, a gap in the answers earns nothing, and one longer than maxGap starts the count again."""
    sign, calm_since, unheard_since = state.sign, state.calm_since, None
    if found.life.sign and (at := min(found.life.sign.at, now)) > state.worked_at and (not sign or at > sign.at):
        sign, calm_since = found.life.sign._replace(at=at), max(calm_since, at)
    if found.life.doubt:
        unheard_since = state.unheard_since or now
        gap = (
            NEVER if now - unheard_since > found.settings.max_gap else min(now - state.swept_at, found.settings.max_gap)
        )
        calm_since = min(now, max(calm_since, state.worked_at) + gap)
    return state._replace(swept_at=now, sign=sign, calm_since=calm_since, unheard_since=unheard_since)


def _idle(state: WorkloadState, workload: Workload, found: e.Swept, through: float | None, now: float) -> WorkloadState:
    """`through` is how far the evidence of idleness reaches, and None during a gap in it."""
    settings, timeout, warning, held = found.settings, workload.timeout.seconds, state.warning, state.held
    limit = state.worked_at + max(member.idle.keep_limit or NEVER for member in workload.members)
    verdict = _resting(state, found, timeout, now)._replace(plan=terms_of(workload), keep_limit=limit)
    if obstacle := workload.method if isinstance(workload.method, Obstacle) else found.hold:
        return _without_warning(state, _held_by(obstacle, verdict, Step.NONE))
    if now >= state.worked_at + timeout and workload.terminating:
        lingering = Obstacle(
            Reason.NOT_FREED, "its pods are being deleted, but a grace period or a finalizer keeps them"
        )
        return _without_warning(state, _held_by(lingering, verdict, Step.NONE))
    # "Free it now" is about the idleness in which it was said. Any work or sign of life since then makes it void.
    asked_at = workload.release_asked_at
    if max(state.worked_at, state.calm_since) < asked_at <= now and found.keep_until <= asked_at:
        ready = through is not None and through >= asked_at and now - through <= freshness(settings)
        verdict = _warned(verdict, workload, asked_at)._replace(waived=True)
        step = Step.RECLAIM if ready and not found.life.doubt else Step.NONE
        if held and held.reason is not Reason.NOT_CONTENDED:
            return state._replace(verdict=_held_by(held, verdict, step))
        return state._replace(verdict=verdict._replace(step=step), held=None)
    if timeout == NEVER:
        return _without_warning(state, verdict._replace(reason=Reason.NO_TIMEOUT, detail="its timeout is never"))

    latest = state.worked_at + workload.hard_timeout - timeout  # signs of life move the clock no further
    since = max(state.worked_at, min(state.calm_since, latest))
    kept_until = min(found.keep_until, limit)
    due, period = max(kept_until, since + timeout), notice_period(workload)
    through = None if found.life.doubt and since < latest else through
    verdict = verdict._replace(deadline=due)
    if warning is None or warning.terms != verdict.plan:
        if held and not warning and now >= due:  # the warning has lapsed
            return state._replace(verdict=_held_by(held, verdict._replace(deadline=None), Step.CHECK))
        # Where the policy has gone back to observing, that is said before anything else.
        if now < due - period or through is None or (warning and not workload.enforced):
            return _without_warning(state, verdict._replace(deadline=max(due, now + period)))
        return state._replace(verdict=_warned(verdict, workload, max(due, now + period)), held=None)

    # A short gap in the evidence postpones a reclaim. More time, or a clock that has started again, calls it off.
    postponed_by = settings.max_gap if kept_until <= warning.deadline else 0
    if since > warning.deadline - period or (due > warning.deadline and due - period > now + postponed_by):
        return _without_warning(state, verdict)
    if workload.requires_notice and found.promised is None:
        untold = Obstacle(Reason.NOT_TOLD, "no receiver has accepted the warning yet")
        return state._replace(verdict=_held_by(untold, verdict._replace(deadline=warning.deadline), Step.NONE))
    promised = max(warning.deadline, found.promised or 0)
    deadline = max(due, promised)
    if held and held.reason not in (Reason.NOT_CONTENDED, Reason.WOULD_RECLAIM) and now > promised + period:
        return _without_warning(state, _held_by(held, verdict._replace(deadline=None), Step.NONE))._replace(held=held)
    if not held and now > deadline + period + _TIME_TO_REACH_THE_GATE:
        return _without_warning(state, verdict._replace(reason=Reason.IDLE, detail="", deadline=now + period))
    verdict = _warned(verdict, workload, deadline)._replace(step=Step.NONE)
    # The evidence itself must reach the deadline: readings that froze just before it would otherwise still pass.
    if through is not None and through >= deadline and now - through <= freshness(settings):
        verdict = verdict._replace(step=Step.CHECK if held and held.reason is Reason.NOT_CONTENDED else Step.RECLAIM)
    return state._replace(verdict=_held_by(held, verdict, verdict.step) if held else verdict)


def _resting(state: WorkloadState, found: e.Swept, timeout: float, now: float) -> Verdict:
    """The verdict on a workload whose GPUs are idle, for as long as no step is due."""
    sign, idle_since, max_gap = state.sign, state.worked_at, found.settings.max_gap
    if sign and sign.at > idle_since and now - sign.at <= max(max_gap, timeout / 4):
        return Verdict(Reason.ACTIVE, "", idle_since=idle_since, sign=sign, calm_since=NEVER)
    if state.unheard_since is not None and now - state.unheard_since > max_gap:
        return Verdict(Reason.ACTIVITY_UNKNOWN, found.life.doubt, idle_since=idle_since, calm_since=NEVER)
    calm_since = state.calm_since if state.calm_since > idle_since else None
    return Verdict(Reason.IDLE, idle_since=idle_since, sign=sign if calm_since else None, calm_since=calm_since)


def _warned(verdict: Verdict, workload: Workload, deadline: float, last_call: bool = False) -> Verdict:
    reason = Reason.WARNED if workload.enforced else Reason.WOULD_WARN
    return verdict._replace(reason=reason, detail="", step=Step.WARN, deadline=deadline, last_call=last_call)


def _held_by(obstacle: Obstacle, verdict: Verdict, step: Step) -> Verdict:
    return verdict._replace(reason=obstacle.reason, detail=obstacle.detail, step=step)


def _without_warning(state: WorkloadState, verdict: Verdict) -> WorkloadState:
    if state.warning is None:
        return state._replace(verdict=verdict, held=state.held if verdict.step is Step.WITHDRAW else None)
    verdict = verdict._replace(step=Step.WITHDRAW)
    return state._replace(verdict=verdict, warning=None, renewed=False, withdrawn=state.warning, held=None)
