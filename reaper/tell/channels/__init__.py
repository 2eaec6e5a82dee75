"""A file for each way to send a notice. Each sends one notice, or raises NotAccepted with no secret in its text."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from bailiff.policy.model import NoticeKind, Receiver
from reaper.model.facts import Facts
from reaper.tell.messages import Message

TIMEOUT = 10.0  # for one step in sending a notice


class Delivery(NamedTuple):
    receiver: Receiver
    credentials: Mapping[str, str]
    address: str
    event: NoticeKind
    facts: Facts
    message: Message
    id: str  # the same for each try
    link: str = ""
    thread: str = ""

    def secret(self, key: str) -> str:
        if not (value := self.credentials.get(key, "").strip()):
            raise NotAccepted(f"the credentials Secret has no key {key}")
        return value


class NotAccepted(Exception):
    """`blame` is "receiver" if the whole receiver fails, "parcel" if only this one does, "final" if it always will.

    `by_rule`: the receiver is up, and a rule of its own is in the way, which may let other notices through.
    `unconfirmed`: the notice went out and no answer came, so another try may be another copy.
    """

    def __init__(
        self,
        cause: str,
        blame: Literal["receiver", "parcel", "final"] = "receiver",
        retry_after: float = 0,
        *,
        by_rule: bool = False,
        unconfirmed: bool = False,
    ) -> None:
        super().__init__(cause)
        self.blame, self.retry_after, self.by_rule, self.unconfirmed = blame, retry_after, by_rule, unconfirmed
