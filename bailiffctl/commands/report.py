import re
from datetime import date
from enum import StrEnum
from typing import Annotated

import typer

from bailiff.text import quoted
from bailiffctl import options
from bailiffctl.output import NEGATIVE, fail, print_json
from bailiffctl.report.page import as_page
from bailiffctl.report.read import NoLedger, read_statement
from bailiffctl.report.tables import as_csv, print_statement
from bailiffctl.session import with_cluster
from reaper.account.statement import By


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def command(
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="In whole days. By default 30d.")] = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Instead of --since.")] = None,
    by: Annotated[By, typer.Option()] = By.NAMESPACE,
    output: Annotated[Format, typer.Option("--output", "-o")] = Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show who held how many GPU-hours, how many were wasted, and what reclaims have won."""
    if since is not None and month is not None:
        fail("give --since or --month, not both")
    seconds = options.duration("--since", "30d" if since is None else since)
    first = None if month is None else _first_of(month)
    try:
        statement = with_cluster(kubeconfig, context, lambda kube: read_statement(kube, seconds, by, first))
    except NoLedger as error:
        fail(str(error), NEGATIVE)
    if output is Format.JSON:
        print_json(statement)
    elif output is Format.CSV:
        typer.echo(as_csv(statement), nl=False)
    elif output is Format.HTML:
        typer.echo(as_page(statement))
    else:
        print_statement(statement)


def _first_of(month: str) -> date:
    if not re.fullmatch(r"2[0-9]{3}-(0[1-9]|1[0-2])", month):
        fail(f"--month: {quoted(month)} is not a month: write it like 2027-01")
    return date.fromisoformat(f"{month}-01")
