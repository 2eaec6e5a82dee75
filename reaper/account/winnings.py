"""What reclaims have won, and in observe mode what they would have. docs/accounts.md states the method."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from bailiff.policy.model import Policy
from reaper.account.holdings import Payers
from reaper.account.open_ledger import Head, Win
from reaper.account.sheet import Entries, Figure
from reaper.decide.state import Verdict
from reaper.judge.clock import Clock
from reaper.model.chains import path_of
from reaper.model.identity import short
from reaper.model.kinds import known_kinds
from reaper.model.reasons import Reason
from reaper.model.reclaims import BACK, LEAVES_NOTHING, WINS_FOR, Reclaim
from reaper.model.workloads import Workload

_MAX_FOLLOWED = 2000


def open_wins(
    head: Head, reclaims: Iterable[Reclaim], workloads: Sequence[Workload], payers: Payers, policy: Policy
) -> bool:
    """Starts to follow the reclaims that are new. Returns whether there were any."""
    if not (new := [reclaim for reclaim in reclaims if reclaim.at > head.reclaims_through]):
        return False
    present = {workload.meta.uid: workload for workload in workloads}
    for reclaim in new:
        if workload := present.get(reclaim.uid):
            payer, path = payers.of(workload.members[0]), path_of(workload.top) if workload.top.kind else ""
        else:  # the leader that made it stopped before it wrote the ledger
            kinds = [kind for kind in known_kinds(policy.owners).values() if kind.kind == reclaim.kind]
            payer = payers.somebody_in(reclaim.namespace)
            path = kinds[0].resource().path(reclaim.namespace, reclaim.name) if kinds else ""
        path = "" if reclaim.verb in LEAVES_NOTHING else path
        head.wins.append(Win(reclaim.at, reclaim.kind, reclaim.name, reclaim.uid, payer, reclaim.gpus, path))
    head.wins, head.reclaims_through = head.wins[-_MAX_FOLLOWED:], max(reclaim.at for reclaim in new)
    return True


def credit_wins(
    head: Head,
    reclaims: Iterable[Reclaim],
    still_down: Collection[tuple[str, float]],
    seconds: float,
    now: float,
) -> Entries:
    """Credits each reclaim being followed with the last `seconds`, as it has been settled, and drops those that ended.

    Where something is left of the workload, its hours count once the follow-up has found it `still_down`.
    """
    entries: Entries = defaultdict(float)
    settled, followed = {reclaim.key: reclaim for reclaim in reclaims} if head.wins else {}, []
    for win in head.wins:
        reclaim = settled.get((win.uid, win.at))
        if reclaim is None or reclaim.outcome == "failed":
            continue
        if not win.counted and not reclaim.unconfirmed:
            entries[win.payer, Figure.RECLAIMS] += 1
            win.counted, win.gpus = True, reclaim.gpus
        if reclaim.outcome in BACK:
            entries[win.payer, Figure.REGRETS] += 1
            continue
        if win.freed:
            win.unconfirmed += win.gpus * max(0, min(now, win.at + WINS_FOR) - (now - seconds))
        if win.unconfirmed and (not win.path or reclaim.key in still_down):
            entries[win.payer, Figure.WON] += win.unconfirmed
            win.unconfirmed = 0
        win.freed = reclaim.outcome == "freed"
        if not reclaim.deleted and now < win.at + WINS_FOR * (2 if win.unconfirmed else 1):
            followed.append(win)
    head.wins = followed
    return entries


def follow_trials(
    head: Head,
    workloads: Sequence[Workload],
    verdicts: Mapping[str, Verdict],
    clocks: Mapping[str, Clock],
    payers: Payers,
    seconds: float,
    now: float,
) -> Entries:
    """A trial is a reclaim that observe mode left undone. It lasts until the workload works again or goes."""
    entries: Entries = defaultdict(float)
    trials = {}
    for workload in workloads:
        if workload.enforced:
            continue
        uid = workload.uid
        verdict, at = verdicts[uid], head.trials.get(short(uid))
        if at is None:
            if verdict.reason is Reason.WOULD_RECLAIM:
                trials[short(uid)] = math.ceil(now)
                entries[payers.of(workload.members[0]), Figure.WOULD_RECLAIM] += 1
            continue
        own = [clocks[uid] for uid in workload.holder_uids]
        if any(clock.busy_at > at for clock in own) or verdict.reason is Reason.ACTIVE:
            entries[payers.of(workload.members[0]), Figure.WOULD_REGRET] += 1
            continue
        trials[short(uid)] = at
        if verdict.reason is Reason.WOULD_RECLAIM and all(clock.reason is Reason.IDLE for clock in own):
            earned = workload.cards * max(0, min(now, at + WINS_FOR) - max(at, now - seconds))
            entries[payers.of(workload.members[0]), Figure.WOULD_WIN] += earned
    head.trials = trials
    return entries
