"""Putting users' text into messages."""

import json


def quoted(value: object, limit: int = 64) -> str:
    """One short line in double quotes, whatever the value holds."""
    text = str(value)
    return json.dumps(text if len(text) <= limit else text[:limit] + "...")


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(number: float, noun: str) -> str:
    return f"{round(number, 2):g} {noun}{'' if number == 1 else 's'}"
