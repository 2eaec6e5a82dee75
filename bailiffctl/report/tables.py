"""A statement for the terminal and for spreadsheets."""

import csv
import io
import unicodedata

from msgspec.structs import astuple

from bailiff.text import printable
from bailiffctl.output import heading, say, table
from reaper.account import phrases
from reaper.account.statement import Amounts, Line, Statement

_AMOUNTS = Amounts.__struct_fields__
_MAX_FINDINGS = 20


def print_statement(statement: Statement) -> None:
    heading(f"GPU-hours, {phrases.period(statement)}")
    rows = [_cells(line, statement) for line in (*statement.rows, statement.total)]
    table([statement.by.upper(), *rows[0][1]], [[name, *cells.values()] for name, cells in rows])
    say()
    for sentence in (*phrases.summary(statement), *phrases.caveats(statement)):
        say(sentence)
    if statement.findings:
        say()
        heading("Findings now")
        for found in statement.findings[:_MAX_FINDINGS]:
            say(f"{found.namespace} {found.kind}/{found.name}: {found.finding}. {found.message}", lead="- ")
        if more := len(statement.findings[_MAX_FINDINGS:]):
            say(f"And {more} more, which -o json lists.")


def _cells(line: Line, statement: Statement) -> tuple[str, dict[str, object]]:
    cells: dict[str, object] = {name.upper(): phrases.number(getattr(line.hours, name)) for name in _AMOUNTS}
    cells["RECLAIMS"] = line.reclaims
    if phrases.if_enforced(statement):
        cells["WOULD WIN"] = phrases.number(line.if_enforced.hours)
    if line.cost:
        cells[f"HELD {statement.currency}"] = phrases.money(line.cost.held)
        cells[f"WASTED {statement.currency}"] = phrases.money(line.cost.idle + line.cost.underused)
    return line.name, cells


def as_csv(statement: Statement) -> str:
    """The rows as CSV. The total is left out, so that a column can be summed."""
    header = [statement.by.value, *_AMOUNTS, "reclaims", "regrets", "would_reclaim", "would_regret", "would_win"]
    if statement.currency is not None:
        header += [*(f"{name}_cost" for name in (*_AMOUNTS, "would_win")), "currency"]
    text = io.StringIO()
    # With text in quotes, a spreadsheet that splits at semicolons finds no new cell inside a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    text.write(",".join(header) + "\n")
    for line in statement.rows:
        trial = line.if_enforced
        row = [_inert(line.name), *astuple(line.hours), line.reclaims, line.regrets]
        row += [trial.reclaims, trial.regrets, trial.hours]
        if line.cost:
            row += [*astuple(line.cost), trial.cost, _inert(statement.currency or "")]
        writer.writerow(row)
    return text.getvalue()


def _inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a formula."""
    text = printable(text)
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@")) else text
