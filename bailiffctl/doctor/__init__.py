"""Whether an installation is ready to enforce. Each check yields results, with a remedy for what is wrong."""

from typing import Literal

from msgspec import Struct

_SHOWN = 5


class Result(Struct, frozen=True):
    check: str
    status: Literal["ok", "warn", "fail"]
    message: str
    remedy: str = ""
    items: tuple[str, ...] = ()  # the full list, where the message names only a few


def some_of(items: list[str] | tuple[str, ...], total: int = 0) -> str:
    more = max(total, len(items)) - _SHOWN
    return ", ".join(items[:_SHOWN]) + (f" and {more} more" if more > 0 else "")
