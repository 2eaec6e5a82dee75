"""`restoreWhen: available`: a workload lends its GPUs, and gets them back once they are free and nobody waits."""

from collections.abc import Iterable, Sequence

from bailiff.kube.objects import Pod
from bailiff.policy.model import Policy
from bailiff.times import DAY
from reaper.decide.placement import Placement
from reaper.model.reclaims import Loan, Reclaim

LONGEST = 30 * DAY


def still_open(loans: Iterable[Loan], reclaims: Sequence[Reclaim], now: float) -> tuple[Loan, ...]:
    outcomes = {reclaim.uid: reclaim.outcome for reclaim in reclaims}
    return tuple(
        loan
        for loan in loans
        if outcomes.get(loan.uid) not in ("restored", "undone", "failed") and now - loan.reclaimed_at < LONGEST
    )


def with_room(loans: Iterable[Loan], waiting: Sequence[Pod], placement: Placement) -> list[Loan]:
    """The loans that fit on GPUs that are free and that no waiting pod could use. The oldest loan is placed first."""
    shapes = {repr(pod.spec): pod for pod in waiting}.values()
    placement.close(lambda node: placement.is_full(node) or any(placement.could_ever_hold(node, pod) for pod in shapes))
    fitting, hopeless = [], set()
    for loan in loans:
        if (shape := repr(loan.pods)) not in hopeless:
            if placement.place_all([pod for count, pod in loan.pods for _ in range(count)]):
                fitting.append(loan)
            else:
                hopeless.add(shape)
    return fitting


def calm_needed(loan: Loan, reclaims: Iterable[Reclaim], policy: Policy) -> float:
    """How long the GPUs must have been free before a restore. It doubles with each loan of a day, against flapping."""
    earlier = sum(reclaim.uid == loan.uid and 0 < loan.reclaimed_at - reclaim.at < DAY for reclaim in reclaims)
    return policy.telemetry.max_gap * 2.0 ** min(earlier, 4)
