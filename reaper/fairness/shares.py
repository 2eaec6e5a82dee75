"""Shares the hour's budget among namespaces."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from reaper.budgets import used_up
from reaper.owners.methods import Obstacle
from reaper.reasons import Reason
from reaper.workloads import Workload


def share_obstacle(
    namespace: str, spent: Counter[str], most: int, due: Collection[str], idle: Collection[str]
) -> Obstacle | None:
    """`due` are the namespaces that want a reclaim now, and `idle` those that soon may."""
    room = most - spent.total()
    if room <= 0:
        return used_up(most)
    if not spent[namespace]:
        return None
    # A fifth is kept back even where nobody else is idle yet, since a reclaim stays spent for an hour.
    kept = max(most // 5, min(sum(not spent[other] for other in idle), most // 2))
    behind = any(spent[other] < spent[namespace] for other in due)
    if room <= kept or (behind and spent[namespace] * len(due) >= most - kept):
        return Obstacle(
            Reason.RECLAIM_BUDGET, f"its namespace has used its share of safety.maxReclaimsPerHour ({most})"
        )
    return None


def in_turns(workloads: Iterable[Workload], spent: Counter[str]) -> Sequence[Workload]:
    """Each namespace keeps its own order, and the one that has had the least goes next."""
    turns = spent.copy()

    def turn(workload: Workload) -> tuple[bool, int]:
        turns[workload.meta.namespace] += 1
        return not workload.enforced, turns[workload.meta.namespace]

    return sorted(workloads, key=turn)
