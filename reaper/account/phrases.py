"""A statement in words, the same in the terminal, on the page and in the digest."""

import math

from bailiff.text import counted
from bailiff.times import HOUR, MINUTE, format_duration
from reaper.account.statement import Statement


def number(value: float) -> str:
    """Formats a figure: no decimals from 100 up, and enough below that for a small one never to show as 0."""
    if value >= 100 or value <= 0:
        return f"{value:,.0f}"
    digits = 1 if value >= 1 else 1 - math.floor(math.log10(value))
    return f"{value:.{digits}f}"


def money(value: float) -> str:
    return number(value) if value >= 100 or value < 0.01 else f"{value:.2f}"


def share(part: float, whole: float) -> str:
    return "<1%" if 0 < part < whole / 200 else f"{part / (whole or 1):.0%}"


def period(statement: Statement) -> str:
    first, last = statement.first_day, statement.last_day
    return f"{first}{f' to {last}' * (first != last)} ({statement.time_zone})"


def summary(statement: Statement) -> list[str]:
    total = statement.total
    hours, cost = total.hours, total.cost
    wasted = _worth(statement, cost.idle + cost.underused if cost else 0)
    sentences = [
        f"{number(hours.held)} GPU-hours were held{_worth(statement, cost.held if cost else 0)}. Of those, "
        f"{number(hours.idle)} were idle and {number(hours.underused)} underused: "
        f"{share(hours.idle + hours.underused, hours.held)} together{wasted}."
    ]
    if total.reclaims or hours.won:
        sentences.append(
            f"{counted(total.reclaims, 'reclaim')} won {number(hours.won)} GPU-hours"
            f"{_worth(statement, cost.won if cost else 0)}. Back within a day: {counted(total.regrets, 'workload')}."
        )
    return [*sentences, *filter(None, [if_enforced(statement)])]


def if_enforced(statement: Statement) -> str:
    trial = statement.total.if_enforced
    if not (trial.reclaims or trial.hours or trial.regrets):
        return ""
    return (
        f"Where the policy only observes, enforcing it would have made {counted(trial.reclaims, 'reclaim')} and won "
        f"{number(trial.hours)} GPU-hours{_worth(statement, trial.cost or 0)}. "
        f"{trial.regrets} would have been regretted, since the workload worked again."
    )


def caveats(statement: Statement) -> list[str]:
    found = []
    if (missed := statement.unobserved_hours * HOUR) >= 1:
        rounded = round(missed) if missed < 10 * MINUTE else round(missed / MINUTE) * MINUTE
        whole = statement.unobserved_hours + statement.observed_hours
        found.append(
            f"{format_duration(rounded)} of this period ({share(statement.unobserved_hours, whole)}) "
            "went unobserved, and is in no figure."
        )
    if statement.unreadable_days:
        found.append(f"These days cannot be read, and count as unobserved: {', '.join(statement.unreadable_days)}.")
    if statement.unpriced_models:
        found.append(f"Costs leave out the models that have no price: {', '.join(statement.unpriced_models)}.")
    return found


def _worth(statement: Statement, cost: float) -> str:
    return "" if statement.currency is None else f", worth {money(cost)} {statement.currency}"
