"""The figures of `gpu-bailiff report`, with its own sentences."""

from bailiff.kube.client import Kube
from bailiff.times import DAY
from bailiffctl.report.read import NoLedger, read_statement
from bailiffctl.status.rows import Row
from reaper.account import phrases
from reaper.account.statement import By, Statement

PERIODS = (7, 30, 90)  # days


class History(Row):
    sentences: list[str]
    statement: Statement | None = None


async def read_history(kube: Kube, days: int, by: By) -> History:
    try:
        statement = await read_statement(kube, days * DAY, by)
    except NoLedger as error:
        return History([f"History is unknown, as {error}."])
    period = f"The whole cluster, {phrases.period(statement)}."
    return History([period, *phrases.summary(statement), *phrases.caveats(statement)], statement)
