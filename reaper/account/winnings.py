"""What reclaims have won, and in observe mode what they would have. docs/accounts.md states the method."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from bailiff.kube.client import Kube
from bailiff.kube.objects import Json, dig
from bailiff.policy.model import Policy
from bailiff.times import DAY
from reaper.account.holdings import Payers
from reaper.account.open_ledger import Head, Win
from reaper.account.sheet import Entries, Figure
from reaper.act.follow_up import name_of
from reaper.decide.state import Verdict
from reaper.judge.clock import Clock
from reaper.model.chains import path_of
from reaper.model.identity import short
from reaper.model.kinds import END, known_kinds
from reaper.model.reasons import Reason
from reaper.model.reclaims import Reclaim
from reaper.model.record import record_on
from reaper.model.workloads import Workload
from reaper.observe.releases import still_released

WINS_FOR = DAY
_MAX_FOLLOWED = 2000
_LEAVES_NOTHING = ("evict", "delete", "stop")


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
        path = "" if reclaim.verb in _LEAVES_NOTHING else path
        head.wins.append(Win(reclaim.at, reclaim.kind, reclaim.name, reclaim.uid, payer, reclaim.gpus, path))
    head.wins, head.reclaims_through = head.wins[-_MAX_FOLLOWED:], max(reclaim.at for reclaim in new)
    return True


def follow_wins(
    head: Head, reclaims: Iterable[Reclaim], workloads: Sequence[Workload], seconds: float, now: float
) -> Entries:
    """Credits each reclaim being followed with the last `seconds`, and drops those that have ended."""
    entries: Entries = defaultdict(float)
    outcomes = {(reclaim.uid, reclaim.at): reclaim.outcome for reclaim in reclaims}
    holding = {name_of(workload) for workload in workloads} if head.wins else set()
    followed = []
    for win in head.wins:
        outcome = outcomes.get((win.uid, win.at), "freed" if win.freed else "failed")  # the state forgets old ones
        holds = (win.payer.namespace, win.kind, win.name) in holding
        if not win.counted and outcome not in ("pending", "failed"):
            entries[win.payer, Figure.RECLAIMS] += 1
            win.counted = True
        if outcome in ("restored", "undone") or (win.freed and holds):
            entries[win.payer, Figure.REGRETS] += 1
            continue
        if win.freed:
            earned = win.gpus * max(0, min(now, win.at + WINS_FOR) - (now - seconds))
            if win.path:
                win.unconfirmed += earned
            else:
                entries[win.payer, Figure.WON] += earned
        win.freed = outcome == "freed" and not holds
        if outcome != "failed" and now < win.at + WINS_FOR * (2 if win.unconfirmed else 1):
            followed.append(win)
    head.wins = followed
    return entries


async def confirm(kube: Kube, head: Head, win: Win, now: float) -> Entries:
    """Reads the workload, and counts its hours as won if it is still released. Without pods, no watch shows that."""
    earned, win.checked_at = win.unconfirmed, now
    document = await kube.find(win.path, Json) or {}
    gone = dig(document, "metadata", "uid") != win.uid or dig(document, "metadata", "deletionTimestamp")
    stopped = not gone and await _is_stopped(kube, document)
    if stopped:
        win.unconfirmed -= earned
        return {(win.payer, Figure.WON): earned}
    if win not in head.wins:  # a sweep has ended it meanwhile
        return {}
    head.wins.remove(win)
    return {} if gone else {(win.payer, Figure.REGRETS): 1}


async def _is_stopped(kube: Kube, document: Json) -> bool:
    try:
        record = record_on(document)
    except ValueError:
        return False
    return await still_released(kube, document, record) if record else END.is_set(document)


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
