"""The annotation in which a sharing stack's device plugin lists a node's cards."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from bailiff.gpus.stacks import STACKS

REGISTERS = {row.register: stack.value for stack, row in STACKS.items() if row.register}


class RegisteredCard(msgspec.Struct):
    devmem: int = 0
    type: str = ""


def registered_cards(annotations: Mapping[str, str]) -> tuple[str, list[RegisteredCard]]:
    """The stack that has registered cards on this node, if any, and those cards."""
    for key, stack in REGISTERS.items():
        if cards := _cards_in(annotations.get(key, "")):
            return stack, cards
    return "", []


def _cards_in(text: str) -> list[RegisteredCard]:
    """Newer plugins write JSON; older ones write `uuid,split,MiB,cores,model,...:` for each card."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[RegisteredCard])
    rows = [row.split(",") for row in text.split(":")]
    return [RegisteredCard(whole(row[2]), row[4]) for row in rows if len(row) > 4]


def whole(text: str) -> int:
    """A count in a node's labels or annotations, or 0."""
    return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else 0
