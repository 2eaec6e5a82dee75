"""Printing. Names and messages are users' text, so nothing here interprets markup or passes control characters on."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from datetime import datetime
from typing import NoReturn

import msgspec
import typer

from bailiff.text import printable
from bailiff.times import parse_instant

NEGATIVE, BAD_INPUT = 1, 2
_UNLIMITED = 1_000_000  # columns


def fail(message: str, code: int = BAD_INPUT) -> NoReturn:
    typer.echo(f"error: {printable(' '.join(message.split()))}", err=True)
    raise typer.Exit(code)


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


def local_time(instant: float | str) -> str:
    """In this machine's time zone, which it names. Text is an RFC 3339 time."""
    seconds = parse_instant(instant) if isinstance(instant, str) else instant
    return datetime.fromtimestamp(seconds).astimezone().strftime("%b %d %H:%M %Z")


def _width() -> int | None:
    """None when piped: then every record is one whole line."""
    return max(40, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None


def say(text: str = "", *, lead: str = "", colour: str | None = None) -> None:
    """A paragraph that hangs from `lead`."""
    width, text = _width(), printable(text)
    lines = textwrap.wrap(text, width - len(lead), break_long_words=False, break_on_hyphens=False) if width else []
    typer.echo(typer.style(lead, fg=colour) * bool(lead) + ("\n" + " " * len(lead)).join(lines or [text]))


def heading(text: str) -> None:
    typer.secho(printable(text), bold=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A cell that does not fit goes on below, and is never cut."""
    # Imported here, since the services use this module too, and run without rich.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    drawn = Table(*(Column(Text(title), overflow="fold") for title in header), box=None, pad_edge=False)
    for row in rows:
        drawn.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=_width() or _UNLIMITED, force_terminal=sys.stdout.isatty())
    with console.capture() as captured:
        console.print(drawn)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{round(value, 2):g}"
    return "-" if value in (None, "") else printable(str(value))
