"""Notes each read that the caller is refused, with the missing right, so that it shows as unknown, not as a default."""

from collections.abc import Awaitable
from typing import Literal, TypeVar

from bailiff.kube.client import ApiError

T = TypeVar("T")
Topic = Literal["nodes", "policy", "namespaces", "state", "sweeps", "jobs", "claims", "findings"]


class Access:
    def __init__(self) -> None:
        self.unknown: dict[Topic, str] = {}  # each with its cause

    async def attempt(self, topic: Topic, right: str, read: Awaitable[T]) -> T | None:
        try:
            return await read
        except ApiError as error:
            if error.status != 403:
                raise
            self.unknown.setdefault(topic, f"that takes the right to {right}")
            return None
