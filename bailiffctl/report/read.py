"""Reads the ledger and the findings with the caller's own rights."""

import calendar
import time
from datetime import date

from msgspec.structs import replace

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.policy.model import Policy
from bailiff.times import DAY
from bailiffctl.stored import read_policy
from reaper.account.archive import LedgerFiles
from reaper.account.findings.finding import FINDINGS, Finding, findings_in
from reaper.account.sheet import day_at
from reaper.account.statement import By, Statement, draw_up
from reaper.account.store import StoredLedger
from reaper.client.published import unless_forbidden
from reaper.store.configmap import TooNew


class NoLedger(Exception):
    """Its text says why, and is fit to show."""


async def read_findings(kube: Kube) -> list[Finding]:
    """The current findings, the largest first. Empty without the right to read them, or if the reaper has stopped."""
    try:
        posted = findings_in(await unless_forbidden(LedgerFiles(kube, FINDINGS).load(), None))
    except TooNew:
        return []
    return posted.findings if time.time() <= posted.at + posted.valid_for else []


async def read_statement(
    kube: Kube, since: float = 30 * DAY, by: By = By.NAMESPACE, month: date | None = None
) -> Statement:
    """The statement for `month`, or else for the days that the last `since` seconds touch.

    Raises NoLedger and ApiError.
    """
    now, policy = time.time(), await read_policy(kube) or Policy()
    try:
        if (ledger := await StoredLedger.read(kube)) is None:
            raise NoLedger("there is no ledger yet: the reaper writes it after its first sweep")
        zone = ledger.head.time_zone
        # After a change of time zone, some hours can be dated tomorrow.
        first, last = day_at(max(0, now - since), zone), day_at(now + 2 * DAY, zone)
        if month:
            first, last = month.replace(day=1), month.replace(day=calendar.monthrange(month.year, month.month)[1])
        statement = await draw_up(ledger, first, last, by, policy.accounts, now)
    except ValueError as error:
        raise NoLedger(f"the ledger cannot be read: {error}") from None
    except ApiError as error:
        if error.status != 403:
            raise
        raise NoLedger(
            f"you may not read the ledger: ask for the Role gpu-bailiff-report in the namespace {names.NAMESPACE}"
        ) from None
    return replace(statement, findings=await read_findings(kube))
